"""AROMA alone on simulated rest runs: the ICA order, and the parcel variance that is not signal."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.cli.app import main
from bidsapp.core.arrays import compute_sums_of_squares
from bidsapp.simulate.bids_layout import N_DUMMIES
from bidsapp.simulate.dataset import write_dataset
from bidsapp.simulate.options import SimulationOptions

RUNS = ((0.72, 600), (2.0, 200))  # Repetition time, volumes.
N_SUBJECTS, N_NETWORKS, N_ARTEFACTS = 3, 15, 5


def compute_noise_fraction(series_path: Path, truth_path: Path) -> float:
    """Return the fraction of parcel variance in ``series_path`` that is not network signal.

    ``truth_path`` has the networks' ground-truth time courses.
    """
    values = pd.read_csv(series_path, sep="\t").dropna(axis=1).to_numpy()
    time_courses = np.load(truth_path)["network_courses"][N_DUMMIES:]
    design = np.c_[time_courses, np.ones(len(time_courses)), np.arange(len(time_courses))]
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    return float(compute_sums_of_squares(residuals).sum() / compute_sums_of_squares(values).sum())


def measure_denoising(
    directory: Path, voxel_size: float, repetition_time: float, n_volumes: int
) -> str:
    """Return table cells with the noise fraction before and after AROMA, and the ICA orders.

    Runs of ``n_volumes`` are simulated in ``directory``, at ``voxel_size`` mm and
    ``repetition_time`` seconds.
    """
    size = {"voxel_size": voxel_size, "repetition_time": repetition_time, "rest_volumes": n_volumes}
    options = SimulationOptions(
        N_SUBJECTS, task_runs=0, networks=N_NETWORKS, random_seed=21, **size
    )
    write_dataset(directory / "bids", options)
    truth_paths, fractions = sorted(directory.rglob("*truth.npz")), []
    for method in ("none", "nonaggr"):
        flags = f"participant --denoising-method {method} --confounds none --no-bandpass"
        if main([str(directory / "bids"), str(directory / method), *flags.split(), "--no-reports"]):
            raise RuntimeError(f"The participant level failed with --denoising-method {method}.")
        paths = sorted((directory / method).rglob("*stat-mean_timeseries.tsv"))
        run_fractions = map(compute_noise_fraction, paths, truth_paths, strict=True)
        fractions.append(np.mean(list(run_fractions)))
    metrics_paths = sorted(directory.rglob("*aroma_metrics.tsv"))
    orders = [len(pd.read_csv(path, sep="\t")) for path in metrics_paths]
    before, after = fractions
    return f"{before:.2f} | {after:.2f} | {after / before:.2f} | {min(orders)} to {max(orders)}"


if __name__ == "__main__":
    logging.disable(logging.INFO)
    print(f"| Run | Before | After | Ratio | Order ({N_NETWORKS + N_ARTEFACTS} planted) |")
    print("|---" * 5 + "|")
    for repetition_time, n_volumes in RUNS:
        for voxel_size in (2, 2.4, 3, 4):
            with tempfile.TemporaryDirectory() as directory:
                row = measure_denoising(Path(directory), voxel_size, repetition_time, n_volumes)
            label = f"{voxel_size} mm, TR {repetition_time} s, {n_volumes} volumes"
            print(f"| {label} | {row} |", flush=True)
