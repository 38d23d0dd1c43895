"""The options of a simulated dataset."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SimulationOptions:
    """The options of ``statecast-simulate``, whose help describes them.

    The field names are those of its flags, and are stored in ``options.json``.
    """

    subjects: int = 12
    voxel_size: float = 6.0
    repetition_time: float = 2.0
    rest_runs: int = 1
    rest_volumes: int = 200
    task_runs: int = 1
    task_volumes: int = 320
    conditions: int = 3
    networks: int = 10
    random_seed: int = 0
    layout: str = "fmriprep"
    cifti: bool = False
    fix: bool = False
