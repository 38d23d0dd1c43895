"""The mean-shift RNN and the pairwise loss, on flattened matrix logarithms.

Under the log-Euclidean metric, geodesic distances and shifts are ordinary ones between
logarithms, so the paper's exponential and logarithm between steps cancel.
"""

import torch
from torch import Tensor, nn


def compute_squared_distances(points: Tensor) -> Tensor:
    """Return the ``(n, n)`` squared distances of ``(n, d)`` ``points``, from their Gram matrix."""
    gram = points @ points.T
    lengths = gram.diagonal()
    return (lengths[:, None] + lengths - 2 * gram).clamp_min(0)


def standardise_features(points: Tensor) -> Tensor:
    """Centre one run's ``points``, with equal column variances and a mean squared norm of one."""
    centred = points - points.mean(0)
    return centred / (centred.square().mean(0) * points.shape[1]).clamp_min(1e-30).sqrt()


class MeanShift(nn.Module):
    """``n_steps`` of blurring mean shift over one run, each with a learnable bandwidth.

    A bandwidth starts at half of ``max_bandwidth`` and stays below it. Unbounded, it grows until a
    run collapses to two or three points, which lowers the loss and merges the states. None gives
    the paper's unbounded bandwidth, which starts at 0.1.
    """

    def __init__(self, n_steps: int, max_bandwidth: float | None) -> None:
        super().__init__()
        self.max_bandwidth = max_bandwidth
        self.bandwidth_logits = nn.Parameter(torch.zeros(n_steps))

    def compute_bandwidths(self) -> Tensor:
        """Return the bandwidth of each step."""
        if self.max_bandwidth is None:
            return 0.1 * self.bandwidth_logits.exp()
        return self.max_bandwidth * self.bandwidth_logits.sigmoid()

    def forward(self, points: Tensor) -> Tensor:
        """Return the ``(n, d)`` ``points`` after all steps."""
        for bandwidth in self.compute_bandwidths():
            points = (
                torch.softmax(-compute_squared_distances(points) / bandwidth**2, dim=1) @ points
            )
        return points


def compute_pairwise_loss(points: Tensor, codes: Tensor, margin: float | None) -> Tensor:
    """Return the contrastive loss of ``(n, d)`` ``points`` with the state ``codes``.

    A pair within a state costs its squared distance, and another pair the square of what its
    distance lacks to ``margin``. A ``margin`` of None gives the paper's Equation 1 with its alpha
    of 0, as a mean over pairs. That loss has no lower bound.
    """
    first, second = torch.triu_indices(len(points), len(points), 1, device=points.device)
    distances = (compute_squared_distances(points)[first, second] + 1e-8).sqrt()
    is_same_state = codes[first] == codes[second]
    if margin is None:
        return torch.where(is_same_state, distances, -distances).mean()
    return torch.where(is_same_state, distances, (margin - distances).relu()).square().mean()
