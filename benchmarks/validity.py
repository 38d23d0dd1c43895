"""False positives of the z-maps: random designs on real data, where the null hypothesis holds.

python -m benchmarks.validity [DESIGN_COUNT]
"""

import logging
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.states.data import get_data_directory
from bidsapp.cli.app import main
from bidsapp.denoise import aroma, confounds
from bidsapp.glm.zmaps import TaskModel, compute_fixed_effects_z

DESIGNS = {"events": 0, "10 s blocks": 10, "20 s blocks": 20, "45 s blocks": 45}
"""Block durations in seconds. No block period matches that of a task in the voxel runs."""
THRESHOLDS = stats.norm.isf([0.025, 0.0005])


class NullRun(NamedTuple):
    """``(volumes, locations)`` ``values``, their ``repetition_time`` (s) and any ``confounds``."""

    values: np.ndarray
    repetition_time: float
    confounds: np.ndarray | None = None


def make_events(block_seconds: float, run_seconds: float, rng: np.random.Generator) -> pd.DataFrame:
    """Return random events, drawn from ``rng``, for a run of ``run_seconds``.

    They alternate blocks and pauses of about ``block_seconds``. If that is 0, they are jittered 1 s
    events of two conditions.
    """
    if not block_seconds:
        onsets = np.cumsum(rng.uniform(3, 9, int(run_seconds / 3)))
        conditions = rng.choice(["a", "b"], len(onsets))
        return pd.DataFrame({"onset": onsets, "duration": 1.0, "condition": conditions})
    duration = block_seconds * rng.uniform(0.9, 1.1)
    onsets = np.arange(rng.uniform(-duration, duration), run_seconds, 2 * duration)
    return pd.DataFrame({"onset": onsets, "duration": duration, "condition": "a"})


def measure_false_positives(
    runs: list[NullRun], block_seconds: float, design_count: int, censored_fraction: float = 0
) -> np.ndarray:
    """Return the fractions of z beyond the two-sided 5% and 0.1% thresholds.

    ``design_count`` random designs with ``block_seconds`` (see ``make_events``) cycle through
    ``runs``. A random ``censored_fraction`` of the volumes is censored.
    """
    rng, rates = np.random.default_rng(0), []
    for index in range(design_count):
        values, repetition_time, nuisance = runs[index % len(runs)]
        times = repetition_time * np.arange(len(values))
        nuisance = np.empty((len(times), 0)) if nuisance is None else nuisance
        events = make_events(block_seconds, times[-1], rng)
        sample_mask = rng.random(len(times)) >= censored_fraction
        model = TaskModel(times, events, nuisance, sample_mask, {"a": {"a": 1}})
        z = compute_fixed_effects_z(*model.estimate_effects(values))
        rates.append(np.mean(np.abs(z[np.isfinite(z), None]) > THRESHOLDS, axis=0))
    return np.mean(rates, axis=0)


def read_rest_tables(archive_path: Path) -> list[np.ndarray]:
    """Return the ``(volumes, parcels)`` rest series in the tar file ``archive_path``."""
    with tarfile.open(archive_path) as archive:
        members = (
            member
            for member in archive
            if "rest" in Path(member.name).name and "series.tsv" in member.name
        )
        return [pd.read_csv(archive.extractfile(member), sep="\t").to_numpy() for member in members]


def read_voxel_run(path: Path) -> NullRun:
    """Return every tenth voxel of the run at ``path``, with the default motion regressors."""
    mask = nibabel.load(str(path).replace("preproc_bold", "brain_mask")).get_fdata() > 0
    prefix = str(path).partition("_space")[0]
    table = pd.read_csv(f"{prefix}_desc-confounds_timeseries.tsv", sep="\t")
    dummy_count = confounds.count_dummies(table)
    motion = confounds.build_regressors(table[dummy_count:], ["paper"], confounds.TISSUES)
    values = nibabel.load(path).get_fdata(dtype="f4")[mask][::10, dummy_count:].T
    return NullRun(values - values.mean(axis=0), 2.0, motion.to_numpy())


def remove_noise_components(run: NullRun, path: Path) -> NullRun:
    """Return ``run``, read from ``path``, after non-aggressive AROMA, the z-maps' default."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [str(path.parents[2]), directory, "participant", "--no-reports", "--nprocs=1"]
        assert main(arguments) == 0
        run_name = path.name.split("_space")[0]
        mixing, metrics = (
            pd.read_csv(next(Path(directory).rglob(run_name + pattern)), sep="\t")
            for pattern in ("*ica_mixing.tsv", "*aroma_metrics.tsv")
        )
    noise = aroma.create_noise_projection(
        mixing.to_numpy(), (metrics.label == "noise").to_numpy(), False
    )
    return run._replace(
        values=noise.compute_residuals(run.values), confounds=noise.compute_residuals(run.confounds)
    )


def load_null_data(root: Path, with_aroma: bool = False) -> Iterator[tuple[str, list[NullRun]]]:
    """Yield the name and the runs of each real dataset under ``root``.

    If ``with_aroma``, each voxel run is also yielded after AROMA.
    """
    hcp = read_rest_tables(root / "hcp-rest-task.tar.xz")
    segments = [run[start : start + 400] for start in (0, 395, 790) for run in hcp]
    yield "`hcp-rest-task`, 400 volumes", [NullRun(segment, 0.72) for segment in segments]
    yield "`hcp-rest-task`, 1195 volumes", [NullRun(run, 0.72) for run in hcp]
    for name, repetition_time in ("song", 1.0), ("psilocybin", 3.0):
        runs = read_rest_tables(root / f"{name}.tar.xz")
        yield f"`{name}`", [NullRun(run, repetition_time) for run in runs]
    for path in sorted(root.glob("scans/*-mni/sub-*/func/*preproc_bold.nii.gz")):
        name, run = path.name.partition("_space")[0], read_voxel_run(path)
        yield name, [run]
        if with_aroma:
            yield f"{name}, after AROMA", [remove_noise_components(run, path)]


if __name__ == "__main__":
    threadpool_limits(1)
    logging.disable(logging.INFO)
    design_count = int(sys.argv[1]) if sys.argv[1:] else 240
    print("| Data | " + " | ".join(DESIGNS) + " | 20 s blocks, a fifth censored |")
    for label, null_runs in load_null_data(get_data_directory(), with_aroma=True):
        results = [
            measure_false_positives(null_runs, seconds, design_count)
            for seconds in DESIGNS.values()
        ]
        results.append(measure_false_positives(null_runs, 20, design_count, 0.2))
        cells = [
            f"{100 * rate_at_05:.1f}, {100 * rate_at_001:.2f}"
            for rate_at_05, rate_at_001 in results
        ]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)
