"""Held-out scores of the four models, beside the group mean.

    python -m benchmarks.activation.accuracy [hcp] [nested] [simulated] [many]

``hcp`` and ``nested`` need STATECAST_TEST_DATA. The models were tuned on seed 0 of the simulations,
which is never scored here.
"""

import sys
import tarfile
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import signal
from threadpoolctl import threadpool_limits

from benchmarks.activation.simulation import SCENARIOS, Simulation, draw_samples
from benchmarks.states.data import get_data_directory
from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.estimator import MapModel
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.scores import (
    compute_interval_coverage,
    compute_paired_correlations,
    score_maps,
)
from bidsapp.activation.stack.model import Stack
from bidsapp.activation.summary import summarise_runs
from bidsapp.core.training_range import compute_relative_reliability
from bidsapp.registry import ACTIVATION_MODELS
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.sidecars import describe_accuracy

HCP, HCP_REPETITION_TIME = "hcp-rest-task", 0.72
MATH, STORY = 4, 5  # Among the sorted maps.
TEST_SEEDS = (101, 102)
SCORES = ["correlation", "dice", "dice_auc", "identification", "identification_reverse"]


def fit_models(names: Iterable[str], rest: Sequence[RestFeatures], maps: np.ndarray) -> dict:
    """Return the default models of these ``names``, fitted to ``rest`` and ``maps``."""
    return {name: get_map_spec(name).get_estimator_class()().fit(rest, maps) for name in names}


def score_models(
    models: dict[str, MapModel], rest: Sequence[RestFeatures], maps: np.ndarray
) -> pd.DataFrame:
    """Return a row per subject of ``rest`` and each of the ``models``, averaged over ``maps``."""
    predicted = {name: model.predict(rest) for name, model in models.items()}
    predicted["group_mean"] = np.broadcast_to(models["stack"].group_mean_, maps.shape)
    tables = (
        score_maps(maps[:, index], {name: values[:, index] for name, values in predicted.items()})
        for index in range(maps.shape[1])
    )
    table = (
        pd.concat(tables).groupby(level=0).agg({"model": "first"} | dict.fromkeys(SCORES, "mean"))
    )
    baseline = table.correlation[table.model == "group_mean"]
    gain = table.correlation - np.tile(baseline, len(predicted))
    return table.assign(gain=gain, above=gain > 0)


def load_hcp_data() -> tuple[np.ndarray, np.ndarray]:
    """Return rest, detrended as at the participant level, and the task maps."""
    with (
        TemporaryDirectory() as directory,
        tarfile.open(get_data_directory() / f"{HCP}.tar.xz") as archive,
    ):
        archive.extractall(directory, filter="data")
        rest, maps = (
            np.array(
                [
                    np.vstack(
                        [pd.read_csv(path, sep="\t") for path in sorted(subject.rglob(pattern))]
                    )
                    for subject in sorted(Path(directory, HCP).glob("sub-*"))
                ]
            )
            for pattern in ("*timeseries.tsv", "*statmap.tsv")
        )
    return signal.detrend(rest, axis=1), maps


def score_hcp_splits(n_training: int, n_splits: int, names: list[str]) -> pd.DataFrame:
    """Score the models ``names`` on ``n_splits`` splits with ``n_training`` training subjects."""
    (runs, maps), tables = load_hcp_data(), []
    for seed in range(100, 100 + n_splits):
        training, test = np.split(np.random.default_rng(seed).permutation(len(runs)), [n_training])
        summaries = [summarise_runs([run]) for run in runs[training]]
        basis = GroupBasis().fit(summaries)
        models = fit_models(names, basis.transform(summaries), maps[training])
        rest = [basis.transform(summarise_runs([run])) for run in runs[test]]
        scores = score_models(models, rest, maps[test])
        tables.append(scores.assign(subject=np.resize(test, len(scores))))
    return pd.concat(tables)


def benchmark_hcp(names: Sequence[str] = tuple(ACTIVATION_MODELS)) -> None:
    """Print the scores of the models ``names`` on HCP parcels, with 10 training subjects."""
    subjects = (
        score_hcp_splits(10, 20, list(names)).groupby(["model", "subject"], sort=False).mean()
    )
    print_table("10 training subjects", subjects.groupby("model", sort=False).mean())


def score_trust(
    stack: Stack, rest: RestFeatures, observed: np.ndarray, reliability: float
) -> dict[str, float]:
    """Return the gain and the coverage of ``stack`` for one subject's ``rest`` and ``observed``.

    The expected gain is that of a scan with the relative ``reliability``.
    """
    (maps, widths, _), identity = stack.predict_interval(rest), np.eye(len(observed))
    model, baseline = (compute_paired_correlations(observed, m) for m in (maps, stack.group_mean_))
    expected = [describe_accuracy(stack, w, reliability)["ExpectedCorrelation"] for w in identity]
    weights = identity[STORY] - identity[MATH]
    contrast_widths = stack.interval_.combine_half_widths(widths, weights)
    return {
        "correlation": model.mean(),
        "gain": (model - baseline).mean(),
        "expected_gain": np.mean([entry["Model"] - entry["GroupMean"] for entry in expected]),
        "coverage": compute_interval_coverage(observed, maps - widths, maps + widths).mean(),
        "contrast_coverage": np.mean(np.abs(weights @ (observed - maps)) <= contrast_widths),
    }


def benchmark_nested_folds() -> None:
    """Print the stack's gain and coverage by rest length, in two ten-fold cross-validations."""
    (runs, maps), rows = load_hcp_data(), []
    summaries = [summarise_runs([run]) for run in runs]
    orders = (np.random.default_rng(seed).permutation(len(runs)) for seed in TEST_SEEDS)
    for test in np.reshape(list(orders), (-1, 2)):
        training = np.setdiff1d(range(len(runs)), test)
        basis = GroupBasis().fit(subset := [summaries[index] for index in training])
        stack = Stack().fit(basis.transform(subset), maps[training])
        for index, length in product(test, (1195, 600, 299, 170)):
            rest = basis.transform(summarise_runs([runs[index, :length]]))
            durations = HCP_REPETITION_TIME * np.array([length, runs.shape[1]])
            scores = score_trust(stack, rest, maps[index], compute_relative_reliability(*durations))
            rows.append({"volumes": length, "subject": index} | scores)
    subjects = pd.DataFrame(rows).groupby(["volumes", "subject"]).mean()
    print_table("18 training subjects", subjects.groupby("volumes").mean())
    print_table("By subject, whole runs", subjects.loc[1195].agg(["min", "max", "std"]))


def benchmark_scenarios(names: Sequence[str] = tuple(ACTIVATION_MODELS)) -> None:
    """Print the scores of the models ``names`` in each simulated scenario."""
    for scenario in SCENARIOS:
        tables, retests, trust = [], [], []
        for seed in TEST_SEEDS:
            training, test = draw_samples(Simulation(scenario, seed), 40, 20)
            models = fit_models(names, training.rest, training.maps)
            tables.append(score_models(models, test.rest, test.maps))
            pairs = zip(test.rest, test.maps, strict=True)
            trust += [score_trust(models["stack"], *pair, 1) for pair in pairs]
            retests += map(compute_paired_correlations, test.maps, test.retest, strict=True)
        means = pd.concat(tables).groupby("model", sort=False).mean()
        print_table(f"{scenario}, retest r {np.mean(retests):.3f}", means)
        print("stack:", pd.DataFrame(trust).mean().round(4).to_dict())
        print("stack's gain by seed:", [t.gain[t.model == "stack"].mean().round(4) for t in tables])


def benchmark_many_subjects() -> None:
    """Print the scores in the mixed scenario, with 200 training subjects."""
    training, test = draw_samples(Simulation("mixed", TEST_SEEDS[0]), 200, 20)
    models = fit_models(ACTIVATION_MODELS, training.rest, training.maps)
    table = score_models(models, test.rest, test.maps)
    print_table("mixed, 200 training subjects", table.groupby("model", sort=False).mean())


def print_table(title: str, table: pd.DataFrame) -> None:
    """Print ``table`` under ``title``."""
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


BENCHMARKS = {
    "hcp": benchmark_hcp,
    "nested": benchmark_nested_folds,
    "simulated": benchmark_scenarios,
    "many": benchmark_many_subjects,
}

if __name__ == "__main__":
    import torch

    torch.set_num_threads(1)
    threadpool_limits(1)
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
