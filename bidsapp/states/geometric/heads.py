"""The default geometric network: attention heads that are learnt congruences of SPD windows."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bidsapp.states.neural import spd
from bidsapp.states.neural.estimator import WindowNetwork
from bidsapp.states.neural.meanshift import MeanShift
from bidsapp.states.runs import compute_window_indices

if TYPE_CHECKING:
    from bidsapp.states.network import Architecture

QUERY_SCALE = 0.01
"""The SD of the initial queries."""

_SHRINKAGE = 0.3
_STRIDES_PER_WINDOW = 3
_KERNEL_RADIUS = 4
_CROSS_HEAD_SCALE = 0.3
_FIXED_FILTERS = 32


def compute_strided_centres(n_volumes: int, width: int, offset: int = 0) -> np.ndarray:
    """Return indices among ``n_volumes``, a third of a window's ``width`` apart.

    The first is ``offset`` modulo that stride.
    """
    stride = max(1, round(width / _STRIDES_PER_WINDOW))
    return np.arange(offset % stride, n_volumes, stride)


class HeadNetwork(WindowNetwork):
    """Has one attention head for each of ``n_conditions``, over ``n_components`` group components.

    Head k maps a window's second moment S of ``[x; 1]`` to the small SPD matrix ``W_k' S W_k``. Its
    response is the inner product of that matrix's logarithm with a query ``Q_k``. The softmax of
    the responses is the window's attention over the heads, and the point to cluster.

    If ``architecture`` has no attention, W is fixed to the leading components, and the points are
    the responses themselves. ``generator`` draws the initial weights.
    """

    def __init__(
        self,
        architecture: Architecture,
        n_components: int,
        n_conditions: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        assert architecture.head_size
        self.architecture = architecture
        self.filters: Tensor
        if architecture.attention:
            shape = n_components, n_conditions, min(architecture.head_size, n_components)
            decay = torch.arange(1, n_components + 1)[:, None, None].rsqrt()
            filters = torch.randn(shape, generator=generator) * decay
            self.filters = nn.Parameter(filters / filters.norm(dim=0))
        else:
            self.register_buffer("filters", torch.eye(n_components)[:, None, :_FIXED_FILTERS])
        size = self.filters.shape[-1] + 1
        queries = torch.randn((n_conditions, size, size), generator=generator)
        self.queries = nn.Parameter(QUERY_SCALE * queries)
        self.bias = nn.Parameter(torch.zeros(n_conditions))
        if architecture.cnn:
            self.kernels = nn.Parameter(
                torch.zeros(n_conditions, n_conditions, 2 * _KERNEL_RADIUS + 1)
            )
        self.mean_shift = MeanShift(architecture.shift_steps, architecture.max_bandwidth)

    def compute_moments(self, components: Tensor, centres: np.ndarray, width: int) -> Tensor:
        """Return ``W_k' S W_k`` for the windows of ``width`` at ``centres`` of ``components``.

        The result is ``(centres, heads, size, size)``, and its last row holds the window's mean.
        """
        signals = torch.tensordot(components, self.scale_filters(components), 1)
        rows = torch.from_numpy(compute_window_indices(centres, width, len(components)))
        windows = functional.pad(signals, (0, 1), value=1).transpose(0, 1)[:, rows]
        return (windows.mT @ windows / width).transpose(0, 1)

    def scale_filters(self, components: Tensor) -> Tensor:
        """Return the filters, scaled to give unit variance in a run's ``components``."""
        signals = torch.tensordot(components, self.filters, 1)
        return self.filters * signals.square().mean(0).clamp_min(1e-12).rsqrt()

    def compute_responses(self, moments: Tensor) -> Tensor:
        """Return ``(windows, conditions)`` for the ``moments`` of all strided windows of a run."""
        identity = torch.eye(moments.shape[-1], device=moments.device)
        logarithms = spd.compute_matrix_log((1 - _SHRINKAGE) * moments + _SHRINKAGE * identity)
        responses = ((logarithms - logarithms.mean(0)) * self.queries).sum((2, 3))
        if self.architecture.cnn:
            kernels = self._scale_kernels()
            responses = responses + functional.conv1d(responses.T, kernels, padding="same").T
        return responses + self.bias

    def shift_features(self, features: Tensor) -> Tensor:
        """Map the responses in ``features`` of one run to its points."""
        if self.architecture.attention:
            return self.mean_shift(features.softmax(1))
        centred = features - features.mean(1, keepdim=True)
        return self.mean_shift(centred / centred.square().sum(1).mean().sqrt())

    def decompose_responses(
        self, components: Tensor, axes: Tensor, masks: Tensor, weights: Tensor
    ) -> Tensor:
        """Return each edge's term in the attended heads' responses: ``(groups, regions, regions)``.

        A run's ``components`` lie on the ``(regions, components)`` ``axes``. Each row of ``masks``
        selects a group of volumes, and each row of ``weights`` is that group's attention over the
        heads. To first order, a term is the edge's weight times the deviation of its second moment
        from the run's. The diagonal also holds the term of the region's mean.
        """
        edge_weights, mean_weights = self.compute_input_weights(components, axes)
        signals, terms = components @ axes.T, []
        run_moment = signals.T @ signals / len(signals)
        for mask, head_weights in zip(masks, weights, strict=True):
            group = signals[mask]
            edges = torch.tensordot(head_weights, edge_weights, 1) * (
                group.T @ group / len(group) - run_moment
            )
            terms.append(edges + torch.diag(head_weights @ mean_weights * group.mean(0)))
        return torch.stack(terms)

    def compute_input_weights(self, components: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        """Return each head's first-order weights of a sustained change in the edges and the means.

        They are ``(heads, regions, regions)`` and ``(heads, regions)``, for a run's ``components``
        on ``axes``. The softmax ignores what all heads share, so the least weight is subtracted.
        """
        filters = torch.tensordot(axes, self.scale_filters(components), 1).transpose(0, 1)
        weighted = (1 - _SHRINKAGE) * filters @ (self.queries + self.queries.mT)[:, :-1]
        gains = torch.eye(len(self.bias), device=axes.device)
        if self.architecture.cnn:
            gains = gains + self._scale_kernels().sum(2)
        edges = torch.tensordot(gains, weighted[..., :-1] @ filters.mT / 2, 1)
        means = gains @ weighted[..., -1]
        return edges - edges.amin(0), means - means.amin(0)

    def _scale_kernels(self) -> Tensor:
        """A head's own past and future are learnt faster than those of the other heads."""
        is_same_head = torch.eye(len(self.kernels), device=self.kernels.device)[..., None]
        return self.kernels * (_CROSS_HEAD_SCALE + is_same_head)
