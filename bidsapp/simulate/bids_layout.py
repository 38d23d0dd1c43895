"""What the BIDS layouts share: the raw dataset's top-level files, its runs and their events."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp import __version__
from bidsapp.io import files, tables
from bidsapp.io.entities import Entities, format_entities, get_func_directory
from bidsapp.simulate.options import SimulationOptions
from bidsapp.simulate.runs import SimulatedRun
from bidsapp.simulate.simulator import Simulator

TASK = "blocks"
N_DUMMIES = 2
PROVENANCE: dict[str, Any] = {
    "BIDSVersion": "1.10.0",
    "GeneratedBy": [{"Name": "statecast-simulate", "Version": __version__}],
}


def create_dataset(root: Path, options: SimulationOptions) -> tuple[Simulator, list[str]]:
    """Write the top-level files for ``options`` to ``root``. Return its simulator and subjects."""
    subjects = [f"{number:02d}" for number in range(1, options.subjects + 1)]
    description = {"Name": "Simulated fMRI with known truth", "DatasetType": "raw"}
    files.write_json(root / "dataset_description.json", description | PROVENANCE)
    for task in ("rest", TASK):
        timing = {"TaskName": task, "RepetitionTime": options.repetition_time}
        files.write_json(root / f"task-{task}_bold.json", timing)
    participants = pd.DataFrame({"participant_id": [f"sub-{subject}" for subject in subjects]})
    tables.write_table(root / "participants.tsv", participants)
    conditions = [f"cond{n + 1}" for n in range(options.conditions)]
    return Simulator(root, options, conditions), subjects


def list_runs(subject: str, options: SimulationOptions) -> Iterator[Entities]:
    """Yield the entities of the runs that ``options`` give ``subject``."""
    for task, n_runs in (("rest", options.rest_runs), (TASK, options.task_runs)):
        for run in range(1, n_runs + 1):
            yield {"sub": subject, "task": task, "run": str(run)}


def generate_run(
    simulator: Simulator, entities: Entities, networks: np.ndarray, start_time: float
) -> SimulatedRun:
    """Return the run with ``entities`` from ``simulator``, and write its events.

    ``networks`` and ``start_time`` are as in ``Simulator.generate_run``.
    """
    run, events = simulator.generate_run(entities, networks, start_time, N_DUMMIES)
    if events is not None:
        name = f"{format_entities(entities)}_events.tsv"
        events = events.rename(columns={"condition": "trial_type"})
        tables.write_table(simulator.root / get_func_directory(entities) / name, events)
    return run
