"""Scaling with many small subjects: start-up latency, and the cost of a dry run and a rerun.

python -m benchmarks.cluster DIRECTORY [series] [images]
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.speed import SIMULATE_SCRIPT, measure_command
from tests.helpers import build_command, write_time_series_dataset

SUBJECT_COUNTS = (100, 1000)
N_ORIGINALS = 20


def write_image_dataset(root: Path, n_subjects: int) -> None:
    """Write ``n_subjects`` at 8 mm to ``root``, as hard links to ``N_ORIGINALS`` simulated ones."""
    if not (originals := root.with_name("originals")).exists():
        options = "--voxel-size 8 --rest-volumes 100 --task-volumes 160 --conditions 2"
        measure_command(SIMULATE_SCRIPT, originals, "--subjects", N_ORIGINALS, *options.split())
    for index in range(n_subjects):
        original = f"sub-{1 + index % N_ORIGINALS:02d}"
        for path in [*originals.rglob(f"func/{original}_*")]:
            name = str(path.relative_to(originals)).replace(original, f"sub-{index + 1:02d}")
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(path, root / name)


def measure_startup_latency(*arguments: object) -> float:
    """Run the app with ``arguments``, and return the seconds until its first node starts."""
    start_time = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(build_command(*arguments, "-v"), text=True, **pipes) as process:
        next(line for line in process.stdout if "Executing" in line)
        latency = time.perf_counter() - start_time
        process.communicate()
    return latency


def measure_levels(bids: Path, output_directory: Path, levels: list[str]) -> dict[str, str]:
    """Return the named costs of running ``levels`` on ``bids`` into ``output_directory``."""

    def measure_app(*options: object) -> str:
        return str(measure_command(*build_command(bids, output_directory, *options)[1:]))

    row = {}
    for name, selection in {"label": "--participant-label=07", "shard": "--shard=7/100"}.items():
        latency = measure_startup_latency(bids, output_directory, "participant", selection)
        row[f"First work, by {name}"] = f"{latency:.1f} s"
        shutil.rmtree(output_directory)
    for level in levels:
        row[f"`{level} --dry-run`"] = measure_app(level, "--dry-run")
        row[f"`{level} --no-reports`"] = measure_app(level, "--no-reports")
        row[f"`{level}`, for its reports"] = measure_app(level)
        row[f"`{level}` again"] = measure_app(level)
    row["`participant --dry-run`, when finished"] = measure_app("participant", "--dry-run")
    return row


def main(directory: Path, input_types: list[str]) -> None:
    """Print the costs for ``input_types`` (default: both), on datasets in ``directory``."""
    seconds = min(measure_command(*build_command("--help")[1:]).seconds for _ in range(5))
    print(f"--help: {seconds:.2f} s")
    for input_type in input_types or ["series", "images"]:
        for n_subjects in SUBJECT_COUNTS:
            bids = directory / f"{input_type}-{n_subjects}"
            output_directory = directory / f"{input_type}-{n_subjects}-out"
            for path in (bids, output_directory):
                shutil.rmtree(path, ignore_errors=True)
            if input_type == "images":
                write_image_dataset(bids, n_subjects)
            else:
                write_time_series_dataset(bids, range(1, n_subjects + 1))
            levels = ["participant", *["group"] * (input_type == "series")]
            for name, value in measure_levels(bids, output_directory, levels).items():
                print(f"| {input_type} | {n_subjects} | {name} | {value} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
