"""Permutation tests of regression coefficients, with families as blocks and robust errors."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd
import scipy  # Imports scipy.stats, which is slow, on first use.

from bidsapp.core.arrays import compute_sums_of_squares, divide_or_zero
from bidsapp.core.grouping import group_by_key

_BATCH_VALUES = 2**18  # The permuted design matrices of one batch stay in the CPU cache.
_TIE_TOLERANCE = 1e-8

type _Resamples = tuple[np.ndarray, np.ndarray]
"""``(resamples, subjects)`` row indices, and the signs of those rows."""


class Regression:
    """The least-squares fit of ``(subjects, measures)`` ``values`` on ``(subjects, p)`` ``design``.

    ``design`` has full column rank, and its last coefficient is tested. A subject whose rows are
    zero in both arrays has no influence. A measure that the other columns explain fully has no
    variance to test, and ``is_testable`` is false for it.
    """

    def __init__(self, design: np.ndarray, values: np.ndarray) -> None:
        self.design_shape = design.shape
        self._basis, triangle = np.linalg.qr(design)
        self._weights, nuisance = self._basis[:, -1] / triangle[-1, -1], self._basis[:, :-1]
        self.estimates = self._weights @ values
        residuals = values - nuisance @ (nuisance.T @ values)
        self._norms = np.sqrt(compute_sums_of_squares(residuals))
        self.is_testable = self._norms > 1e-9 * np.sqrt(compute_sums_of_squares(values))
        self._null_residuals = divide_or_zero(residuals, self._norms * self.is_testable)

    def compute_statistics(self, indices: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Return the ``(resamples, measures)`` absolute t values, with HC2 standard errors.

        Each resample pairs the null model's residuals, times ``signs``, with the design rows in
        ``indices`` (Freedman and Lane 1983). Both broadcast to ``(resamples, subjects)``. The sum
        of the weighted squared residuals is expanded, so that it needs only matrix products.
        """
        residuals, weights = self._null_residuals, self._variance_weights[indices]
        basis = np.ascontiguousarray(self._basis.T).take(indices, axis=1) * signs
        projections, weighted_projections = basis @ residuals, (basis * weights) @ residuals
        gram = self._basis.T @ (self._variance_weights[:, None] * self._basis)
        corrections = np.tensordot(gram, projections, 1) - 2 * weighted_projections
        variances = weights @ np.square(residuals) + (projections * corrections).sum(axis=0)
        return np.abs(projections[-1]) / np.sqrt(variances.clip(1e-12))

    def compute_margins(self, families: Sequence[Sequence[int]]) -> np.ndarray:
        """Return the half-width of each estimate's 95% interval, clustered by ``families`` of rows.

        It uses the CR2 standard error and the degrees of freedom of Bell and McCaffrey (2002).
        """
        residuals = self._null_residuals - self._basis @ (self._basis.T @ self._null_residuals)
        scores, norms, loadings = [], [], []
        for rows in map(list, families):
            basis = self._basis[rows]
            eigenvalues, axes = np.linalg.eigh(np.eye(len(rows)) - basis @ basis.T)
            weights = axes @ (axes.T @ self._weights[rows] / np.sqrt(eigenvalues.clip(1e-9)))
            scores.append(weights @ residuals[rows])
            norms.append(weights @ weights)
            loadings.append(weights @ basis)
        matrix = np.array(loadings)
        explained = compute_sums_of_squares(matrix.T)
        diagonal = np.array(norms) - explained
        off_diagonal = np.square(matrix.T @ matrix).sum() - explained @ explained
        degrees_of_freedom = diagonal.sum() ** 2 / (diagonal @ diagonal + off_diagonal)
        errors = self._norms * np.sqrt(compute_sums_of_squares(np.array(scores)))
        return scipy.stats.t.ppf(0.975, degrees_of_freedom) * errors

    @cached_property
    def _variance_weights(self) -> np.ndarray:
        leverages = compute_sums_of_squares(self._basis.T)
        return np.square(self._basis[:, -1]) / (1 - leverages).clip(1e-9)


def run_permutation_tests(
    regressions: Sequence[Regression],
    families: Sequence[str],
    is_paired: bool,
    n_permutations: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Test the ``regressions``, two-sided, and return a row for each of their measures in turn.

    ``families`` has the family of each row. ``rng`` draws ``n_permutations`` sign flips of whole
    families and, unless ``is_paired`` marks the rows as differences within subjects, as many
    permutations. Those exchange families of equal size, and the members within each. Permutations
    need equal error distributions and sign flips symmetric ones, so the larger p-value counts.
    ``p_corrected`` comes from the maximum statistic over all rows of the result.
    """
    blocks = list(group_by_key(range(len(families)), families.__getitem__).values())
    schemes = [_draw_sign_flips] if is_paired else [_draw_sign_flips, _draw_permutations]
    blocks_by_size = list(map(np.array, group_by_key(blocks, len).values()))
    draws = (partial(scheme, blocks_by_size, len(families), rng) for scheme in schemes)
    p_values = [_compute_p_values(regressions, draw, n_permutations) for draw in draws]
    estimates = np.concatenate([regression.estimates for regression in regressions])
    margins = np.concatenate([regression.compute_margins(blocks) for regression in regressions])
    table = pd.DataFrame({"ci_low": estimates - margins, "ci_high": estimates + margins})
    table["p"], table["p_corrected"] = np.max(p_values, axis=0)
    table[~np.concatenate([regression.is_testable for regression in regressions])] = np.nan
    return pd.DataFrame({"estimate": estimates}).join(table)


def _compute_p_values(
    regressions: Sequence[Regression], draw: Callable[[int], _Resamples], count: int
) -> np.ndarray:
    """Return the uncorrected and the corrected p-values, from ``count`` resamples of ``draw``."""

    def compute_statistics(resamples: _Resamples) -> np.ndarray:
        return np.hstack([regression.compute_statistics(*resamples) for regression in regressions])

    subject_count, column_count = regressions[0].design_shape
    identity = np.arange(subject_count)[None], np.ones((1, 1))
    thresholds = compute_statistics(identity)[0] * (1 - _TIE_TOLERANCE)
    batch_size = max(1, _BATCH_VALUES // (column_count * max(len(thresholds), subject_count)))
    exceedances = np.ones((2, len(thresholds)))
    for start in range(0, count, batch_size):
        statistics = compute_statistics(draw(min(batch_size, count - start)))
        exceedances[0] += (statistics >= thresholds).sum(axis=0)
        exceedances[1] += (statistics.max(axis=1, keepdims=True) >= thresholds).sum(axis=0)
    return exceedances / (1 + count)


def _draw_sign_flips(
    blocks_by_size: list[np.ndarray], subject_count: int, rng: np.random.Generator, count: int
) -> _Resamples:
    signs = np.empty((count, subject_count))
    for rows in blocks_by_size:
        signs[:, rows] = rng.choice([-1.0, 1.0], (count, len(rows), 1))
    return np.arange(subject_count)[None], signs


def _draw_permutations(
    blocks_by_size: list[np.ndarray], subject_count: int, rng: np.random.Generator, count: int
) -> _Resamples:
    indices = np.empty((count, subject_count), int)
    for rows in blocks_by_size:
        exchanged = rows[rng.permuted(np.tile(np.arange(len(rows)), (count, 1)), axis=1)]
        indices[:, rows] = exchanged if rows.shape[1] == 1 else rng.permuted(exchanged, axis=2)
    return indices, np.ones((1, 1))
