"""The geometric network on the three task datasets: its scores, and what earns them.

python -m benchmarks.states.geometric [scores] [ablations] [replication]
"""

import copy
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks.states import data
from benchmarks.states.accuracy import replace_with_noise
from benchmarks.states.data import Study
from bidsapp.states import attention
from bidsapp.states.geometric import GeometricStates
from bidsapp.states.network import Architecture
from bidsapp.states.runs import compute_window_indices

CLUSTER_COUNTS = {"hcp-wm": 12, "multitask": 5, "pain": 3}
MASKED_FRACTION = 0.1
RNG = np.random.default_rng(0)


def map_attention(model: GeometricStates, study: Study) -> Iterator[np.ndarray]:
    """Yield the ``(states, regions, regions)`` attention of ``model`` in each scan of ``study``."""
    for scan in study:
        yield np.array([*model.attention(scan.broadband, scan.states).values()])


def mask_edges(model: GeometricStates, mask: np.ndarray) -> GeometricStates:
    """Return a copy of ``model`` that sees the edges in ``mask`` at their means over the run."""
    network, axes = model.network_, torch.from_numpy(model.axes_).float()

    def compute_responses(values: np.ndarray, centres: np.ndarray) -> torch.Tensor:
        components, width = torch.from_numpy(values), int(model.window_)
        signals = components @ axes.T
        windows = signals[compute_window_indices(centres, width, len(values))]
        deviations = windows.mT @ windows / width - signals.T @ signals / len(signals)
        filters = torch.tensordot(axes, network.scale_filters(components), 1).transpose(0, 1)
        moments = network.compute_moments(components, centres, width)
        moments[..., :-1, :-1] -= torch.einsum(
            "kic,tij,kjd->tkcd", filters, deviations * torch.from_numpy(mask), filters
        )
        eigenvalues, vectors = torch.linalg.eigh(moments)  # Masking can make them indefinite.
        return network.compute_responses(vectors * eigenvalues.relu()[..., None, :] @ vectors.mT)

    masked_model = copy.copy(model)
    masked_model._compute_responses = compute_responses
    return masked_model


def select_edges(scores: np.ndarray) -> np.ndarray:
    """Return the symmetric mask of the off-diagonal edges with the highest ``scores``."""
    threshold = np.nanquantile(scores[np.triu_indices(len(scores), 1)], 1 - MASKED_FRACTION)
    mask = np.triu(scores > threshold, 1)
    return mask | mask.T


def iterate_masks(model: GeometricStates, training: Study) -> Iterator[tuple[str, np.ndarray]]:
    """Yield named masks: the edges that ``model`` attends to most in ``training``, and controls."""
    for name, network in (("attended", model), ("untrained", model.copy_untrained())):
        maps = np.nanmean(list(map_attention(network, training[:24])), axis=0)
        yield name, select_edges(maps.max(axis=0))
    yield "random", select_edges(RNG.random(maps.shape[1:]))


def score_fold(training: Study, test: Study, n_states: int) -> dict[str, pd.DataFrame]:
    """Score on ``test`` a network of ``n_states`` from ``training``, with its controls."""
    model = data.fit_model(GeometricStates(n_states=n_states), training)
    tables = {
        "geometric": data.score_model(model, test),
        "on white noise": data.score_model(model, replace_with_noise(test)),
        "untrained": data.score_model(model.copy_untrained(), test),
    }
    for name, mask in iterate_masks(model, training):
        tables[f"{name} edges masked"] = data.score_model(mask_edges(model, mask), test)
    model.network_.architecture = Architecture(attention=False)
    tables["without the softmax"] = data.score_model(model, test)
    return tables | dict(list(data.score_baselines(training, test, n_states).groupby("model")))


def score_ablations(training: Study, test: Study, n_states: int) -> dict[str, pd.DataFrame]:
    """Score on ``test`` the ablated networks of ``n_states`` from ``training``."""
    tables = {}
    for part in ("attention", "cnn"):
        model = GeometricStates(n_states=n_states, architecture=Architecture(**{part: False}))
        tables[f"--no-{part}"] = data.score_model(data.fit_model(model, training), test)
    return tables


def compare_halves(study: Study, **options: int) -> pd.Series:
    """Return how well the attention of networks with ``options`` agrees in halves of ``study``."""
    contrasts, networks = [], np.zeros(study[0].broadband.shape[1])
    for half in next(data.split_folds(study, 2)):
        model = data.fit_model(GeometricStates(**options), half)
        contrasts.append(attention.compute_contrasts(map_attention(model, half), networks))
    regions, edges = (
        attention.compare_contrasts(*(contrast[level].mean for contrast in contrasts))
        for level in ("region", "edge")
    )
    scores = {"region r": regions.r.mean(), "edge r": edges.r.mean()}
    return pd.Series(scores | {"matched": regions.matched.sum(), "states": len(regions)})


def run_section(section: str, study: Study, n_states: int) -> pd.DataFrame:
    """Return the table of ``section`` for ``study``, with ``n_states`` clusters."""
    if section == "replication":
        halves = {"trained": compare_halves(study), "untrained": compare_halves(study, n_steps=0)}
        return pd.DataFrame(halves | {"white noise": compare_halves(replace_with_noise(study))}).T
    score = {"scores": score_fold, "ablations": score_ablations}[section]
    rows = pd.concat(pd.concat(score(*fold, n_states)) for fold in data.split_folds(study))
    return rows.groupby(level=0, sort=False)[["purity", "accuracy", "ari"]].mean()


if __name__ == "__main__":
    threadpool_limits(1)
    studies = {name: data.load_real_study(name) for name in CLUSTER_COUNTS}
    for section in sys.argv[1:] or ("scores", "ablations", "replication"):
        for name, n_states in CLUSTER_COUNTS.items():
            table = run_section(section, studies[name], n_states)
            print(f"{name}\n{table.round(3).to_string()}\n", flush=True)
