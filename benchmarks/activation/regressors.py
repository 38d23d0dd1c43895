"""``forest`` and ``nn`` compared with reference implementations, on one core.

    python -m benchmarks.activation.regressors [forest] [nn] [--seed N]

One tile of the mixed scenario at the paper's size: 600 vertices, 40 subjects and 25 maps. The
references use the paper's settings, and fit a model per map: scikit-learn's forest once, not five
times, and 20 networks sequentially.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

from benchmarks.activation.simulation import Sample, Simulation, draw_samples
from bidsapp.activation.regressors.ensemble import Ensemble, Rows
from bidsapp.activation.regressors.forest import TileForest
from bidsapp.activation.regressors.network import TileNetwork
from bidsapp.activation.scores import compute_paired_correlations
from tests.activation import reference

type Method = Callable[[Rows, np.ndarray], np.ndarray]


def simulate_tile(seed: int) -> tuple[Rows, Rows]:
    """Return the training and test rows of one tile, simulated from ``seed``."""
    simulation = Simulation("mixed", seed, n_maps=25, n_divisions=28)
    tile = np.argsort(simulation.points[:, 0])[:600]

    def to_rows(sample: Sample) -> Rows:
        features = np.vstack([rest.connectivity[:, tile].T for rest in sample.rest])
        targets = np.vstack(sample.maps[:, :, tile].swapaxes(1, 2))
        return Rows(features, targets, np.arange(len(sample.rest)).repeat(len(tile)))

    training, test = draw_samples(simulation, 40, 20, group_rank=400, subject_rank=200)
    return to_rows(training), to_rows(test)


def make_method(model: Ensemble) -> Method:
    """Return a function that fits ``model`` to rows, and predicts from new features."""
    return lambda rows, features: model.predict_rows(
        model.fit_rows(rows, np.random.default_rng(0)), features
    )


def run_reference_forest(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Fit scikit-learn's forest to each map of ``rows``, and predict from ``features``."""
    forest = RandomForestRegressor(100, max_features=33, min_samples_leaf=5, random_state=0)
    return np.column_stack([forest.fit(rows.features, y).predict(features) for y in rows.targets.T])


def run_reference_network(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Fit 20 torch networks to each map of ``rows``, and predict from ``features``."""
    rng = np.random.default_rng(0)
    members = [
        [reference.predict_with_paper_network(rows.features, y, features, rng) for _ in range(20)]
        for y in rows.targets.T
    ]
    return np.mean(members, axis=1).T


def measure_method(method: Method, training: Rows, test: Rows) -> tuple[float, float]:
    """Return the seconds that ``method`` takes on ``training`` and ``test``, and its mean r."""
    start_time = time.perf_counter()
    predicted = method(training, test.features)
    seconds, subjects = time.perf_counter() - start_time, np.unique(test.families)
    pairs = (
        (values[test.families == s].T for values in (test.targets, predicted)) for s in subjects
    )
    return seconds, float(np.mean([compute_paired_correlations(*pair) for pair in pairs]))


METHODS = {
    "forest": (TileForest(), run_reference_forest),
    "nn": (TileNetwork(), run_reference_network),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=list(METHODS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    threadpool_limits(1)
    torch.set_num_threads(1)
    data = simulate_tile(options.seed)
    print(
        f"{data[0].features.shape[1]} features\n| Model | s | r | Reference, s | r | Times faster |"
    )
    for name in options.models:
        model, reference_method = METHODS[name]
        seconds, r = measure_method(make_method(model), *data)
        reference_seconds, reference_r = measure_method(reference_method, *data)
        scores = f"{seconds:.1f} | {r:.4f} | {reference_seconds:.0f} | {reference_r:.4f}"
        print(f"| {name} | {scores} | {reference_seconds / seconds:.0f} |", flush=True)
