"""Models that warp the group's maps by a subject's rest data, and use no task residuals.

Each returns ``(locations, maps)``, from which the training subjects' mean is subtracted later.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import linalg, spatial

from bidsapp.activation.stack.template import Deviation, GroupTemplate
from bidsapp.activation.tiles import get_tile_indices
from bidsapp.core.arrays import compute_sums_of_squares
from bidsapp.core.fitted import Fitted

FLOW_PENALTIES = (1.0, 2.0, 5.0)
TEMPERATURES = (0.1, 0.5)
"""Relative to the mean squared distance between the subject's features and the group's."""

_NEIGHBOURHOOD_FRACTION = 1 / 500  # Of the brain: a radius of about 14 mm on the 32k spheres.
_MIN_NEIGHBOURS = 24
_RADIUS_IN_SDS = 1.7


def compute_flows(
    subject: Deviation, maps: np.ndarray, penalties: Sequence[float] = FLOW_PENALTIES
) -> list[np.ndarray]:
    """Return ``S (S + k I)^-1 maps`` for each ``k`` in ``penalties``.

    This is the part of the ``(locations, maps)`` ``maps`` that the rest covariance S of ``subject``
    explains. Off the diagonal it is ridge partial regression. ``k`` is relative to the mean
    eigenvalue.
    """
    gram, loadings = subject.mode_gram, subject.modes.T @ maps
    ridge = np.diag(np.full(len(gram), gram.diagonal().mean()))
    return [
        subject.modes @ linalg.cho_solve(linalg.cho_factor(gram + k * ridge), loadings)
        for k in penalties
    ]


def regress_out_networks(maps: np.ndarray, template: GroupTemplate) -> np.ndarray:
    """Return the ``(locations, maps)`` ``maps`` with the features of ``template`` regressed out.

    Subjects differ greatly in whole networks, but rest predicts the finer pattern better.
    """
    return maps - template.features_ @ (template.inverse_gram_ @ (template.features_.T @ maps))


class SoftMatch(Fitted):
    """The group's maps, averaged over nearby locations whose features match the subject's."""

    def fit(self, blocks: np.ndarray, points: np.ndarray) -> Self:
        """Find the candidate locations of each block, a small tile, and return the model.

        ``blocks`` holds each location's block index, and ``points`` its coordinates.
        """
        tree, indices = spatial.KDTree(points), get_tile_indices(blocks)
        n_neighbours = max(_MIN_NEIGHBOURS, round(_NEIGHBOURHOOD_FRACTION * len(points)))
        n_neighbours = min(len(points), n_neighbours)
        centres = np.array([points[block].mean(axis=0) for block in indices])
        radius = np.median(tree.query(centres, n_neighbours)[0][:, -1]) / _RADIUS_IN_SDS
        n_candidates = min(len(points), 2 * n_neighbours + 2 * len(points) // len(indices))
        self.candidates_ = tree.query(centres, n_candidates)[1].astype(np.int32)
        scale = max(radius, 0.01 * points.std(), 1e-6)
        self.blocks_, self.points_ = blocks, ((points - points.mean(axis=0)) / scale).astype("f4")
        return self

    def predict(self, subject: Deviation, template: GroupTemplate) -> np.ndarray:
        """Return ``(temperatures, locations, maps)``: the maps of ``template`` for ``subject``.

        The weights are a Gaussian kernel on features and position. Up to a constant, its logarithm
        is one product: ``[x, 1] . [y, -y'y / 2]``.
        """
        ones, n_features = np.ones((len(self.points_), 1), np.float32), subject.features.shape[1]
        queries = np.hstack([template.features_ + subject.features, ones, self.points_, ones])
        keys = np.hstack(
            [*_append_half_squares(template.features_), *_append_half_squares(self.points_)]
        )
        variance = max(
            compute_sums_of_squares(subject.features).sum() / subject.covered.sum(), 1e-6
        )
        scales = np.ones((len(TEMPERATURES), 1, queries.shape[1]), np.float32)
        scales[..., : n_features + 1] /= variance * np.reshape(TEMPERATURES, (-1, 1, 1))
        maps = np.hstack([template.maps_, ones])
        sums = np.empty((len(TEMPERATURES), *maps.shape), np.float32)
        for block, candidates in zip(get_tile_indices(self.blocks_), self.candidates_, strict=True):
            scaled_queries = (scales * queries[block]).reshape(-1, queries.shape[1])
            weights = scaled_queries @ keys.take(candidates, axis=0).T
            weights -= weights.max(axis=1, keepdims=True)
            np.exp(weights.clip(-30, 0, out=weights), out=weights)  # Denormals would be slow.
            block_sums = weights @ maps.take(candidates, axis=0)
            sums[:, block] = block_sums.reshape(len(sums), len(block), -1)
        return sums[..., :-1] / sums[..., -1:]


def _append_half_squares(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values, -compute_sums_of_squares(values.T)[:, None] / 2
