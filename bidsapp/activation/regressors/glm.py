"""The paper's GLM: in each tile, task activation is linear in the connectivity features."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bidsapp.activation.estimator import MapTrainingSet, compute_nanmean
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.regressors.tiled import Cost, TiledModel
from bidsapp.core.grouping import group_by_key
from bidsapp.core.progress import track_progress


@dataclass(eq=False, kw_only=True, repr=False)
class TileGLM(TiledModel):
    """A linear regression in each tile.

    After ``fit``, ``weights_`` is ``(tiles, 1 + features, maps)``, with the intercept first.
    """

    pooled: bool = False
    """Fit one regression to all subjects' locations, instead of averaging per-subject weights."""
    ridge: float = field(default=0.01, metadata={"minimum": 0})
    """The penalty per location, on unit-variance features. Regularises small or partial tiles."""

    @classmethod
    def paper(cls) -> Self:
        """Return a model with the settings of Cohen et al. (2020)."""
        return cls(pooled=True, ridge=0)

    def estimate_cost(self, n_tiles: int, n_rows: int, n_features: int, n_maps: int) -> Cost:
        """Estimate the cost for ``n_tiles`` tiles of ``n_rows``, ``n_features`` and ``n_maps``."""
        seconds = 2e-8 * n_tiles * n_rows * (n_features + n_maps)
        return Cost(seconds, 4 * n_tiles * n_features * n_maps)

    def _fit_tiles(self, training_set: MapTrainingSet) -> None:
        progress = track_progress("Fitting glm", training_set)
        subjects = (self._build_regressions(rest, maps) for rest, maps in progress)
        if self.pooled:
            self.weights_ = self._fit_pooled_weights(subjects)
        else:
            self.weights_ = compute_nanmean(
                np.array([self._fit_subject_weights(x, y) for x, y in regressions])
                for regressions in subjects
            )

    def _predict_tile(self, tile_index: int, features: np.ndarray) -> np.ndarray:
        return self.weights_[tile_index, 0] + features @ self.weights_[tile_index, 1:]

    def _build_regressions(
        self, rest: RestFeatures, maps: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each tile's design matrix and targets."""
        design = np.vstack([np.ones_like(maps[:1]), rest.connectivity])
        targets = np.where(rest.covered, maps, np.nan)
        for (_, x), (_, y) in zip(*map(self._split_by_tile, (design, targets)), strict=True):
            yield x.astype(float), y.astype(float)

    def _fit_subject_weights(self, design: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return one subject's weights: NaN for a map that covers under half of the tile."""
        weights = np.full((design.shape[1], targets.shape[1]), np.nan)
        for columns, gram, products in _build_normal_equations(design, targets):
            if 2 * gram[0, 0] >= len(design):
                weights[:, columns] = self._solve_normal_equations(gram, products)
        return weights

    def _fit_pooled_weights(
        self, subjects: Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]
    ) -> np.ndarray:
        n_tiles, n_maps, n = self.tiles_.max() + 1, len(self.group_mean_), 1 + self.n_features_
        grams, sums = np.zeros((n_tiles, n_maps, n, n)), np.zeros((n_tiles, n_maps, n, 1))
        for regressions in subjects:
            for tile, regression in enumerate(regressions):
                for columns, gram, products in _build_normal_equations(*regression):
                    grams[tile, columns] += gram
                    sums[tile, columns, :, 0] += products.T
        weights = list(map(self._solve_normal_equations, grams, sums, strict=True))
        return np.array(weights, np.float32)[..., 0].swapaxes(1, 2)

    def _solve_normal_equations(self, gram: np.ndarray, products: np.ndarray) -> np.ndarray:
        if self.ridge == 0:
            return np.linalg.pinv(gram, rcond=1e-10, hermitian=True) @ products
        penalty = self.ridge * gram[..., :1, :1] * np.diag(np.arange(gram.shape[-1]) > 0)
        return np.linalg.solve(gram + penalty + 1e-12 * np.eye(gram.shape[-1]), products)


def _build_normal_equations(
    design: np.ndarray, targets: np.ndarray
) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
    """Yield the column indices, X'X and X'y of each set of targets with the same finite rows."""
    is_finite = np.isfinite(targets.T)
    groups = group_by_key(range(len(is_finite)), lambda column: is_finite[column].tobytes())
    for columns in groups.values():
        rows = is_finite[columns[0]]
        x, y = (design, targets) if rows.all() else (design[rows], targets[rows])
        yield columns, x.T @ x, x.T @ y[:, columns]
