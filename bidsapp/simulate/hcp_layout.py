"""A dataset in the HCP Young Adult layout: rest, the working-memory task, and its z-maps."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.core.progress import track_progress
from bidsapp.core.seeds import create_rng
from bidsapp.denoise.confounds import MOTION
from bidsapp.errors import UsageError
from bidsapp.io import files, hcp
from bidsapp.simulate.options import SimulationOptions
from bidsapp.simulate.runs import SimulatedRun
from bidsapp.simulate.simulator import Simulator

TASK = "WM"
_DIRECTIONS = ("LR", "RL")
_SIGNAL_PER_Z = 4.0


def write_hcp(root: Path, options: SimulationOptions) -> None:
    """Write the dataset that ``options`` describes to ``root``, with CIFTI and at HCP's TR.

    Raises ``UsageError`` if ``options`` has more runs or conditions than HCP.
    """
    if options.rest_runs > 4 or options.task_runs > 2 or options.conditions > 8:
        raise UsageError(
            "HCP has at most 4 --rest-runs, 2 --task-runs and 8 --conditions; "
            f"got {options.rest_runs}, {options.task_runs} and {options.conditions}."
        )
    options = replace(options, repetition_time=hcp.REPETITION_TIME, cifti=True)
    simulator = Simulator(root, options, hcp.CONDITIONS[TASK][: options.conditions])
    subjects = [str(100001 + index) for index in range(options.subjects)]
    for subject in track_progress("Simulating subjects", subjects):
        networks = simulator.draw_networks(subject)
        for index in range(options.rest_runs):
            day, direction = str(1 + index // 2), _DIRECTIONS[index % 2]
            _write_rest_run(simulator, subject, networks, day, direction)
        for direction in _DIRECTIONS[: options.task_runs]:
            _write_task_run(simulator, subject, networks, direction)


def _write_rest_run(
    simulator: Simulator, subject: str, networks: np.ndarray, day: str, direction: str
) -> None:
    entities = {"sub": subject, "task": "rest", "dir": direction, "run": day}
    run, _ = simulator.generate_run(entities, networks, 0, 0)
    directory = simulator.root / subject / hcp.RESULTS / f"rfMRI_REST{day}_{direction}"
    _write_run(simulator, directory, run)
    if simulator.options.fix:
        artefacts = run.truth["artefact_courses"] @ run.truth["artefact_maps"]
        _write_images(simulator, directory, run.values - artefacts, "_hp2000_clean")


def _write_task_run(
    simulator: Simulator, subject: str, networks: np.ndarray, direction: str
) -> None:
    entities = {"sub": subject, "task": TASK, "dir": direction}
    run, events = simulator.generate_run(entities, networks, 0, 0)
    assert events is not None
    directory = simulator.root / subject / hcp.RESULTS / f"tfMRI_{TASK}_{direction}"
    _write_run(simulator, directory, run)
    for condition in hcp.CONDITIONS[TASK]:
        timing = events.loc[events.condition == condition, ["onset", "duration"]]
        _write_matrix(directory / hcp.EVENTS / f"{condition}.txt", timing.assign(weight=1), "\t")
    if direction == _DIRECTIONS[0]:
        _write_z_maps(simulator, subject, run)


def _write_run(simulator: Simulator, directory: Path, run: SimulatedRun) -> None:
    _write_images(simulator, directory, run.values, "")
    simulator.write_mask(directory / "brainmask_fs.2.nii.gz")
    motion = run.confounds[list(MOTION)] * np.repeat([1, 180 / np.pi], 3)
    _write_matrix(directory / hcp.MOTION, pd.concat([motion, motion.diff().fillna(0)], axis=1), " ")


def _write_images(simulator: Simulator, directory: Path, values: np.ndarray, suffix: str) -> None:
    simulator.write_volume(directory / f"{directory.name}{suffix}.nii.gz", values)
    simulator.write_cifti(directory / f"{directory.name}_Atlas_MSMAll{suffix}.dtseries.nii", values)


def _write_z_maps(simulator: Simulator, subject: str, run: SimulatedRun) -> None:
    """Write the ground-truth activation plus noise of unit variance."""
    directory = simulator.root / subject / hcp.get_level2_directory(TASK, "_MSMAll")
    rng = create_rng(simulator.options.random_seed, f"{subject} z-maps")
    for number, activation in enumerate(run.truth["activation_maps"][1:], 1):
        z_map = activation / _SIGNAL_PER_Z + rng.standard_normal(len(activation))
        simulator.write_cifti(directory / hcp.get_z_map_path(number), z_map[None])
    names = (f"{name.upper()}\n" for name in run.truth["state_names"][1:])
    files.write_text(directory / hcp.CONTRAST_NAMES, "".join(names))


def _write_matrix(path: Path, table: pd.DataFrame, separator: str) -> None:
    text = table.to_csv(sep=separator, header=False, index=False, float_format="%.6f")
    files.write_text(path, text)
