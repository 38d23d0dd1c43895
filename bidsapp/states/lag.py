"""Selection of the haemodynamic lag at which the states replicate best between subjects."""

from collections.abc import Mapping, Sequence

import numpy as np

from bidsapp.core.arrays import divide_or_zero
from bidsapp.states import embedding
from bidsapp.states.gaussians import compute_outer_products
from bidsapp.states.labels import is_labelled
from bidsapp.states.runs import StandardisedRun, compute_mean_correlation

CANDIDATE_LAGS_S = tuple(map(float, range(11)))

_MIN_SUBJECTS = 3
_CONNECTIVITY_RANK = 20


def select_lag(
    runs: Sequence[StandardisedRun],
    states: Mapping[float, Sequence[np.ndarray]],
    subjects: Sequence[str],
    default: float,
) -> float:
    """Return the lag that fits ``runs`` best. ``states`` has their labels at each candidate lag.

    A subject's score is the inner product of their states' activation and connectivity with those
    of the other ``subjects``. The result is ``default``, one of the keys, unless another lag beats
    it by two standard errors, or if there are under three subjects.
    """
    if len(set(subjects)) < _MIN_SUBJECTS:
        return default
    axes = embedding.compute_leading_axes(compute_mean_correlation(runs), embedding.RANK)
    features = [_compute_features(run, axes) for run in runs]
    scores = {}
    for lag, run_states in states.items():
        labels = [values[run.sample_mask] for run, values in zip(runs, run_states, strict=True)]
        scores[lag] = _score_subjects(features, labels, subjects)
    best = max(scores, key=lambda lag: scores[lag].mean())
    gains = scores[best] - scores[default]
    standard_error = 2 * gains.std(ddof=1) / np.sqrt(len(gains))  # A subject is in both factors.
    return best if gains.mean() > 2 * standard_error else default


def _compute_features(run: StandardisedRun, axes: np.ndarray) -> np.ndarray:
    components = embedding.compute_whitened_components(run, axes)
    products = compute_outer_products(components[:, :_CONNECTIVITY_RANK]).T
    return np.hstack([components, products - products.mean(axis=0)]).astype(np.float32)


def _score_subjects(
    features: Sequence[np.ndarray], labels: Sequence[np.ndarray], subjects: Sequence[str]
) -> np.ndarray:
    conditions = np.unique(np.concatenate(labels))
    conditions, indices = conditions[is_labelled(conditions)], np.unique_inverse(subjects)[1]
    sums = np.zeros((indices.max() + 1, len(conditions), features[0].shape[1]))
    counts = np.zeros((*sums.shape[:2], 1))
    for index, run_features, run_labels in zip(indices, features, labels, strict=True):
        masks = conditions[:, None] == run_labels
        sums[index] += masks @ run_features
        counts[index] += masks.sum(axis=1, keepdims=True)
    other_means = divide_or_zero(sums.sum(axis=0) - sums, counts.sum(axis=0) - counts)
    return divide_or_zero((sums * other_means).sum(axis=(1, 2)), counts.sum(axis=(1, 2)))
