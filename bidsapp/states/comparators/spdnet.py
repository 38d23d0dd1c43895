"""SPDNet (Huang and Van Gool 2017), and CPDNet, which adds mean shift on a sphere to it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from bidsapp.states.neural import spd
from bidsapp.states.neural.estimator import NeuralStates, WindowNetwork
from bidsapp.states.neural.meanshift import compute_pairwise_loss, standardise_features
from bidsapp.states.windows import Windows

_SIZES = (128, 64, 32, 16)
_CONCENTRATION = 10.0
_COSINE_MARGIN = 0.5


class BiMapNetwork(WindowNetwork):
    """``W' X W`` with semi-orthogonal W, from ``n_regions`` to 16 rows, then the matrix logarithm.

    ReEig would raise eigenvalues to 1e-4 between the layers. No window has a smaller one, and such
    a W cannot lower the smallest, so the layers are one product. ``shift_steps`` counts the
    spherical mean-shift steps, and ``generator`` draws the initial weights.
    """

    def __init__(self, n_regions: int, shift_steps: int, generator: torch.Generator) -> None:
        super().__init__()
        sizes = [size for size in _SIZES if size < n_regions] or [n_regions // 2 + 1]
        shapes = pairwise([n_regions, *sizes])
        self.maps = nn.ParameterList(
            torch.randn(s, generator=generator) / s[0] ** 0.5 for s in shapes
        )
        self.shift_steps = shift_steps

    def reduce_windows(self, windows: Tensor) -> Tensor:
        """Return the flattened matrix logarithms of the projected ``windows``."""
        product = torch.eye(windows.shape[-1], dtype=torch.float64, device=windows.device)
        for weights in self.maps:
            axes, triangle = torch.linalg.qr(weights.double())
            product = product @ (axes * triangle.diagonal().sign())
        return spd.vectorise_matrices(
            spd.compute_matrix_log(product.T @ windows.double() @ product)
        )

    def shift_features(self, features: Tensor) -> Tensor:
        """Apply spherical mean shift to one run's ``features``, or only standardise them."""
        if not self.shift_steps:
            return standardise_features(features)
        points = nn.functional.normalize(features - features.mean(0))
        for _ in range(self.shift_steps):
            points = nn.functional.normalize(
                (_CONCENTRATION * points @ points.T).softmax(1) @ points
            )
        return points


@dataclass(eq=False, kw_only=True)
class SPDNetStates(NeuralStates):
    """Trained with the geometric network's pairwise loss; spectral clustering."""

    def _create_network(self, n_states: int, generator: torch.Generator) -> WindowNetwork:
        return BiMapNetwork(self.n_features_in_, 0, generator)

    def _compute_loss(self, windows: Windows, centres: np.ndarray, codes: Tensor) -> Tensor:
        return compute_pairwise_loss(self._compute_points(windows, centres), codes, margin=1.5)


@dataclass(eq=False, kw_only=True)
class CPDNetStates(NeuralStates):
    """Three spherical mean-shift steps and a cosine margin loss; spectral clustering."""

    def _create_network(self, n_states: int, generator: torch.Generator) -> WindowNetwork:
        return BiMapNetwork(self.n_features_in_, 3, generator)

    def _compute_loss(self, windows: Windows, centres: np.ndarray, codes: Tensor) -> Tensor:
        points = self._compute_points(windows, centres)
        similarity, is_same_state = (1 + points @ points.T) / 2, codes[:, None] == codes
        losses = torch.where(is_same_state, 1 - similarity, (similarity - _COSINE_MARGIN).relu())
        return losses.mean()
