"""The base class of the network and the forest: averaged members, fitted to pooled rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bidsapp.activation.estimator import MapTrainingSet
from bidsapp.activation.regressors.tiled import Cost, TiledModel
from bidsapp.activation.tiles import get_tile_indices
from bidsapp.core.progress import Progress
from bidsapp.core.seeds import create_rng

type Arrays = dict[str, np.ndarray]

BATCH_BYTES = 2**30
"""Tiles are gathered in batches of this size, each in one pass over the subjects."""


class Rows(NamedTuple):
    """Training data with a row per subject and location. A missing target is NaN."""

    features: np.ndarray
    targets: np.ndarray
    families: np.ndarray
    """The family index of each row's subject."""

    def select_rows(self, mask: np.ndarray) -> Rows:
        """Return the rows at which the boolean ``mask`` is true."""
        return Rows(*(values[mask] for values in self))


@dataclass(eq=False, kw_only=True, repr=False)
class Ensemble(TiledModel):
    """In each tile, the mean of several members fitted to the pooled rows of all subjects."""

    name: ClassVar[str]

    n_averaged: int = 5
    """The number of members, which differ in their random draws."""
    per_map: bool = False
    """Fit a model per map, as in the paper, instead of one multi-output model."""
    max_rows: int | None = 24_000
    """Per tile. Above it, every subject contributes an equal, random sample of locations."""

    def fit_rows(self, rows: Rows, rng: np.random.Generator) -> list[Arrays]:
        """Return the models of one tile, fitted to ``rows`` with random draws from ``rng``.

        Targets are standardised, so that all maps have equal weight.
        """
        n_maps, models = rows.targets.shape[1], []
        for columns in np.array_split(np.arange(n_maps), n_maps if self.per_map else 1):
            targets = np.ma.masked_invalid(rows.targets[:, columns].astype(float))
            offset, scale = targets.mean(axis=0).filled(0), targets.std(axis=0).filled(0)
            standardised = ((targets - offset) / np.where(scale > 0, scale, 1)).filled(np.nan)
            valid_rows = Rows(rows.features, standardised.astype(np.float32), rows.families)
            valid_rows = valid_rows.select_rows(np.isfinite(standardised).any(axis=1))
            model = self._fit_standardised(valid_rows, rng) if len(valid_rows.targets) > 1 else {}
            models.append(model | {"offset": offset, "scale": scale})
        return models

    def predict_rows(self, models: list[Arrays], features: np.ndarray) -> np.ndarray:
        """Return ``(rows, maps)`` from one tile's ``models`` and ``(rows, features)`` ``features``.

        A model that had no training targets predicts its offset.
        """
        standardised = (
            self._predict_standardised(model, features) if len(model) > 2 else 0 * features[:, :1]
            for model in models
        )
        pairs = zip(models, standardised, strict=True)
        return np.hstack([model["offset"] + model["scale"] * values for model, values in pairs])

    def estimate_cost(self, n_tiles: int, n_rows: int, n_features: int, n_maps: int) -> Cost:
        """Estimate the cost for ``n_tiles`` tiles of ``n_rows``, ``n_features`` and ``n_maps``."""
        n_members = n_tiles * self.n_averaged * (n_maps if self.per_map else 1)
        n_rows, n_outputs = min(n_rows, self.max_rows or n_rows), 1 if self.per_map else n_maps
        member_cost = self._estimate_member_cost(n_rows, n_features, n_outputs)
        return Cost(n_members * member_cost.seconds, n_members * member_cost.bytes)

    def get_search_grid(self, n_features: int) -> dict[str, list[Any]]:
        """Return the paper's candidate values of each parameter, given ``n_features`` features."""
        raise NotImplementedError

    def to_arrays(self, prefix: str = "") -> Arrays:
        """Return the fitted arrays of all tiles by their stored keys, preceded by ``prefix``."""
        return super().to_arrays(prefix) | {
            f"{prefix}tile.{tile}.{index}.{name}": values
            for tile, models in enumerate(self._models)
            for index, model in enumerate(models)
            for name, values in model.items()
        }

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted model from the ``arrays`` whose keys start with ``prefix``."""
        super().set_arrays(arrays, prefix)
        n_models = len(self.group_mean_) if self.per_map else 1
        self._models: list[list[Arrays]] = [
            [{} for _ in range(n_models)] for _ in range(self.tiles_.max() + 1)
        ]
        for key in (key for key in arrays if key.startswith(f"{prefix}tile.")):
            tile, index, name = key.split(".")[-3:]
            self._models[int(tile)][int(index)][name] = arrays[key]
        return self

    def _fit_tiles(self, training_set: MapTrainingSet) -> None:
        tiles = get_tile_indices(self.tiles_)
        self._models = []
        progress = Progress(f"Fitting {self.name}, tiles", len(tiles))
        for index, rows in enumerate(gather_rows(training_set, tiles, self.max_rows, self.seed)):
            self._models.append(self.fit_rows(rows, create_rng(self.seed, f"tile {index}")))
            progress.advance()

    def _predict_tile(self, tile_index: int, features: np.ndarray) -> np.ndarray:
        return self.predict_rows(self._models[tile_index], features)

    def _fit_standardised(self, rows: Rows, rng: np.random.Generator) -> Arrays:
        raise NotImplementedError

    def _predict_standardised(self, model: Arrays, features: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _estimate_member_cost(self, n_rows: int, n_features: int, n_outputs: int) -> Cost:
        raise NotImplementedError


def gather_rows(
    training_set: MapTrainingSet, tiles: list[np.ndarray], max_rows: int | None, seed: int
) -> Iterator[Rows]:
    """Yield the rows of ``training_set`` for each of the ``tiles``, given as location indices.

    A tile is subsampled to about ``max_rows`` rows, with random draws that depend on ``seed``.
    """
    n, width = len(training_set), training_set.n_features + training_set.n_maps
    families = pd.factorize(pd.Series([training_set.families[i] for i in training_set.indices]))[0]
    counts = np.array([min(len(tile), -(-(max_rows or n * len(tile)) // n)) for tile in tiles])
    batch_labels = 4 * width * n * (counts.cumsum() - counts) // BATCH_BYTES
    for batch in get_tile_indices(np.unique(batch_labels, return_inverse=True)[1]):
        rngs = {index: create_rng(seed, f"rows {index}") for index in batch}
        buffer = np.empty((n, counts[batch].sum(), width), np.float32)
        for subject_rows, (rest, maps) in zip(buffer, training_set, strict=True):
            sample = np.concatenate([rngs[i].permutation(tiles[i])[: counts[i]] for i in batch])
            subject_rows[:] = np.vstack([rest.connectivity.take(sample, 1), maps.take(sample, 1)]).T
        for values in np.split(buffer, counts[batch].cumsum()[:-1], axis=1):
            features, targets = np.hsplit(values.reshape(-1, width), [training_set.n_features])
            rows = Rows(features, targets, families.repeat(values.shape[1]))
            yield rows.select_rows(np.isfinite(features[:, 0]))
        del buffer, subject_rows, values, features, targets, rows  # Frees this batch.
