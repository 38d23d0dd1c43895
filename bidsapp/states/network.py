"""The geometric-attention network of Dan et al. (2022)."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from bidsapp.errors import DataError
from bidsapp.states.geometric.convolution import (
    apply_attention,
    build_spd_kernels,
    convolve_and_pool,
    convolve_matrices,
)
from bidsapp.states.neural import spd
from bidsapp.states.neural.estimator import WindowNetwork
from bidsapp.states.neural.meanshift import MeanShift, standardise_features
from bidsapp.states.validation import check_integer, check_positive

_ENCODED_WEIGHT = 0.3
"""The initial weight of the encoded features relative to the window mean. More overfits."""
_CONVOLUTION_FIELDS = (
    "kernel_size",
    "first_channels",
    "second_channels",
    "early_pool_size",
    "final_pool_factor",
    "window_mean",
    "metric_size",
)


@dataclass(frozen=True)
class Architecture:
    """The network's parts and sizes. ``attention`` and ``cnn`` are the paper's ablations.

    The fields from ``kernel_size`` to ``metric_size`` apply only if ``head_size`` is None.
    """

    attention: bool = True
    cnn: bool = True
    head_size: int | None = 7
    """The filters in each attention head; None gives the paper's convolutional layers."""
    kernel_size: int = 5
    first_channels: int = 4
    second_channels: int = 8
    early_pool_size: int | None = 12
    """Rows left by mean pooling after the first convolution; None keeps all."""
    final_pool_factor: int = 2
    window_mean: bool = True
    """Whether the window mean is concatenated to the logarithm of Z."""
    metric_size: int | None = 16
    """The rank of a learnt linear metric on those features; None keeps the log-Euclidean one."""
    shift_steps: int = 3
    max_bandwidth: float | None = 0.35
    """The bound on the bandwidth. None also disables the standardisation of the features."""

    @property
    def min_regions(self) -> int:
        """The fewest regions that leave a 2 x 2 matrix after both convolutions."""
        return 2 * self.kernel_size if self.cnn and not self.head_size else 2

    def validate_fields(self) -> None:
        """Raise ``DataError`` if a size or the bandwidth is out of range."""
        if self.head_size is not None:
            check_integer("architecture.head_size", self.head_size, 1)
            for name in _CONVOLUTION_FIELDS:
                if (value := getattr(self, name)) != getattr(Architecture, name):
                    raise DataError(f"architecture.{name} is {value}, which needs head_size=None.")
        check_integer("architecture.kernel_size", self.kernel_size, 3)
        if self.kernel_size % 2 == 0:
            raise DataError(
                f"architecture.kernel_size is {self.kernel_size}; expected an odd size."
            )
        minima = {"first_channels": 1, "second_channels": 1, "final_pool_factor": 1}
        if self.early_pool_size is not None:
            minima["early_pool_size"] = self.kernel_size + 1 if self.cnn else 2
        if self.metric_size is not None:
            minima["metric_size"] = 1
        for name, minimum in (minima | {"shift_steps": 0}).items():
            check_integer(f"architecture.{name}", getattr(self, name), minimum)
        if self.max_bandwidth is not None:
            check_positive("architecture.max_bandwidth", self.max_bandwidth)

    def count_encoded_features(self, n_regions: int) -> int:
        """Return the length of the flattened logarithm of Z for windows of ``n_regions``."""
        border = self.kernel_size - 1 if self.cnn else 0
        rows = min(n_regions - border, self.early_pool_size or n_regions) - border
        rows = max(2, rows // self.final_pool_factor)
        return (self.second_channels if self.cnn else 1) * rows * (rows + 1) // 2


PUBLISHED = Architecture(
    head_size=None, early_pool_size=None, window_mean=False, metric_size=None, max_bandwidth=None
)
"""The paper's network, with its 2,928 parameters."""


class GeometricNetwork(WindowNetwork):
    """Encodes each window of ``n_regions`` as a point, and applies mean shift to a run's points.

    ``architecture`` gives the layers, and ``generator`` draws their initial weights.
    """

    def __init__(
        self, architecture: Architecture, n_regions: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.architecture = architecture
        size = architecture.kernel_size
        channels = [1, architecture.first_channels, architecture.second_channels]
        channels = channels if architecture.cnn else [1]

        def create_weights(*shape: int) -> nn.Parameter:
            return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape), generator=generator))

        attention_channels = channels if architecture.attention else []
        self.attention = nn.ParameterList(
            create_weights(n, n, size, size) for n in attention_channels
        )
        layers = pairwise(channels)
        self.convolution = nn.ParameterList(create_weights(b, a, size, size) for a, b in layers)
        self.mean_shift = MeanShift(architecture.shift_steps, architecture.max_bandwidth)
        if architecture.metric_size:
            self._n_encoded = architecture.count_encoded_features(n_regions)
            n_features = self._n_encoded + n_regions * architecture.window_mean
            self.metric = create_weights(n_features, architecture.metric_size)

    def shift_features(self, features: Tensor) -> Tensor:
        """Map one run's ``features``, the encoded windows and then their means, to points."""
        if self.architecture.metric_size:
            encoded, means = features.tensor_split([self._n_encoded], dim=1)
            features = torch.cat(
                [_ENCODED_WEIGHT * standardise_features(encoded), standardise_features(means)], 1
            )
            features = features @ self.metric.to(features.dtype)
        return self.mean_shift(
            standardise_features(features) if self.mean_shift.max_bandwidth else features
        )

    def reduce_windows(self, windows: Tensor) -> Tensor:
        """Apply the first attention and convolution, and the early pooling, to ``windows``."""
        matrices = self._apply_attention(windows[:, None], 0)
        size = self.architecture.early_pool_size or windows.shape[-1]
        if not self.architecture.cnn:
            return spd.pool_matrices(matrices, size)
        return convolve_and_pool(matrices, build_spd_kernels(self.convolution[0]), size)

    def encode_matrices(self, reduced: Tensor) -> Tensor:
        """Return the flattened logarithm of the paper's Z for the ``reduced`` windows.

        Z is block-diagonal and is never assembled.
        """
        matrices = reduced.double()  # From here on, float32 cannot resolve the small eigenvalues.
        if self.architecture.cnn:
            matrices = self._apply_attention(spd.normalise_matrices(matrices), 1).exp()
            matrices = convolve_matrices(matrices, build_spd_kernels(self.convolution[1]))
            matrices = self._apply_attention(spd.normalise_matrices(matrices), 2).exp()
        logarithms = spd.compute_matrix_log(matrices)
        size = max(2, logarithms.shape[-1] // self.architecture.final_pool_factor)
        return spd.vectorise_matrices(spd.pool_matrices(logarithms, size)).flatten(1)

    def compute_input_attention(self, windows: Tensor) -> Tensor:
        """Return the first attention map of ``windows``: ``(batch, regions, regions)``."""
        return apply_attention(
            windows[:, None], build_spd_kernels(self.attention[0]), windows.new_ones(())
        )[:, 0]

    def _apply_attention(self, matrices: Tensor, layer: int) -> Tensor:
        if not self.architecture.attention:
            return matrices
        return apply_attention(matrices, build_spd_kernels(self.attention[layer]), matrices)
