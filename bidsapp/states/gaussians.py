"""Gaussian class models, from sufficient statistics that are accumulated one run at a time."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy import linalg

from bidsapp.core.arrays import divide_or_zero

type LabelledPoints = Iterable[tuple[np.ndarray, np.ndarray]]
"""For each run, ``(points, features)`` and the class of each point; negative where unknown."""


class ClassMoments:
    """The ``counts``, ``means`` and ``scatter`` of ``n_classes`` classes in ``runs``.

    ``scatter`` is ``(classes, features, features)``, or has one matrix for all if ``pooled``.
    """

    def __init__(self, runs: LabelledPoints, n_classes: int, pooled: bool) -> None:
        self.counts, sums, squares = np.zeros(n_classes), np.zeros(1), np.zeros(1)
        for points, classes in runs:
            class_masks = np.arange(n_classes)[:, None] == classes
            groups = [points[mask] for mask in ([classes >= 0] if pooled else class_masks)]
            self.counts += class_masks.sum(axis=1)
            sums = sums + class_masks.astype(points.dtype) @ points
            squares = squares + np.array([group.T @ group for group in groups])
        self.means = divide_or_zero(sums, self.counts[:, None])
        explained = sums.T @ self.means if pooled else sums[:, :, None] * self.means[:, None]
        self.scatter = squares - explained

    @property
    def pooled_covariance(self) -> np.ndarray:
        """The ``(features, features)`` within-class covariance."""
        return self.scatter.sum(axis=0) / self.counts.sum()


def fit_discriminant(means: np.ndarray, covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the ``(features + 1, classes)`` linear log-likelihood weights, the intercept last.

    The classes have ``means`` and share ``covariance``. ``shrinkage``, from 0 to 1, is the weight
    of a scaled identity matrix in that covariance.
    """
    target = max(covariance.diagonal().mean(), 1e-12) * np.eye(len(covariance))
    factor = linalg.cho_factor((1 - shrinkage) * covariance + shrinkage * target)
    weights = linalg.cho_solve(factor, means.T)
    return np.vstack([weights, -0.5 * np.einsum("cf,fc->c", means, weights)])


def compute_log_densities(
    points: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """Return the ``(points, classes)`` log-densities of Gaussians of ``means`` and ``covariances``.

    A row of NaN in ``points`` gets zeros.
    """
    return (compute_density_weights(means, covariances) @ compute_outer_products(points)).T


def compute_outer_products(points: np.ndarray) -> np.ndarray:
    """Return the upper triangle of ``[x; 1][x; 1]'`` for each row x of ``points``, as a column.

    A row of NaN gets zeros. Log-densities and moments are both linear in these products, so each
    takes one matrix multiplication.
    """
    extended = np.vstack([points.T, np.ones(len(points))])
    extended[:, np.isnan(points[:, 0])] = 0
    return np.vstack([row * extended[index:] for index, row in enumerate(extended)])


def compute_density_weights(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the ``(classes, products)`` weights that map outer products to log-densities.

    ``means`` is ``(classes, features)``, and ``covariances`` ``(classes, features, features)``.
    """
    roots, size = np.linalg.inv(np.linalg.cholesky(covariances)), means.shape[1]
    whitening = np.concatenate([roots, -roots @ means[..., None]], axis=2)
    quadratic = -whitening.mT @ whitening / 2
    quadratic[:, -1, -1] += np.log(roots.diagonal(0, 1, 2)).sum(1) - size * np.log(2 * np.pi) / 2
    return ((2 - np.eye(size + 1)) * quadratic)[:, *_get_upper_indices(size + 1)]


def unpack_moments(sums: np.ndarray) -> np.ndarray:
    """Return the ``(classes, products)`` ``sums`` of outer products as symmetric matrices."""
    rows, columns = _get_upper_indices(size := int((2 * sums.shape[1]) ** 0.5))
    moments = np.empty((len(sums), size, size))
    moments[:, rows, columns] = moments[:, columns, rows] = sums
    return moments


_get_upper_indices = cache(np.triu_indices)
