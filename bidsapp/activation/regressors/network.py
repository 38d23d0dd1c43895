"""The paper's feed-forward networks. Training needs torch; predicting does not."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from bidsapp.activation.regressors.ensemble import Arrays, Ensemble, Rows
from bidsapp.activation.regressors.tiled import Cost

_TYPICAL_EPOCH_COUNT = 200


@dataclass(eq=False, kw_only=True, repr=False)
class TileNetwork(Ensemble):
    """Hidden layers of tanh units, trained by Rprop until the validation error stops decreasing."""

    name: ClassVar[str] = "nn"

    n_hidden: int = 32
    n_layers: int = 1
    learning_rate: float = 0.01
    """Rprop's initial step size."""
    max_epochs: int = 1000
    patience: int = 15
    """Training stops after this many epochs without a lower validation error."""
    validate_by_subject: bool = True
    """Each member validates on a fifth of the subjects. Otherwise it splits the rows 60/20/20, as
    in the paper. Many outputs then train ten times as long, as a subject's rows are correlated."""
    device: str = "cpu"

    @classmethod
    def paper(cls) -> Self:
        """Return a model with the settings of Cohen et al. (2020)."""
        network: dict[str, Any] = {"n_hidden": 10, "learning_rate": 0.001, "n_averaged": 20}
        return cls(**network, patience=6, validate_by_subject=False, per_map=True, max_rows=None)

    def get_search_grid(self, n_features: int) -> dict[str, list[Any]]:
        """Return the paper's candidate values of each parameter, given ``n_features`` features."""
        return {
            "n_hidden": [1, 2, 5, 10, 20, 30, 40, 50],
            "n_layers": [1, 2, 3],
            "learning_rate": [0.001, 0.003, 0.01, 0.03, 0.1],
        }

    def _fit_standardised(self, rows: Rows, rng: np.random.Generator) -> Arrays:
        from bidsapp.activation.regressors import rprop  # Slow to import.

        low, high = rows.features.min(axis=0), rows.features.max(axis=0)
        centre, half_range = (low + high) / 2, np.maximum((high - low) / 2, 1e-3)
        sizes = [len(centre), *[self.n_hidden] * self.n_layers, rows.targets.shape[1]]
        layers = [self._initialise_layer(*pair, rng) for pair in pairwise(sizes[:-1])]
        layers.append(np.zeros((self.n_averaged, sizes[-2] + 1, sizes[-1]), np.float32))
        masks = np.array([self._split_rows(rows.families, rng) for _ in range(self.n_averaged)])
        settings = rprop.Settings(self.learning_rate, self.max_epochs, self.patience, self.device)
        features = (rows.features - centre) / half_range
        layers = rprop.train_networks(layers, features, rows.targets, masks, settings)
        layer_arrays = {f"layer{index}": weights for index, weights in enumerate(layers)}
        return {"centre": centre, "reach": half_range} | layer_arrays

    def _predict_standardised(self, model: Arrays, features: np.ndarray) -> np.ndarray:
        values = (features - model["centre"]) / model["reach"]
        for index in range(self.n_layers + 1):
            weights = model[f"layer{index}"]
            values = (np.tanh(values) if index else values) @ weights[:, 1:] + weights[:, :1]
        return values.mean(axis=0)

    def _initialise_layer(
        self, n_inputs: int, n_units: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return Nguyen-Widrow weights ``(members, 1 + inputs, units)``, with the biases first."""
        weights = rng.uniform(-1, 1, (self.n_averaged, 1 + n_inputs, n_units))
        weights[:, 1:] /= np.linalg.norm(weights[:, 1:], axis=1, keepdims=True)
        return (0.7 * n_units ** (1 / n_inputs) * weights).astype(np.float32)

    def _split_rows(self, families: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one member's ``(2, rows)`` masks of training and validation rows."""
        units = np.unique(families, return_inverse=True)[1]
        if not (self.validate_by_subject and units.max() > 0):
            units = np.arange(len(families))
        unit_count = int(units.max()) + 1
        ranks, n_validation = rng.permutation(unit_count)[units], max(1, unit_count // 5)
        n_test = 0 if self.validate_by_subject or units.max() < 2 else n_validation
        return np.array([ranks >= n_validation + n_test, ranks < n_validation])

    def _estimate_member_cost(self, n_rows: int, n_features: int, n_outputs: int) -> Cost:
        n_weights = self.n_hidden * (n_features + (self.n_layers - 1) * self.n_hidden + n_outputs)
        return Cost(_TYPICAL_EPOCH_COUNT * (n_rows * n_weights * 1e-10 + 5e-5), 4 * n_weights)
