"""Rigid and affine registration between images of any contrast.

It maximises the multiple correlation of the moving image with features of the fixed one, such as
tissue maps. The update is that of Evangelidis and Psarakis (2008), with a line search.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidsapp.preprocess import transforms
from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.volume import Volume

_MIN_POINTS = 50
_MAX_STEP_MM = 15.0
_STRAIN_PRECISION = 0.5
"""The weight of the prior on the strain. It matters where a slab leaves an axis undetermined."""


class Alignment(NamedTuple):
    """A ``(4, 4)`` ``transform`` from the fixed space to the moving image, and its ``merit``."""

    transform: np.ndarray
    merit: float


class _Fit(NamedTuple):
    values: np.ndarray
    predicted: np.ndarray
    unexplained: float
    """The weighted fraction of the variance of ``values`` that ``predicted`` leaves."""


@dataclass(frozen=True, eq=False)
class LinearProblem:
    """A ``moving`` image, and ``(n, k)`` ``features`` at ``(n, 3)`` fixed ``points`` in mm."""

    moving: Volume
    points: np.ndarray
    features: np.ndarray
    tolerance: float
    """The step in mm below which a fit has converged."""
    expected_scale: float = 1.0

    def refine_transform(self, transform: np.ndarray, count: int, iterations: int) -> Alignment:
        """Improve ``transform`` in at most ``iterations`` steps of ``count`` parameters, 6 or 12.

        The merit grows with the correlation, and with the overlap of the two images.
        """
        merit, centre = 0.0, self.points.mean(axis=0)
        for _ in range(iterations):
            is_inside = self.moving.contains_points(self.points, transform, margin=0)
            if is_inside.sum() < _MIN_POINTS:
                return Alignment(transform, 0.0)
            points = self.points[is_inside]
            design = np.column_stack([np.ones(len(points)), self.features[is_inside]])
            update = _Update(self, points, design, centre, transform)
            step, unexplained = update.search_line(update.compute_step(count))
            transform = transform @ transforms.build_transform(step, centre)
            merit = -np.log(max(unexplained, 1e-6)) * np.sqrt(is_inside.mean())
            if transforms.measure_step(step) < self.tolerance:
                break
        return Alignment(transform, merit)

    def search_starts(self, starts: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        """Refine ``starts`` rigidly, and return the ``count`` best distinct results, best first."""
        for iterations, survivor_count in (3, len(starts) // 4), (12, count):
            results = [self.refine_transform(start, 6, iterations) for start in starts]
            starts = self._select_distinct(results, max(count, survivor_count))
        return list(starts)

    def _select_distinct(self, results: list[Alignment], count: int) -> list[np.ndarray]:
        selected: list[np.ndarray] = []
        probes = np.c_[self.points, np.ones(len(self.points))][:: 1 + len(self.points) // 50].T
        for transform, _ in sorted(results, key=lambda result: -result.merit):
            distances = (np.linalg.norm((transform - s) @ probes, axis=0).mean() for s in selected)
            if len(selected) < count and min(distances, default=np.inf) > 10 * self.tolerance:
                selected.append(transform)
        return selected


class _Update:
    """One iteration, in which the points and their robust weights are constant."""

    def __init__(
        self,
        problem: LinearProblem,
        points: np.ndarray,
        design: np.ndarray,
        centre: np.ndarray,
        transform: np.ndarray,
    ) -> None:
        self._problem, self._points, self._design = problem, points, design
        self._centre, self._transform = centre, transform
        values = self._sample(transform)
        residuals = values - design @ _solve_normal_equations(design.T @ design, design.T @ values)
        scale = 4 * np.median(np.abs(residuals)) + 0.3 * values.std() + 1e-30
        self._weights = 1 / (1 + (residuals / scale) ** 2)  # Cauchy's, against signal dropout.
        self._weights /= self._weights.sum()
        weighted = design.T * self._weights
        self._projector = _solve_normal_equations(weighted @ design, weighted)
        self._fit = self._fit_features(values)

    def compute_step(self, count: int) -> np.ndarray:
        values, predicted, _ = self._fit
        shifts = (transforms.build_transform(row, self._centre) for row in 0.1 * np.eye(3, 6))
        gradients = [(self._sample(self._transform @ shift) - values) / 0.1 for shift in shifts]
        offsets = self._points - self._centre
        jacobian = transforms.compute_jacobian(np.column_stack(gradients), offsets, count)
        design = np.column_stack([values, jacobian])
        design -= self._weights @ design
        weighted = design.T * self._weights
        gram, moments = weighted @ design, weighted @ predicted
        if count == transforms.AFFINE_PARAMETERS:
            prior = np.column_stack([self._get_strain(self._transform), np.eye(6, count, 6)])
            gram += _STRAIN_PRECISION * gram[0, 0] * prior.T @ prior
        solution = _solve_normal_equations(gram, moments)
        step = solution[1:] / max(solution[0], 0.05)
        return step * _MAX_STEP_MM / max(transforms.measure_step(step), _MAX_STEP_MM)

    def search_line(self, step: np.ndarray) -> tuple[np.ndarray, float]:
        """Steps are too short where the correlation is low, so they are doubled while they gain."""
        best_step, best_cost = 0 * step, self._compute_cost(0 * step, self._fit)
        for factor in (1, 2, 4, 8):
            if factor > 1 and transforms.measure_step(factor * step) > _MAX_STEP_MM:
                break
            if (cost := self._compute_cost(factor * step)) >= best_cost:
                break
            best_step, best_cost = factor * step, cost
        if not best_step.any() and (cost := self._compute_cost(step / 3)) < best_cost:
            return step / 3, cost
        return best_step, best_cost

    def _compute_cost(self, step: np.ndarray, fit: _Fit | None = None) -> float:
        transform = self._transform @ transforms.build_transform(step, self._centre)
        cost = (fit or self._fit_features(self._sample(transform))).unexplained
        if len(step) == transforms.AFFINE_PARAMETERS:
            cost += (1 - cost) * _STRAIN_PRECISION * (self._get_strain(transform) ** 2).sum()
        return cost

    def _get_strain(self, transform: np.ndarray) -> np.ndarray:
        return transforms.compute_strain(transform / self._problem.expected_scale)

    def _sample(self, transform: np.ndarray) -> np.ndarray:
        return evaluate_spline(self._problem.moving, self._points, transform).astype(float)

    def _fit_features(self, values: np.ndarray) -> _Fit:
        predicted = self._design @ (self._projector @ values)
        variance = self._weights @ (values - self._weights @ values) ** 2
        unexplained = (
            self._weights @ (values - predicted) ** 2 / variance if variance > 1e-12 else 1
        )
        return _Fit(values, predicted, float(unexplained))


def _solve_normal_equations(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """A small ridge keeps collinear and empty columns harmless."""
    return np.linalg.solve(gram + np.diag(1e-6 * gram.diagonal() + 1e-20), moments)
