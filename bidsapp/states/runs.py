"""Standardised runs, and the statistics, window indices and folds that all state models share."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import linalg

from bidsapp.core.arrays import RunningMean, find_observed_masks, normalise_columns
from bidsapp.errors import DataError

DEFAULT_WINDOW = 20
"""In volumes, where no blocks determine it."""

_RUN_COVARIANCE_WEIGHT = 0.4
"""The run's weight in the covariance that filters it. More would cancel the signal as well."""


class StandardisedRun:
    """The uncensored volumes of a ``(volumes, regions)`` ``run``, each region at unit variance.

    ``sample_mask`` is false for censored volumes, which are rows of NaN. ``region_mask`` is false
    for uncovered or constant regions, which are zeros in ``values``. Raises ``DataError`` if fewer
    than two regions remain.
    """

    def __init__(self, run: np.ndarray) -> None:
        run = np.asarray(run, float)
        self.sample_mask, self.region_mask = find_observed_masks(run)
        if self.region_mask.sum() < 2:
            raise DataError(
                f"run has finite, non-constant data in {self.region_mask.sum()} regions; expected "
                "at least 2. Check the atlas and the brain mask."
            )
        values = np.where(self.region_mask, run[self.sample_mask], 0)
        self.values = normalise_columns(values) * len(self) ** 0.5

    def __len__(self) -> int:
        return int(self.sample_mask.sum())

    @property
    def correlation(self) -> np.ndarray:
        """The ``(regions, regions)`` Pearson correlation."""
        return self.values.T @ self.values / len(self)

    def blend_covariance(self, group_correlation: np.ndarray) -> np.ndarray:
        """Return a weighted mean of ``correlation`` and ``group_correlation``, plus a ridge.

        The result has the rows and columns of the covered regions only.
        """
        weight = _RUN_COVARIANCE_WEIGHT
        blend = weight * self.correlation + (1 - weight) * group_correlation
        return (blend + 0.01 * np.eye(len(blend)))[np.ix_(self.region_mask, self.region_mask)]

    def restore_censored_rows(self, rows: np.ndarray, fill_value: float = np.nan) -> np.ndarray:
        """Expand ``rows`` of uncensored volumes to all volumes, with ``fill_value`` in between."""
        all_rows = np.full((len(self.sample_mask), *rows.shape[1:]), fill_value, float)
        all_rows[self.sample_mask] = rows
        return all_rows


def compute_mean_correlation(runs: Iterable[StandardisedRun]) -> np.ndarray:
    """Return the mean ``(regions, regions)`` correlation of ``runs``: the group's connectivity."""
    mean = RunningMean()
    for run in runs:
        mean.add(run.correlation)
    return mean.get_mean()


def whiten_columns(values: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return ``values`` times the inverse square root of ``covariance``.

    The root is symmetric, so each column still corresponds to its region.
    """
    variances, axes = linalg.eigh(covariance, driver="evd")
    return values @ ((axes / np.sqrt(variances.clip(1e-6 * variances[-1]))) @ axes.T)


def check_window(width: int, n_volumes: int) -> None:
    """Raise ``DataError`` unless the window's ``width`` is less than the run's ``n_volumes``."""
    if n_volumes <= width:
        raise DataError(
            f"The window of {width} volumes is not shorter than the run's {n_volumes} usable "
            "volumes. Lower --window, or leave the run out."
        )


def compute_window_indices(centres: np.ndarray, width: int, n_volumes: int) -> np.ndarray:
    """Return a row of ``width`` volume indices for the window around each of ``centres``.

    Windows are shifted inwards where they would extend beyond the run's ``n_volumes``.
    """
    check_window(width, n_volumes)
    return (centres - width // 2).clip(0, n_volumes - width)[:, None] + np.arange(width)


def assign_subject_folds(
    subjects: Sequence[str], n_folds: int, rng: np.random.Generator, max_runs: int | None = None
) -> list[list[int]]:
    """Assign subjects round-robin to at most ``n_folds`` folds, and return each one's run indices.

    ``subjects`` has one entry for each run, and ``rng`` shuffles the distinct ones. Once every fold
    has a subject, stop at ``max_runs`` runs. ``GroupKFold`` gives other folds and has no limit.
    """
    run_subjects = np.asarray(subjects)
    folds: list[list[int]] = [[] for _ in range(n_folds)]
    for index, subject in enumerate(rng.permutation(np.unique(run_subjects))):
        if index < n_folds or max_runs is None or sum(map(len, folds)) < max_runs:
            folds[index % n_folds] += np.flatnonzero(run_subjects == subject).tolist()
    return [fold for fold in folds if fold]
