"""Embeddings of a run in a few group components: by volume, and by window on the SPD manifold."""

import numpy as np
from scipy import interpolate, linalg

from bidsapp.states.runs import StandardisedRun, compute_window_indices, whiten_columns

RANK = 60
"""The number of components in a window. With 20 or 40, four real tasks were less separable."""

_SHRINKAGE = 0.3
_STRIDES_PER_WINDOW = 4


def compute_leading_axes(covariance: np.ndarray, rank: int) -> np.ndarray:
    """Return up to ``rank`` leading eigenvectors of ``covariance``, as columns.

    Those without variance are dropped.
    """
    size = len(covariance)
    variances, axes = linalg.eigh(covariance, subset_by_index=[max(size - rank, 0), size - 1])
    return np.ascontiguousarray(axes[:, variances > 1e-8 * variances[-1]][:, ::-1])


def compute_whitened_components(run: StandardisedRun, axes: np.ndarray) -> np.ndarray:
    """Project ``run`` on the ``(regions, components)`` ``axes``, and whiten the result.

    Whitening with the run's covariance removes most subject-specific structure.
    """
    values = run.values @ axes
    covariance = values.T @ values / len(values)
    ridge = 1e-4 * covariance.diagonal().mean()
    return whiten_columns(values, covariance + ridge * np.eye(len(covariance)))


def compute_window_centres(n_volumes: int, width: int) -> np.ndarray:
    """Return strided indices among ``n_volumes``, the first and the last included.

    Adjacent windows are nearly equal, so a few centres per window ``width`` suffice.
    """
    stride = max(1, width // _STRIDES_PER_WINDOW)
    return np.unique(np.append(np.arange(0, n_volumes, stride), n_volumes - 1))


def interpolate_to_volumes(rows: np.ndarray, n_volumes: int, width: int) -> np.ndarray:
    """Interpolate ``rows`` at the centres of windows of ``width`` linearly to all ``n_volumes``."""
    centres = compute_window_centres(n_volumes, width)
    return interpolate.make_interp_spline(centres, rows, k=1)(np.arange(n_volumes))


def compute_tangent_windows(values: np.ndarray, width: int) -> np.ndarray:
    """Return ``log(0.7 M + 0.3 I)``, flattened, for each strided window of ``width`` volumes.

    M is the second moment of ``[x; 1]`` over the window's rows x of ``values``. The mean over
    windows is removed. As M has low rank, the logarithm comes from the window's small Gram matrix:
    ``X' f(XX') X`` with ``f(v) = log(1 + v) / v``, up to a constant.
    """
    rows = compute_window_indices(compute_window_centres(len(values), width), width, len(values))
    scale = np.sqrt((1 - _SHRINKAGE) / _SHRINKAGE / width)
    windows = scale * np.column_stack([values, np.ones(len(values))])[rows]
    variances, axes = np.linalg.eigh(windows @ windows.mT)
    variances = variances.clip(1e-12)
    factors = (np.sqrt(np.log1p(variances) / variances)[..., None] * axes.mT) @ windows
    first, second = np.triu_indices(windows.shape[-1])
    points = (factors.mT @ factors)[:, first, second] * np.where(first == second, 1, 2**0.5)
    return (points - points.mean(axis=0)).astype(np.float32)
