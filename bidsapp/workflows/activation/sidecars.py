"""The sidecar entries that say how far a predicted map can be trusted."""

from typing import Any

import numpy as np

from bidsapp.activation import laterality
from bidsapp.activation.estimator import MapModel
from bidsapp.core.space import Space


def describe_accuracy(
    estimator: MapModel, weights: np.ndarray, reliability: float | None
) -> dict[str, Any]:
    """Return the held-out correlations of ``estimator`` for the contrast with ``weights``.

    ``reliability`` is the fraction of its gain over the group mean to expect in this scan, or None
    if that is unknown.
    """
    if not estimator.has_scores:
        return {}
    model, group_mean = estimator.held_out_.compute_correlations(weights)
    if np.isnan(model + group_mean):
        return {}
    values = {"OutOfFoldCorrelation": model}
    if reliability is not None:
        values["ExpectedCorrelation"] = min(model, group_mean + reliability * (model - group_mean))
    return {"HeldOutSubjects": int(estimator.held_out_.n_subjects_)} | {
        key: {"Model": _round_value(value), "GroupMean": _round_value(group_mean)}
        for key, value in values.items()
    }


def describe_laterality(
    estimator: MapModel, weights: np.ndarray, maps: np.ndarray, space: Space
) -> dict[str, Any]:
    """Return the laterality of the contrast with ``weights``, and its validity in ``estimator``.

    ``maps`` are the prediction and the group mean, ``(2, locations)`` in ``space``.
    """
    index, mean_index = (laterality.compute_laterality_index(m, maps[1], space) for m in maps)
    if np.isnan(index):
        return {}
    validity = np.nan, 0
    if estimator.has_scores:
        validity = estimator.held_out_.compute_laterality_validity(weights)
    entries = {"Index": index, "GroupMeanIndex": mean_index, "HeldOutCorrelation": validity[0]}
    verdict = {"IsDominancePredicted": laterality.is_dominance_predicted(*validity)}
    return {"Laterality": {key: _round_value(value) for key, value in entries.items()} | verdict}


def _round_value(value: float) -> float | None:
    return round(float(value), 4) if np.isfinite(value) else None
