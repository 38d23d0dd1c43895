"""Agreement between predicted and true states, and paired tests between methods."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsapp.core.statistics import compute_paired_t_tests
from bidsapp.states.labels import UNLABELLED

SCORES = ("accuracy", "purity", "ari", "boundary_f1")
BOUNDARY_TOLERANCE_S = 4.0


def score_run(
    true_states: np.ndarray, clusters: np.ndarray, predicted: np.ndarray, repetition_time: float
) -> dict[str, float]:
    """Return the ``SCORES`` and ``n_volumes`` of one run, over its labelled ``true_states``.

    ``clusters`` has each volume's cluster or state, and ``predicted`` the condition of that.
    ``repetition_time`` is in seconds.
    """
    from sklearn import metrics  # Slow to import.

    is_scored = true_states != UNLABELLED
    accuracy = float((predicted == true_states)[is_scored].mean())
    true_states, clusters = true_states[is_scored], clusters[is_scored]
    counts = metrics.cluster.contingency_matrix(true_states, clusters)
    times = repetition_time * np.flatnonzero(is_scored)
    tolerance = max(BOUNDARY_TOLERANCE_S, repetition_time)
    return {
        "accuracy": accuracy,
        "purity": float(counts.max(axis=0).sum() / counts.sum()),
        "ari": float(metrics.adjusted_rand_score(true_states, clusters)),
        "boundary_f1": compute_boundary_f1(true_states, clusters, times, tolerance),
        "n_volumes": int(counts.sum()),
    }


def compute_boundary_f1(
    true_states: np.ndarray, clusters: np.ndarray, times: np.ndarray, tolerance_seconds: float
) -> float:
    """Return the F1 score of the changes in ``clusters`` against those in ``true_states``.

    Changes match one to one, if their ``times`` differ by at most ``tolerance_seconds``. A change
    among unscored volumes may lie anywhere in them. The result is NaN if neither has a change.
    """
    true_changes, predicted_changes = (
        np.flatnonzero(labels[1:] != labels[:-1]) for labels in (true_states, clusters)
    )
    unmatched, n_matched = list(predicted_changes[::-1]), 0
    tolerance_seconds += 1e-6
    for change in true_changes:
        while unmatched and times[change] - times[unmatched[-1]] > tolerance_seconds:
            unmatched.pop()
        if unmatched and times[unmatched[-1] + 1] - times[change + 1] <= tolerance_seconds:
            unmatched.pop()
            n_matched += 1
    n_changes = len(true_changes) + len(predicted_changes)
    return 2 * n_matched / n_changes if n_changes else np.nan


def compute_paired_tests(scores: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Return two-sided t-tests over subjects of each of ``models`` against every later method.

    ``scores`` has a row for each ``model``, ``subject`` and run. A subject's runs are averaged.
    """
    methods, tables = list(dict.fromkeys([*models, *scores["model"]])), []
    for score in SCORES:
        means = scores.groupby(["subject", "model"])[score].mean().unstack()
        tables.append(compute_paired_t_tests(means[methods], models))
        tables[-1].insert(0, "score", score)
    return pd.concat(tables, ignore_index=True)
