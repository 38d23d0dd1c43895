"""The weights of the residual models, fitted to their predictions for held-out subjects."""

from typing import Self

import numpy as np
from scipy import linalg, optimize

from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.fitted import Fitted

_MIXING_SD = 0.1  # The prior SD of the weight of one map's deviation in another's.


def compute_cross_products(patterns: np.ndarray) -> np.ndarray:
    """Return the ``(models, maps, models, maps)`` products of ``patterns``, summed over locations.

    ``patterns`` is ``(models, locations, maps)``.
    """
    n_models, n_locations, n_maps = patterns.shape
    columns = patterns.swapaxes(0, 1).reshape(n_locations, -1)
    return (columns.T @ columns).astype(float).reshape(n_models, n_maps, n_models, n_maps)


class Blend(Fitted):
    """A linear combination of the residual models.

    ``weights_`` are non-negative, and common to all maps. ``mixing_``, ``(maps, maps)``, then adds
    the other maps' deviations to each map's. It is regularised towards the identity.
    """

    def fit(self, products: np.ndarray, scales: np.ndarray, n_rows: int) -> Self:
        """Fit to the cross ``products`` of the models and, last, of the observed residuals.

        The products are summed over ``n_rows`` rows, with each map divided by its entry in
        ``scales``.
        """
        totals = np.einsum("imjm->ij", products)
        self.weights_ = weights = _solve_non_negative(totals[:-1, :-1], totals[:-1, -1])
        gram = np.einsum("i,imjn,j->mn", weights, products[:-1, :, :-1], weights)
        target = np.einsum("i,imn->mn", weights, products[:-1, :, -1])
        noise = totals[-1, -1] / max(n_rows, 1)
        prior = (np.trace(gram) + noise / _MIXING_SD**2 + 1e-12) / len(gram) * np.eye(len(gram))
        mixing = np.linalg.solve(gram + prior, target + prior)
        self.mixing_ = (divide_or_zero(mixing, scales[:, None]) * scales).astype(np.float32)
        return self

    def predict(self, deviations: np.ndarray, models: slice) -> np.ndarray:
        """Sum the weighted ``models`` of ``(models, locations, maps)`` ``deviations``."""
        return np.tensordot(self.weights_[models].astype(np.float32), deviations[models], 1)


def _solve_non_negative(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Solve NNLS from the normal equations. A model that predicts only zero gets zero weight."""
    scale = divide_or_zero(1, np.sqrt(gram.diagonal()) * (gram.diagonal() > 1e-10 * gram.max()))
    factor = linalg.cholesky(gram * scale * scale[:, None] + 1e-3 * np.eye(len(gram)))
    target = linalg.solve_triangular(factor, products * scale, trans="T")
    return optimize.nnls(factor, target)[0] * scale
