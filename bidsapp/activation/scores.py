"""Similarity of predicted and observed maps, and subject identification from them."""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
import pandas as pd

from bidsapp.activation.thresholds import compute_upper_gamma_medians
from bidsapp.core.arrays import compute_correlation, normalise_columns

TOP_FRACTIONS = np.arange(5, 51, 5) / 100
"""Dice AUC compares the highest 5%, 10%, ... 50% of each map."""

_MIN_LOCATIONS = 3


def score_maps(observed: np.ndarray, predictions: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Score each model's ``predictions`` of one contrast against the ``observed`` maps.

    Every array is ``(subjects, locations)``. Returns a row per model and subject. Correlation and
    Dice use the locations at which both of the subject's maps are finite.
    """

    def iterate_pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for predicted in predictions.values():
            yield from map(_select_finite, observed, predicted, strict=True)

    thresholds = compute_upper_gamma_medians(chain.from_iterable(iterate_pairs())).reshape(-1, 2)
    rows = map(_compute_overlap, iterate_pairs(), thresholds, strict=True)
    overlaps = pd.DataFrame(rows, columns=["dice", "dice_auc"])
    tables = [_compute_similarities(name, observed, maps) for name, maps in predictions.items()]
    return pd.concat(tables, ignore_index=True).join(overlaps)


def _compute_similarities(model: str, observed: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    matrix = compute_correlation_matrix(observed, predicted)
    off_diagonal_means = (matrix.sum(axis=1) - matrix.diagonal()) / (len(observed) - 1 or np.nan)
    return pd.DataFrame(
        {
            "model": model,
            "correlation": compute_paired_correlations(observed, predicted),
            "identification": compute_identification(matrix),
            "identification_reverse": compute_identification(matrix.T),
            "n_subjects": len(observed),
            "diagonality": matrix.diagonal() - off_diagonal_means,
        }
    )


def compute_paired_correlations(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return Pearson r between corresponding rows of ``observed`` and ``predicted``.

    Both are ``(maps, locations)``. Each r uses the locations at which both rows are finite.
    """
    pairs = (_select_finite(*pair) for pair in zip(observed, predicted, strict=True))
    return np.array([_correlate_rows(first[None], second[None]).item() for first, second in pairs])


def compute_correlation_matrix(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return Pearson r of each ``observed`` map (rows) with each ``predicted`` map (columns).

    Both are ``(subjects, locations)``. Only locations that are finite in all maps count, so that
    coverage cannot identify a subject.
    """
    mask = (np.isfinite(observed) & np.isfinite(predicted)).all(axis=0)
    return _correlate_rows(observed.compress(mask, axis=1), predicted.compress(mask, axis=1))


def normalise_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return the square ``matrix`` z-scored by column and then by row.

    This removes the advantage of maps that correlate highly with those of all subjects.
    """
    scores = normalise_columns(normalise_columns(matrix).T).T * len(matrix) ** 0.5
    return np.where(np.isnan(matrix) | (len(matrix) < 2), np.nan, scores)


def compute_identification(similarity: np.ndarray) -> np.ndarray:
    """Return 1 for each row of the square ``similarity`` whose maximum is on the diagonal, else 0.

    A tie among n columns scores 1 / n, so identical predictions, such as the group mean, score
    chance. The result is NaN for a single subject, or if ``similarity`` contains NaN.
    """
    if len(similarity) < 2 or np.isnan(similarity).any():
        return np.full(len(similarity), np.nan)
    is_maximum = similarity >= similarity.max(axis=1, keepdims=True) - 1e-10
    return is_maximum.diagonal() / is_maximum.sum(axis=1)


def compute_interval_coverage(
    observed: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Return the fraction of each row of ``observed`` between ``lower`` and ``upper``, or NaN.

    All are ``(subjects, locations)``. Only locations that are finite in all three count.
    """
    counts = np.isfinite(observed + lower + upper).sum(axis=1)
    inside_counts = ((lower <= observed) & (observed <= upper)).sum(axis=1)
    return inside_counts / np.where(counts, counts, np.nan)


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Dice coefficient of the masks ``first`` and ``second``; NaN if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * np.count_nonzero(first & second) / total if total else np.nan


def _compute_overlap(
    maps: tuple[np.ndarray, np.ndarray], thresholds: np.ndarray
) -> tuple[float, float]:
    """Return Dice at the two maps' ``thresholds``, and mean Dice over the ``TOP_FRACTIONS``."""
    if (n_locations := len(maps[0])) < _MIN_LOCATIONS:
        return np.nan, np.nan
    active_masks = map(np.greater, maps, thresholds, strict=True)
    indices = ((1 - TOP_FRACTIONS) * n_locations).round().astype(int).clip(max=n_locations - 1)
    top_masks = [values >= np.sort(values)[indices, None] for values in maps]
    curve = list(map(compute_dice, *top_masks, strict=True))
    return compute_dice(*active_masks), float(
        np.trapezoid(curve, TOP_FRACTIONS) / np.ptp(TOP_FRACTIONS)
    )


def _select_finite(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_finite = np.isfinite(first) & np.isfinite(second)
    return first[is_finite], second[is_finite]


def _correlate_rows(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if observed.shape[1] < _MIN_LOCATIONS:
        return np.full((len(observed), len(predicted)), np.nan)
    return compute_correlation(observed.T.astype(float), predicted.T.astype(float))
