"""A subject's connectivity features, by dual regression of the group basis (Tavor et al. 2016)."""

from dataclasses import dataclass

import numpy as np

from bidsapp.activation.summary import RestSummary
from bidsapp.core.arrays import (
    compute_sums_of_squares,
    divide_or_zero,
    iterate_column_blocks,
    normalise_columns,
)
from bidsapp.core.decomposition import approximate_principal_maps
from bidsapp.core.space import Space

NO_HEMISPHERE = -1
"""The hemisphere index of a map that is the same in every subject, and of its locations."""

_MIN_MODES = 100
_MAX_MODE_VALUES = 2**20  # Retains every mode for up to 1024 parcels.


@dataclass(frozen=True, eq=False)
class RestFeatures:
    """One subject's input to the rest-to-task models."""

    connectivity: np.ndarray
    """``(features, locations)``: each location's correlation with each of the subject's networks.
    A feature has mean 0 and SD 1 over the covered locations, and is NaN elsewhere. It is zero if
    the subject has no data in its network or structure."""
    amplitude: np.ndarray
    """The SD of each location's signal."""
    modes: np.ndarray
    """The leading principal maps; ``modes' modes`` approximates the correlation matrix."""
    space: Space

    @property
    def covered(self) -> np.ndarray:
        """A ``(locations,)`` mask of the locations that have data."""
        return np.isfinite(self.connectivity[0])

    @property
    def missing_features(self) -> np.ndarray:
        """A ``(features,)`` mask of the features that are zero everywhere."""
        return np.count_nonzero(self.connectivity[:, self.covered.nonzero()[0][:100]], axis=1) == 0


def compute_rest_features(
    summary: RestSummary,
    maps: np.ndarray,
    map_hemispheres: np.ndarray,
    hemispheres: np.ndarray,
    with_modes: bool,
) -> RestFeatures:
    """Return the features of ``summary`` for the ``(features, locations)`` group ``maps``.

    ``map_hemispheres`` and ``hemispheres`` hold the hemisphere index of each map and location. Each
    network is refitted to the subject within its hemisphere; ``NO_HEMISPHERE`` maps are not. The
    modes are empty unless ``with_modes`` is true.
    """
    covered, is_network = summary.covered, map_hemispheres != NO_HEMISPHERE
    gram, subject_maps = _Gram(summary), maps[:, covered]
    in_hemisphere = map_hemispheres[is_network, None] == hemispheres[covered]
    subject_maps[is_network] = _run_dual_regression(gram, subject_maps[is_network]) * in_hemisphere
    correlations = gram.regress_volumes(subject_maps)[1] / gram.diagonal
    features = np.full(maps.shape, np.nan, np.float32)
    features[:, covered] = normalise_columns(correlations.T).T * float(covered.sum()) ** 0.5
    modes = _compute_modes(summary) if with_modes else features[:0]
    return RestFeatures(features, summary.amplitude.astype(np.float32), modes, summary.space)


class _Gram:
    """Y'Y of the covered locations. Variance that the summary discarded is diagonal noise."""

    def __init__(self, summary: RestSummary) -> None:
        self._maps, self._covered = summary.maps, summary.covered
        self.diagonal = summary.n_volumes[self._covered].astype(np.float32)
        self._noise_diagonal = (
            self.diagonal - compute_sums_of_squares(self._maps)[self._covered]
        ).clip(0)

    def regress_volumes(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Regress each volume on the ``(maps, locations)`` ``maps``, with an intercept.

        Returns the weights that project a volume to its coefficients, and the products of the
        resulting time courses with that of each location. Both are ``(maps, locations)``.
        """
        means = maps.mean(axis=1, keepdims=True)
        centred = (maps - means).astype(float)
        gram = centred @ centred.T
        scale = divide_or_zero(np.ptp(maps, axis=1) > 0, np.sqrt(gram.diagonal()))
        unmixing = _invert_gram(gram * scale * scale[:, None]) * scale * scale[:, None]
        sums = self._project_maps(np.vstack([maps, np.ones_like(maps[:1])]))
        time_courses = (unmixing @ (sums[:-1] - means * sums[-1])).astype(self._maps.dtype)
        weights = (unmixing @ centred).astype(maps.dtype)
        products = (time_courses @ self._maps).compress(self._covered, axis=1)
        return weights, products + weights * self._noise_diagonal

    def _project_maps(self, maps: np.ndarray) -> np.ndarray:
        """Return ``maps Y'``, skipping the blocks outside a map's hemisphere or structure."""
        padded = np.zeros((len(maps), len(self._covered)), self._maps.dtype)
        padded[:, self._covered] = maps
        sums = np.zeros((len(maps), len(self._maps)))
        for block in iterate_column_blocks(len(self._covered)):
            is_nonzero = padded[:, block].any(axis=1)
            sums[is_nonzero] += (self._maps[:, block] @ padded[is_nonzero, block].T).T
        return sums


def _run_dual_regression(gram: _Gram, group_maps: np.ndarray) -> np.ndarray:
    """Return the subject's version of each map, as t values up to a common factor."""
    projection, products = gram.regress_volumes(group_maps)
    products = products.astype(float)
    inverse = _invert_gram(products @ projection.T)
    weights = inverse @ products
    explained = np.einsum("kv,kv->v", weights, products)
    residual_sd = np.sqrt((gram.diagonal - explained).clip(1e-4 * gram.diagonal))
    t_maps = divide_or_zero(weights / residual_sd, np.sqrt(inverse.diagonal().clip(0))[:, None])
    return t_maps.astype(projection.dtype)


def _invert_gram(gram: np.ndarray) -> np.ndarray:
    return np.linalg.pinv((gram + gram.T) / 2, rcond=1e-8, hermitian=True)


def _compute_modes(summary: RestSummary) -> np.ndarray:
    n_locations = summary.space.size
    n_modes = min(n_locations, max(_MIN_MODES, _MAX_MODE_VALUES // n_locations))
    modes = approximate_principal_maps(summary.maps, n_modes)
    return divide_or_zero(modes, np.sqrt(summary.n_volumes, dtype=np.float32)).astype(np.float32)
