"""AROMA on the real whole-brain runs: its ICA order, its labels, and the residual DVARS.

python -m benchmarks.real_scans [SEED_COUNT]
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.states.data import get_data_directory
from bidsapp.cli.app import main

_AROMA_ONLY_OPTIONS = "participant --confounds none --no-bandpass --no-reports --nprocs 1"


def run_variant(bids: Path, output_directory: Path, *options: object) -> Path:
    """Run AROMA alone on ``bids`` with further ``options``, and return ``output_directory``."""
    if main([str(bids), str(output_directory), *_AROMA_ONLY_OPTIONS.split(), *map(str, options)]):
        raise RuntimeError(f"The participant level failed on {bids}.")
    return output_directory


def read_tables(output_directory: Path, suffix: str) -> dict[str, pd.DataFrame]:
    """Return the tables in ``output_directory`` whose names end in ``suffix``, by run name."""
    paths = sorted(output_directory.rglob(f"*{suffix}"))
    return {path.name.partition("_space")[0]: pd.read_csv(path, sep="\t") for path in paths}


def compute_dvars(series: pd.DataFrame) -> float:
    """Return the mean over volumes of the RMS change of ``(volumes, parcels)`` ``series``."""
    return float(np.sqrt((series.diff()[1:] ** 2).mean(axis=1)).mean())


def measure_aroma(bids: Path, mask_directory: Path, directory: Path, seed: int = 0) -> pd.DataFrame:
    """Return AROMA's metrics for each run of ``bids``, with outputs written to ``directory``.

    ``agreement`` is the fraction of labels that match those from ICA-AROMA's reference masks, in
    ``mask_directory``. ``seed`` is the app's random seed.
    """
    undenoised = run_variant(bids, directory / "none", "--denoising-method", "none")
    derived = run_variant(bids, directory / "derived", "--random-seed", seed)
    supplied = run_variant(
        bids, directory / "supplied", "--random-seed", seed, "--aroma-masks", mask_directory
    )
    before, after = (
        read_tables(path, "stat-mean_timeseries.tsv") for path in (undenoised, derived)
    )
    actual, expected = (read_tables(path, "aroma_metrics.tsv") for path in (derived, supplied))
    rows = {
        run: {
            "components": len(metrics),
            "noise": (metrics.label == "noise").sum(),
            "agreement": (metrics.label == expected[run].label).mean(),
            "dvars_left": compute_dvars(after[run]) / compute_dvars(before[run]),
        }
        for run, metrics in actual.items()
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    logging.disable(logging.INFO)
    for dataset in sorted(get_data_directory().glob("scans/*-mni")):
        with tempfile.TemporaryDirectory() as directory:
            tables = [
                measure_aroma(dataset, get_data_directory() / "aroma/masks", Path(directory), seed)
                for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5)
            ]
        print(pd.concat(tables).groupby(level=0).agg(["min", "max"]).round(2).to_string())
