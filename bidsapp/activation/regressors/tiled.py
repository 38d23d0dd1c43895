"""The base class of the paper's models, which fit a separate regression in each random tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bidsapp.activation.estimator import MapModel, MapTrainingSet
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.tiles import compute_default_tile_size, draw_tiles, get_tile_indices
from bidsapp.core.seeds import create_rng


class Cost(NamedTuple):
    """The approximate training time on one core, and the size of the fitted model."""

    seconds: float
    bytes: float


@dataclass(eq=False, kw_only=True, repr=False)
class TiledModel(MapModel):
    """A model per tile. After ``fit``, ``tiles_`` holds the tile index of each location."""

    tile_size: float | None = None
    """In locations. By default 50 tiles per cortex, with at least two locations per feature."""

    def estimate_cost(self, n_tiles: int, n_rows: int, n_features: int, n_maps: int) -> Cost:
        """Estimate the cost of fitting ``n_maps`` maps to ``n_features`` features.

        Each of the ``n_tiles`` tiles has ``n_rows`` rows: one per subject and location.
        """
        raise NotImplementedError

    def _fit(self, training_set: MapTrainingSet) -> None:
        space, rng = training_set.space, create_rng(self.seed, "tiles")
        tile_size = self.tile_size or compute_default_tile_size(space, training_set.n_features)
        self.tiles_ = draw_tiles(space, training_set.compute_coordinates(), tile_size, rng)
        self._fit_tiles(training_set)

    def _predict(self, rest: RestFeatures) -> np.ndarray:
        maps = np.empty_like(self.group_mean_)
        for tile_index, (locations, features) in enumerate(self._split_by_tile(rest.connectivity)):
            maps[:, locations] = self._predict_tile(tile_index, np.nan_to_num(features)).T
        return maps

    def _summarise_fit(self) -> dict[str, Any]:
        return {"n_tiles": int(self.tiles_.max()) + 1}

    def _split_by_tile(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each tile's location indices, and its ``values`` with a row per location."""
        return ((tile, values.take(tile, axis=1).T) for tile in get_tile_indices(self.tiles_))

    def _fit_tiles(self, training_set: MapTrainingSet) -> None:
        raise NotImplementedError

    def _predict_tile(self, tile_index: int, features: np.ndarray) -> np.ndarray:
        """Return ``(locations, maps)`` for the ``(locations, features)`` of one tile."""
        raise NotImplementedError
