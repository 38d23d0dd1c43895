"""How often the range check refuses real held-out scans, and how often it accepts corrupted ones.

    python -m benchmarks.activation.training_range

Needs STATECAST_TEST_DATA. Each task of the six time-series datasets, and of the simulator, is split
at random into training and held-out subjects.
"""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import signal
from threadpoolctl import threadpool_limits

from benchmarks.activation.accuracy import print_table
from benchmarks.states.data import get_data_directory
from bidsapp.cli import app, simulate
from bidsapp.core.space import Parcels
from bidsapp.core.training_range import RunProfile, TrainingRange
from bidsapp.io import files, images, parcel_tables
from bidsapp.io.entities import parse_entities

DATASETS = ("hcp-rest-task", "hcp-wm", "multitask", "pain", "psilocybin", "song")
TRAINING_SIZES = (2, 3, 5, 8, 15)
N_SPLITS, MAX_HELD_OUT = 20, 10
HOMOLOGUES = {"hcp-rest-task": np.roll(np.arange(360), 180), "psilocybin": np.arange(90) ^ 1}
"""The permutations that swap the hemispheres, where the atlas has homologous parcels."""

type Profiles = dict[str, list[dict[str, RunProfile]]]
"""By subject: each run's profile by variant."""


def measure_variants(path: Path, swap: np.ndarray | None, seed: int) -> dict[str, RunProfile]:
    """Return the profiles of the series at ``path``, and of its corruptions with ``seed``.

    ``swap`` is the permutation that swaps the hemispheres, if there is one.
    """
    values, rng = images.read_parcels(path)[0].astype(float), np.random.default_rng(seed)
    is_covered = np.isfinite(values).all(axis=0) & (values.std(axis=0) > 0)
    values = np.where(is_covered, signal.detrend(np.nan_to_num(values), axis=0), np.nan)
    variants = {
        "real": values,
        "quarter": values[: len(values) // 4],
        "noise": rng.normal(size=values.shape) * values.std(axis=0),
        "shuffled": rng.permutation(values, axis=1),
        "units": 100 * values,
    } | ({} if swap is None else {"swapped": values[:, swap]})
    repetition_time = files.read_json(path.with_suffix(".json"))["RepetitionTime"]
    return {name: RunProfile.from_series(v, repetition_time) for name, v in variants.items()}


def score_splits(profiles: Profiles, parcels: Parcels) -> Iterator[dict[str, object]]:
    """Yield whether each variant of each held-out run in ``profiles`` of ``parcels`` is refused."""
    for size in (size for size in TRAINING_SIZES if size < len(profiles)):
        for seed in range(N_SPLITS):
            order = np.random.default_rng(seed).permutation(list(profiles)).tolist()
            runs = [(s, run["real"]) for s in order[:size] for run in profiles[s][:2]]
            subjects, training = zip(*runs, strict=True)
            limits = TrainingRange().fit(training, subjects, parcels, training[0].duration)
            for variants in (r for s in order[size:][:MAX_HELD_OUT] for r in profiles[s]):
                yield {"training": size} | {
                    name: bool(
                        limits.list_duration_violations(profile.duration)
                        or limits.list_run_violations(profile)
                    )
                    for name, profile in variants.items()
                    if name == "real" or seed < N_SPLITS // 4
                }


def score_dataset(name: str, paths: list[Path], table: Path | None = None) -> pd.DataFrame:
    """Return the refusals in the dataset ``name``, from ``paths`` and a parcel ``table``."""
    parcels, by_task = images.read_parcels(paths[0])[1], dict[str, Profiles]()
    parcels = parcel_tables.annotate_parcels(parcels, table) if table else parcels
    for seed, path in enumerate(paths):
        entities, variants = (
            parse_entities(path),
            measure_variants(path, HOMOLOGUES.get(name), seed),
        )
        by_task.setdefault(entities["task"], {}).setdefault(entities["sub"], []).append(variants)
    rows = [row for profiles in by_task.values() for row in score_splits(profiles, parcels)]
    return pd.DataFrame(rows).astype(float).assign(dataset=name)


def score_all_datasets(root: Path) -> Iterator[pd.DataFrame]:
    """Yield the refusals in each dataset, which is unpacked or simulated under ``root``."""
    for name in DATASETS:
        with tarfile.open(get_data_directory() / f"{name}.tar.xz") as archive:
            archive.extractall(root, filter="data")
        table = get_data_directory() / "hcp-wm-parcels.csv" if name == "hcp-wm" else None
        yield score_dataset(name, sorted((root / name).glob("sub-*/**/*timeseries.tsv")), table)
    simulate.main([str(root / "bids"), "--subjects", "12", "--voxel-size", "8"])
    app.main([root / "bids", root / "out", "participant", "--no-reports", "--nprocs", "1"])
    paths = sorted((root / "out").glob("sub-*/**/*broadband_timeseries.tsv"))
    yield score_dataset("simulator", paths, root / "out/atlas-builtin_dseg.tsv")


if __name__ == "__main__":
    threadpool_limits(1)
    with TemporaryDirectory() as directory:
        refusals = pd.concat(score_all_datasets(Path(directory)))
    for keys in "dataset", "training", ["dataset", "training"]:
        groups = refusals.set_index(["dataset", "training"]).groupby(keys, sort=False)
        print_table(f"Refused, by {keys}", groups.mean().assign(n_real=groups.size()))
