"""Time and peak memory of the participant level, as whole processes on simulated runs.

python benchmarks/speed.py [peers] [sizes] [workers] [reports]
"""

import ctypes
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SIMULATE_SCRIPT = Path(sys.executable).with_name("statecast-simulate")
N_REPEATS = 3
_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    """Wall time in ``seconds``, and peak resident memory in ``gb``."""

    seconds: float
    gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gb:.2f} GB"


def measure_command(*arguments: object) -> Cost:
    """Run Python with ``arguments`` on one thread, and return its cost.

    A child's peak memory starts at that of this process, which must therefore stay small. Raises
    ``CalledProcessError`` if the command fails.
    """
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)  # The fork server outlives its parent.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start_time = time.perf_counter()
    process = subprocess.Popen(command, env=environment, process_group=0, **streams)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    seconds, peaks = time.perf_counter() - start_time, [usage.ru_maxrss]
    with suppress(ChildProcessError):
        while True:
            peaks.append(os.wait4(-process.pid, 0)[2].ru_maxrss)
    return Cost(seconds, max(peaks) / 2**20)


def get_median_cost(costs: list[Cost]) -> Cost:
    """Return the one of ``costs`` with the median wall time."""
    return sorted(costs)[len(costs) // 2]


def simulate_dataset(directory: Path, options: str) -> None:
    """Simulate ``directory / "bids"`` afresh with ``options``, by default for one subject."""
    shutil.rmtree(directory / "bids", ignore_errors=True)
    arguments = f"--networks 25 --subjects 1 {options}".split()
    measure_command(SIMULATE_SCRIPT, directory / "bids", *arguments)


def measure_participant_level(
    directory: Path, options: str = "--no-reports", n_procs: int = 1
) -> Cost:
    """Return the cost of a fresh run in ``directory``, with ``options`` and ``n_procs`` workers."""
    shutil.rmtree(directory / "out", ignore_errors=True)
    arguments = f"participant --nprocs {n_procs} {options}".split()
    return measure_command(ROOT / "run.py", directory / "bids", directory / "out", *arguments)


def measure_peer(directory: Path, script: str) -> Cost:
    """Return the cost of ``script``, a key of ``nilearn_peer.SCRIPTS``, run on ``directory``."""
    paths = directory / "bids", directory / "out"
    return measure_command(ROOT / "benchmarks/nilearn_peer.py", script, *paths)


def convert_to_whole_head_float32(bids: Path) -> None:
    """Rewrite the runs in ``bids`` as fMRIPrep often does: float32, noisy, on a larger grid."""
    import nibabel
    import numpy as np

    rng, margins = np.random.default_rng(0), ((9, 10), (9, 10), (6, 7))
    for path in (bids / "derivatives").rglob("*.nii.gz"):
        image = nibabel.load(path)
        values = np.pad(np.asarray(image.dataobj), (*margins, (0, 0))[: image.ndim])
        if image.ndim == 4:
            values = values + 5 * rng.standard_normal(values.shape, np.float32)
        shift = nibabel.affines.from_matvec(np.eye(3), [-before for before, _ in margins])
        nibabel.save(nibabel.Nifti1Image(values, image.affine @ shift), path)


def benchmark_peers(directory: Path) -> None:
    """Print the costs of statecast's defaults and of nilearn, run alternately in ``directory``."""
    print("| Run | statecast | nilearn | Times faster | Share of memory |\n" + "|---" * 5 + "|")
    for voxel_size, n_volumes, repetition_time, is_whole_head in (
        (2, 600, 0.72, False),
        (2, 600, 0.72, True),
        (4, 200, 2, False),
    ):
        lengths = f"--rest-volumes {n_volumes} --task-volumes {n_volumes}"
        resolution = f"--voxel-size {voxel_size} --repetition-time {repetition_time}"
        simulate_dataset(directory, f"{resolution} {lengths} --random-seed 5")
        if is_whole_head:
            with multiprocessing.Pool(1) as pool:
                pool.apply(convert_to_whole_head_float32, [directory / "bids"])
        for task, script in (("rest", "denoise"), ("blocks", "glm")):
            options = f"-t {task} --no-reports"
            repeats = [
                (measure_participant_level(directory, options), measure_peer(directory, script))
                for _ in range(N_REPEATS)
            ]
            cost, peer_cost = (get_median_cost(list(costs)) for costs in zip(*repeats, strict=True))
            run = f"{script}, {voxel_size} mm, {n_volumes} volumes"
            run += ", whole head in float32" * is_whole_head
            ratios = f"{peer_cost.seconds / cost.seconds:.1f} | {cost.gb / peer_cost.gb:.2f}"
            print(f"| {run} | {cost} | {peer_cost} | {ratios} |", flush=True)


def benchmark_sizes(directory: Path) -> None:
    """Print the cost of rest runs of several formats and lengths, simulated in ``directory``."""
    print("| Rest run | Cost | Seconds per 1000 volumes |\n|---|---|---|")

    def print_row(name: str, n_volumes: int, options: str = "") -> None:
        cost = measure_participant_level(directory, f"{options} --no-reports")
        rate = 1000 * cost.seconds / n_volumes
        print(f"| {name}, {n_volumes} volumes | {cost} | {rate:.1f} |", flush=True)

    simulate_dataset(directory, "--layout hcp --voxel-size 2 --rest-volumes 1200 --task-runs 0")
    print_row("HCP volume", 1200, "--space MNI152NLin6Asym")
    print_row("HCP volume with --write-denoised", 1200, "--space MNI152NLin6Asym --write-denoised")
    print_row("HCP CIFTI with its volume", 1200)
    next((directory / "bids").rglob("rfMRI*.nii.gz")).unlink()
    print_row("HCP CIFTI alone", 1200)
    for voxel_size, n_volumes in ((3, 750), (3, 1500), (3, 3000), (3, 6000), (2, 6000)):
        options = f"--voxel-size {voxel_size} --repetition-time 0.72 --rest-volumes {n_volumes}"
        simulate_dataset(directory, f"{options} --task-runs 0")
        print_row(f"{voxel_size} mm", n_volumes)


def benchmark_workers(directory: Path) -> None:
    """Print the speed-up from a second worker, on runs simulated in ``directory``."""
    print("| Eight rest runs | --nprocs 1 | --nprocs 2 | Times sooner |\n" + "|---" * 4 + "|")
    for voxel_size, n_volumes in ((2, 600), (3, 400), (4, 200)):
        options = f"--voxel-size {voxel_size} --rest-volumes {n_volumes} --task-runs 0 --subjects 8"
        simulate_dataset(directory, options)
        repeats = [
            [measure_participant_level(directory, n_procs=n) for n in (1, 2)]
            for _ in range(N_REPEATS)
        ]
        serial, parallel = (
            get_median_cost(list(costs)).seconds for costs in zip(*repeats, strict=True)
        )
        cells = f"{serial:.1f} s | {parallel:.1f} s | {serial / parallel:.2f}"
        print(f"| {voxel_size} mm, {n_volumes} volumes | {cells} |", flush=True)


def benchmark_reports(directory: Path) -> None:
    """Print the overhead of the reports, on runs simulated in ``directory``."""
    print("| 2 mm, 600 volumes | Without reports | With them | Added |\n" + "|---" * 4 + "|")
    lengths = "--rest-volumes 600 --task-volumes 600 --random-seed 6"
    simulate_dataset(directory, f"--voxel-size 2 --repetition-time 0.72 {lengths}")
    for options in ("-t rest", "-t blocks", "-t rest --ica-dimensionality 100"):
        variants = f"{options} --no-reports", options
        repeats = [
            [measure_participant_level(directory, variant) for variant in variants]
            for _ in range(N_REPEATS)
        ]
        without_reports, with_reports = (
            get_median_cost(list(costs)) for costs in zip(*repeats, strict=True)
        )
        overhead = with_reports.seconds / without_reports.seconds - 1
        print(f"| {options} | {without_reports} | {with_reports} | {overhead:.0%} |", flush=True)


if __name__ == "__main__":
    sections = {
        "peers": benchmark_peers,
        "sizes": benchmark_sizes,
        "workers": benchmark_workers,
        "reports": benchmark_reports,
    }
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as temporary_directory:
            sections[name](Path(temporary_directory))
        print()
