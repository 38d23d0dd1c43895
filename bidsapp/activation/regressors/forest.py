"""The paper's bagged trees. scikit-learn fits them, and they are stored as flat arrays."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from bidsapp.activation.regressors.ensemble import Arrays, Ensemble, Rows
from bidsapp.activation.regressors.tiled import Cost
from bidsapp.core.arrays import divide_or_zero

_LEAF = -1


@dataclass(eq=False, kw_only=True, repr=False)
class TileForest(Ensemble):
    """A forest of bagged regression trees in each tile."""

    name: ClassVar[str] = "forest"

    n_trees: int = 12
    """Per ensemble member."""
    n_predictors: int | None = None
    """Candidate features per split. By default a third of the features, and at least five."""
    min_leaf: int = 5
    """The minimum number of rows in a leaf."""
    max_leaves: int | None = field(default=512, metadata={"minimum": 2})
    """Per tree. This is the only bound on the model's size."""
    random_thresholds: bool = True
    """Use extremely randomised trees, which need not sort the rows."""

    @classmethod
    def paper(cls) -> Self:
        """Return a model with the settings of Cohen et al. (2020)."""
        trees: dict[str, Any] = {"n_trees": 100, "n_predictors": 33, "max_leaves": None}
        return cls(**trees, random_thresholds=False, per_map=True, max_rows=None)

    def get_search_grid(self, n_features: int) -> dict[str, list[Any]]:
        """Return the paper's candidate values of each parameter, given ``n_features`` features."""
        predictors = np.array([0.01, 0.05, 0.1, 0.2, 0.33, 0.5, 0.75, 0.99]) * n_features
        return {
            "n_trees": sorted({-(-n // self.n_averaged) for n in (1, 10, 25, 50, 100, 200)}),
            "n_predictors": sorted({max(1, round(count)) for count in predictors.tolist()}),
            "min_leaf": [1, 2, 5, 10, 20, 30],
        }

    def _fit_standardised(self, rows: Rows, rng: np.random.Generator) -> Arrays:
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor  # Slow to import.

        forest = (ExtraTreesRegressor if self.random_thresholds else RandomForestRegressor)(
            self.n_trees * self.n_averaged,
            max_features=self._get_predictor_count(rows.features.shape[1]),
            min_samples_leaf=self.min_leaf,
            max_leaf_nodes=self.max_leaves,
            bootstrap=True,
            random_state=rng.integers(2**32),
        )
        targets = np.nan_to_num(rows.targets)
        forest.fit(rows.features, targets if targets.shape[1] > 1 else targets[:, 0])
        model = flatten_trees([tree.tree_ for tree in forest.estimators_])
        if np.isnan(rows.targets).any():
            model["values"] = _recompute_leaf_values(model, rows)
        return model

    def _predict_standardised(self, model: Arrays, features: np.ndarray) -> np.ndarray:
        membership = _compute_leaf_membership(model, features)
        return membership @ model["values"].astype(np.float32) / len(model["roots"])

    def _estimate_member_cost(self, n_rows: int, n_features: int, n_outputs: int) -> Cost:
        n_leaves = max(2, min(0.5 * n_rows / self.min_leaf, self.max_leaves or n_rows))
        n_predictors = self._get_predictor_count(n_features)
        seconds_per_predictor = 8e-9 if self.random_thresholds else 8e-8
        seconds_per_node = seconds_per_predictor * n_predictors + 6e-9 * n_outputs
        seconds = n_rows * np.log2(n_leaves) * seconds_per_node
        n_bytes = n_leaves * (28 + 2 * n_outputs)
        return Cost(self.n_trees * (seconds + 1e-3), self.n_trees * n_bytes)

    def _get_predictor_count(self, n_features: int) -> int:
        return min(n_features, self.n_predictors or max(5, n_features // 3))


def flatten_trees(trees: list[Any]) -> Arrays:
    """Return scikit-learn's ``trees`` concatenated into flat arrays with an entry per node.

    A leaf's ``left`` entry is its row index in ``values``.
    """
    sizes = np.array([tree.node_count for tree in trees])
    roots = sizes.cumsum() - sizes

    def concatenate_attribute(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    is_leaf, starts = concatenate_attribute("children_left") == _LEAF, roots.repeat(sizes)
    thresholds = (exact := concatenate_attribute("threshold")).astype(np.float32)
    left = np.where(is_leaf, is_leaf.cumsum() - 1, starts + concatenate_attribute("children_left"))
    return {
        "roots": roots.astype(np.int32),
        "feature": np.where(is_leaf, _LEAF, concatenate_attribute("feature")).astype(np.int16),
        # Rounding down preserves the result of the comparison for every float32 feature.
        "threshold": np.where(thresholds > exact, np.nextafter(thresholds, -np.inf), thresholds),
        "left": left.astype(np.int32),
        "right": (starts + concatenate_attribute("children_right")).astype(np.int32),
        "values": concatenate_attribute("value")[is_leaf, :, 0].astype(np.float16),
    }


def _compute_leaf_membership(model: Arrays, features: np.ndarray) -> sparse.csr_array:
    """Return ``(rows, leaves)``, with a 1 for the leaf that a row reaches in each tree."""
    n_trees, flat = len(model["roots"]), np.ravel(features)
    nodes = np.tile(model["roots"], len(features))
    active = np.flatnonzero(model["feature"][nodes] != _LEAF)
    while len(active):
        current = nodes[active]
        values = flat[active // n_trees * features.shape[1] + model["feature"][current]]
        is_left = values <= model["threshold"][current]
        nodes[active] = np.where(is_left, model["left"][current], model["right"][current])
        active = active[model["feature"][nodes[active]] != _LEAF]
    entries = np.ones(len(nodes), "f4"), model["left"][nodes], np.arange(0, len(nodes) + 1, n_trees)
    return sparse.csr_array(entries, (len(features), len(model["values"])))


def _recompute_leaf_values(model: Arrays, rows: Rows) -> np.ndarray:
    """Return each leaf's mean over its finite targets. Imputed targets affect only the splits."""
    leaves, is_finite = _compute_leaf_membership(model, rows.features).T, np.isfinite(rows.targets)
    counts = leaves @ is_finite.astype(np.float32)
    means = divide_or_zero(leaves @ np.nan_to_num(rows.targets), counts)
    return np.where(counts > 0, means, model["values"]).astype(np.float16)
