"""Held-out scores over several splits, with default options: ``accuracy.py BIDS_DIR [SPLITS]``.

For a dataset from ``statecast-simulate``, also AROMA's labels for the ground-truth sources.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.cli.app import main
from bidsapp.core.arrays import compute_correlation
from bidsapp.simulate.bids_layout import N_DUMMIES
from bidsapp.simulate.simulator import TRUTH_DIRECTORY

SCORES = {"states": ["accuracy", "purity", "ari"], "activation": ["correlation", "identification"]}


def run_app(*arguments: object) -> None:
    """Run the app with ``arguments`` and without reports. Exit if it fails."""
    with contextlib.redirect_stdout(sys.stderr):
        if exit_code := main([*map(str, arguments), "--no-reports"]):
            sys.exit(exit_code)


def compute_held_out_scores(bids: Path, output_directory: Path, n_splits: int) -> pd.DataFrame:
    """Return a row for each score and model, and a column for each of ``n_splits`` seeds.

    The group level runs on ``bids`` and ``output_directory``. Seed 0 is the default.
    """
    columns = {}
    for seed in range(n_splits):
        run_app(bids, output_directory, "group", "--random-seed", seed)
        columns[f"seed {seed}"] = pd.concat(
            pd.read_csv(path, sep="\t").groupby("model", sort=False)[scores].mean().unstack()
            for analysis, scores in SCORES.items()
            for path in output_directory.glob(f"group/{analysis}_metrics.tsv")
        )
    table = pd.DataFrame(columns)
    return table.assign(mean=table.mean(axis=1), sd=table.std(axis=1))


def count_aroma_labels(bids: Path, output_directory: Path) -> pd.DataFrame:
    """Count the labels of the components that best match the simulated sources, by source type.

    ``bids`` has the ground truth, and ``output_directory`` the participant level's outputs.
    """
    rows = []
    for path in output_directory.rglob("*_desc-ica_mixing.tsv"):
        truth = np.load(bids / TRUTH_DIRECTORY / f"{path.name.split('_space')[0]}_truth.npz")
        metrics = pd.read_csv(str(path).replace("ica_mixing", "aroma_metrics"), sep="\t")
        mixing = pd.read_csv(path, sep="\t").to_numpy()
        for source in ("artefact", "network"):
            r = np.abs(compute_correlation(truth[f"{source}_courses"][N_DUMMIES:], mixing))
            rows += [(source, label) for label in metrics.label[r.argmax(axis=1)]]
    return pd.DataFrame(rows, columns=["planted", "label"]).value_counts().unstack(fill_value=0)


if __name__ == "__main__":
    dataset, n_splits = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 5
    with tempfile.TemporaryDirectory() as directory:
        run_app(dataset, directory, "participant")
        if (dataset / TRUTH_DIRECTORY).is_dir():
            print(count_aroma_labels(dataset, Path(directory)), end="\n\n")
        print(compute_held_out_scores(dataset, Path(directory), n_splits).round(3).to_string())
