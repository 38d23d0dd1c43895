"""``statecast-simulate``: write a dataset with ground truth."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from bidsapp.cli.app import run_command
from bidsapp.cli.values import NumberRange, parse_path
from bidsapp.errors import StatecastError
from bidsapp.logs import start_logging
from bidsapp.simulate.options import SimulationOptions

logger = logging.getLogger(__name__)

_NUMERIC_OPTIONS = {
    "subjects": (NumberRange(int, 1), "subject count"),
    "voxel_size": (NumberRange(float, 1.5, 8), "in mm"),
    "repetition_time": (NumberRange(float, 0.3, 4), "in seconds"),
    "rest_runs": (NumberRange(int, 0), "per subject"),
    "rest_volumes": (NumberRange(int, 40, 8000), "per run"),
    "task_runs": (NumberRange(int, 0), "per subject"),
    "task_volumes": (NumberRange(int, 40, 8000), "per run"),
    "conditions": (NumberRange(int, 1, 20), "states besides baseline"),
    "networks": (NumberRange(int, 2, 100), "network count"),
    "random_seed": (NumberRange(int, 0), "the same seed gives the same files"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line ``argv``, by default the process's, and return the exit code."""
    parser = argparse.ArgumentParser(
        "statecast-simulate",
        description="Write a dataset with ground truth, raw or like fMRIPrep's output or HCP's.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add, defaults = parser.add_argument, SimulationOptions
    add("out", type=parse_path, help="a new directory")
    for name, (parse, help_text) in _NUMERIC_OPTIONS.items():
        flag, default = "--" + name.replace("_", "-"), getattr(defaults, name)
        add(flag, type=parse, default=default, metavar="N", help=help_text)
    add(
        "--layout",
        choices=["fmriprep", "hcp", "raw"],
        default=defaults.layout,
        help="hcp sets TR 0.72",
    )
    add("--cifti", action="store_true", help="also write each run as CIFTI, as hcp always does")
    add("--fix", action="store_true", help="for hcp, also write the rest runs without artefacts")
    options = vars(parser.parse_args(argv))
    start_logging(logging.INFO)
    return run_command(lambda: _simulate_dataset(options.pop("out"), SimulationOptions(**options)))


def _simulate_dataset(root: Path, options: SimulationOptions) -> list[StatecastError]:
    from bidsapp.simulate.dataset import write_dataset

    write_dataset(root, options)
    logger.info("The dataset is in %s", root)
    return []
