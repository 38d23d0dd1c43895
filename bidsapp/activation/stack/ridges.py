"""Ridge regressions of a subject's task residuals on the deviation of their features.

Subjects are added one at a time, to sums whose size does not depend on their number.
"""

import numpy as np
from scipy import linalg

from bidsapp.activation.stack.template import Deviation, GroupTemplate
from bidsapp.activation.tiles import get_tile_indices
from bidsapp.core.fitted import Fitted

PENALTY = 40.0
"""The ridge penalty, as an equivalent number of subjects."""

N_DIRECTIONS = 6
_AMPLITUDE_WEIGHT = 8  # Penalises the amplitude less than a direction.


class LocalRidge(Fitted):
    """One regression in each small tile, over all of its locations and subjects."""

    def initialise_sums(self, tiles: np.ndarray, template: GroupTemplate) -> None:
        """Allocate the sums for ``tiles``, each location's tile index, and for ``template``."""
        self.tiles_, n_features = tiles, template.features_.shape[1]
        width = n_features + template.maps_.shape[1]
        self._sums = np.zeros((tiles.max() + 1, n_features, width), np.float32)

    def add_subject(self, subject: Deviation, residuals: np.ndarray) -> None:
        """Add the deviation ``subject`` and its ``(locations, maps)`` task ``residuals``."""
        columns = np.hstack([subject.features, residuals])
        for sums, tile in zip(self._sums, get_tile_indices(self.tiles_), strict=True):
            rows = columns[tile]
            sums += rows[:, : len(sums)].T @ rows

    def solve_weights(self, n_subjects: int) -> None:
        """Set ``weights_`` from the sums over ``n_subjects`` subjects, and free the sums."""
        self.weights_ = _solve_ridge(self._sums, PENALTY / n_subjects)
        del self._sums

    def predict(self, subject: Deviation) -> np.ndarray:
        """Return the ``(locations, maps)`` task residuals for the deviation ``subject``."""
        return _multiply_by_tile(subject.features, self.tiles_, self.weights_)


class LocationRidge(Fitted):
    """One regression at each location, over subjects.

    Its predictors are the amplitude, and the few directions in which the group's features vary
    around the location. A weight for every feature would take a gigabyte, and mostly fit noise.
    """

    def initialise_sums(self, tiles: np.ndarray, template: GroupTemplate) -> None:
        """Allocate the sums for ``tiles``, each location's tile index, and for ``template``."""
        self.tiles_ = tiles
        tile_features = (template.features_[tile] for tile in get_tile_indices(tiles))
        self.axes_ = np.array(list(map(_compute_directions, tile_features)))
        n_predictors = 1 + self.axes_.shape[2]
        width = n_predictors + template.maps_.shape[1]
        self._sums = np.zeros((n_predictors, len(tiles), width), np.float32)

    def add_subject(self, subject: Deviation, residuals: np.ndarray) -> None:
        """Add the deviation ``subject`` and its ``(locations, maps)`` task ``residuals``."""
        columns = np.hstack([self._compute_predictors(subject), residuals])
        for index, sums in enumerate(self._sums):
            sums += columns[:, index, None] * columns

    def solve_weights(self, n_subjects: int) -> None:
        """Set ``weights_`` from the sums over ``n_subjects`` subjects, and free the sums."""
        self.weights_ = _solve_ridge(self._sums.swapaxes(0, 1), PENALTY / n_subjects)
        del self._sums

    def predict(self, subject: Deviation) -> np.ndarray:
        """Return the ``(locations, maps)`` task residuals for the deviation ``subject``."""
        return np.einsum("vp,vpm->vm", self._compute_predictors(subject), self.weights_)

    def _compute_predictors(self, subject: Deviation) -> np.ndarray:
        projections = _multiply_by_tile(subject.features, self.tiles_, self.axes_)
        return np.hstack([_AMPLITUDE_WEIGHT * subject.log_amplitude, projections])


def _compute_directions(features: np.ndarray) -> np.ndarray:
    n = features.shape[1]
    return linalg.eigh(features.T @ features, subset_by_index=(max(0, n - N_DIRECTIONS), n - 1))[1]


def _solve_ridge(sums: np.ndarray, penalty: float) -> np.ndarray:
    """Solve stacked ``[X'X, X'y]``. The ``penalty`` is relative to the predictors' variance."""
    n = sums.shape[1]
    gram, products = sums[..., :n].astype(float), sums[..., n:]
    scale = np.trace(gram, axis1=1, axis2=2)[:, None, None] / n
    gram += (penalty * scale + 1e-9) * np.eye(n)
    return np.linalg.inv(gram).astype(np.float32) @ products


def _multiply_by_tile(values: np.ndarray, tiles: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply each location's row of ``values`` by its tile's matrix."""
    products = np.empty((len(values), matrices.shape[2]), np.float32)
    for tile, matrix in zip(get_tile_indices(tiles), matrices, strict=True):
        products[tile] = values[tile] @ matrix
    return products
