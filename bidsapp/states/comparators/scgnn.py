"""Spectral clustering by a graph network (SCGNN), read as MinCutPool (Bianchi et al. 2020)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bidsapp.states.neural.estimator import NeuralStates, WindowNetwork
from bidsapp.states.neural.meanshift import compute_squared_distances, standardise_features
from bidsapp.states.windows import Windows

_N_HIDDEN = 32


class MinCutNetwork(WindowNetwork):
    """A graph convolution whose nodes are windows of ``n_regions``, with ``n_states`` outputs.

    ``generator`` draws the initial weights.
    """

    def __init__(self, n_regions: int, n_states: int, generator: torch.Generator) -> None:
        super().__init__()
        sizes = [(n_regions, _N_HIDDEN), (n_regions * _N_HIDDEN, _N_HIDDEN), (_N_HIDDEN, n_states)]
        self.layers = nn.ParameterList(
            torch.randn(s, generator=generator) / s[0] ** 0.5 for s in sizes
        )

    def reduce_windows(self, windows: Tensor) -> Tensor:
        """Project each region's connectivity in ``windows`` on a few learnt directions."""
        return (windows @ self.layers[0]).flatten(1)

    def compute_affinity(self, features: Tensor) -> Tensor:
        """Return the normalised ``(windows, windows)`` Gaussian affinities of ``features``.

        The kernel's width is the first decile of the pairwise distances.
        """
        distances = compute_squared_distances(standardise_features(features.detach()))
        width = distances.flatten().kthvalue((distances.numel() + 9 * len(features)) // 10).values
        affinity = torch.exp(-distances / width.clamp_min(1e-12))
        scale = affinity.sum(1).rsqrt()
        return scale[:, None] * affinity * scale

    def shift_features(self, features: Tensor) -> Tensor:
        """Return the soft ``(windows, clusters)`` assignments of one run's ``features``."""
        hidden = standardise_features(features) @ self.layers[1] * features.shape[1] ** 0.5
        hidden = nn.functional.elu(self.compute_affinity(features) @ hidden + hidden)
        return (hidden @ self.layers[2]).softmax(1)


@dataclass(eq=False, kw_only=True)
class SCGNNStates(NeuralStates):
    """Trained without labels, to cut the graph of each run's windows into balanced parts."""

    needs_states = False

    batch_size: int = 64
    learning_rate: float = 0.0005

    def _create_network(self, n_states: int, generator: torch.Generator) -> WindowNetwork:
        return MinCutNetwork(self.n_features_in_, n_states, generator)

    def _compute_loss(self, windows: Windows, centres: np.ndarray, codes: Tensor) -> Tensor:
        assert isinstance(self.network_, MinCutNetwork)
        features = self._compute_features(windows, centres)
        affinity = self.network_.compute_affinity(features)
        assignments = self.network_.shift_features(features)
        cut = (assignments * (affinity @ assignments)).sum() / (
            affinity.sum(1) @ assignments.square().sum(1)
        )
        overlap = assignments.T @ assignments
        identity = torch.eye(assignments.shape[1], device=assignments.device)
        return (overlap / overlap.norm() - identity / identity.norm()).norm() - cut

    def _cluster_points(self, points: np.ndarray, n_states: int) -> np.ndarray:
        return points
