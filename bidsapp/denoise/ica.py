"""Spatial ICA of one run, after MELODIC (Beckmann and Smith 2004)."""

from dataclasses import dataclass

import numpy as np

from bidsapp.core.arrays import compute_sums_of_squares, divide_or_zero
from bidsapp.core.decomposition import (
    MAX_EXACT_ROWS,
    compute_gram,
    compute_leading_axes,
    compute_numerical_rank,
    decompose_gram,
    fit_unmixing_matrix,
)
from bidsapp.denoise.order import estimate_order
from bidsapp.errors import DataError


@dataclass(frozen=True, eq=False)
class Components:
    """Independent components, in descending order of explained variance."""

    mixing: np.ndarray
    """Time courses of unit variance, ``(volumes, components)``."""
    weights: np.ndarray
    """``(components, volumes)``. The z-maps are ``weights @ values / noise_sd``."""
    noise_sd: np.ndarray
    """The residual SD at each location, in the data's units."""


def decompose_run(values: np.ndarray, order: int | None, rng: np.random.Generator) -> Components:
    """Return ``order`` independent components of ``(volumes, locations)`` ``values``.

    ``values`` is overwritten. If ``order`` is None, it is estimated. ``rng`` seeds the ICA. Raises
    ``DataError`` if the rank of ``values`` is too low.
    """
    values -= values.mean(axis=0)
    norms = np.sqrt(compute_sums_of_squares(values))
    values *= divide_or_zero(1, norms)
    stride = -(-len(values) // MAX_EXACT_ROWS)  # A long run's order is estimated on a subsample.
    gram = compute_gram(values[::stride])
    eigenvalues, axes = decompose_gram(gram)
    rank = min(compute_numerical_rank(eigenvalues), len(axes) - 1)
    if rank <= (order or 3):
        raise DataError(
            f"The run has only {rank} independent volumes, too few for {order or 'any'} ICA "
            "components. Lower --ica-dimensionality, or pass --denoising-method none."
        )
    order = order or min(_select_order(values[::stride], gram, axes), rank // 2)
    axes = (
        axes[:, :order].astype(values.dtype) if stride == 1 else compute_leading_axes(values, order)
    )

    # Dividing by each location's residual SD equalises the noise variance.
    maps = axes.T @ values
    residual_sd = np.sqrt(
        (1 - compute_sums_of_squares(maps)).clip(1e-6) / (len(values) - 1 - order)
    )
    unmixing = fit_unmixing_matrix(maps / residual_sd, rng)
    weights = unmixing @ axes.T / np.linalg.norm(unmixing, axis=1, keepdims=True)
    mixing = axes @ np.linalg.inv(unmixing.astype(float))
    variance_order = np.argsort(-mixing.std(axis=0))
    mixing /= mixing.std(axis=0)
    return Components(mixing[:, variance_order], weights[variance_order], residual_sd * norms)


def _select_order(values: np.ndarray, gram: np.ndarray, axes: np.ndarray) -> int:
    """Estimate the order in two passes, of which the first only equalises the noise variance.

    Scaling locations to unit variance shrinks the noise where components are strong, and unequal
    noise variance inflates the estimate.
    """
    leading = axes[:, : estimate_order(gram, values.shape[1])].astype(values.dtype)
    totals = compute_sums_of_squares(values)
    residuals = np.maximum(totals - compute_sums_of_squares(leading.T @ values), 1e-6 * totals)
    scales = divide_or_zero(1, np.sqrt(residuals))
    return estimate_order(compute_gram(values, scales), values.shape[1])
