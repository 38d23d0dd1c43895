"""Laterality indices of task maps, and whether their prediction is valid."""

import numpy as np

from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.space import Space

MIN_VALIDITY = 0.3
"""Dominance counts as predicted if the lower 95% confidence limit of held-out r exceeds this."""


def compute_hemisphere_differences(maps: np.ndarray, space: Space) -> np.ndarray:
    """Return the left minus the right mean of the ``(maps, locations)`` ``maps`` in ``space``.

    NaN values are skipped. The result is NaN for a map that lacks a hemisphere.
    """
    left, right = _compute_hemisphere_means(maps, space)
    return left - right


def compute_laterality_index(values: np.ndarray, group_mean: np.ndarray, space: Space) -> float:
    """Return (L - R) / (|L| + |R|) of the ``(locations,)`` ``values`` in ``space``, or NaN.

    L and R are the hemispheres' means. |L| and |R| are the mean magnitudes of ``group_mean``, so
    that the index is linear in the map, and its validity is known for any contrast.
    """
    magnitude = _compute_hemisphere_means(np.abs(group_mean)[None], space).sum()
    return float(divide_or_zero(compute_hemisphere_differences(values[None], space)[0], magnitude))


def is_dominance_predicted(correlation: float, subject_count: int) -> bool:
    """Return whether the held-out ``correlation`` in ``subject_count`` subjects shows validity."""
    if subject_count < 4 or not np.isfinite(correlation):
        return False
    fisher_z = np.arctanh(np.clip(correlation, -0.999, 0.999))
    return bool(np.tanh(fisher_z - 1.96 / np.sqrt(subject_count - 3)) > MIN_VALIDITY)


def _compute_hemisphere_means(maps: np.ndarray, space: Space) -> np.ndarray:
    if (hemispheres := space.hemispheres) is None:
        return np.full((2, len(maps)), np.nan)
    halves = (np.ma.masked_invalid(maps[:, hemispheres == side].astype(float)) for side in "LR")
    return np.array([half.mean(axis=1).filled(np.nan) for half in halves])
