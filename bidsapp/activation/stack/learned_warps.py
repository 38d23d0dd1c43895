"""Warps with parameters from the training subjects. Their mean prediction is subtracted later."""

import numpy as np

from bidsapp.activation.stack.template import Deviation, GroupTemplate
from bidsapp.activation.stack.warps import compute_flows, regress_out_networks
from bidsapp.core.arrays import RunningMean, compute_sums_of_squares, divide_or_zero
from bidsapp.core.fitted import Fitted

MAX_FINGERPRINT_LOCATIONS = 1024
"""Up to this size, a subject's modes are complete, and a matrix of all pairs is small."""

_FLOW_PENALTY = 2.0
_TEMPERATURE = 0.06  # In units of the cosine between two fingerprints.
_SINKHORN_ITERATIONS = 3


class LearnedFlow(Fitted):
    """Predicts ``F W`` for a subject's flow operator F, and ``(locations, maps)`` sources W.

    ``sources_`` is the training subjects' mean of ``F r``, with their residuals r. That is the
    ridge regression of r on the rows of F, in the limit of a large penalty.
    """

    def initialise_sums(self, template: GroupTemplate) -> None:
        """Reset the sums over subjects, for the maps of ``template``."""
        self._sources, self._template = RunningMean(), template

    def add_subject(self, subject: Deviation, residuals: np.ndarray) -> None:
        """Add the deviation ``subject`` and its ``(locations, maps)`` task ``residuals``."""
        centred = residuals - residuals.mean(axis=0)
        rms = np.sqrt(compute_sums_of_squares(centred) / len(centred))
        fine = regress_out_networks(divide_or_zero(centred, rms), self._template)
        self._sources.add(compute_flows(subject, fine, [_FLOW_PENALTY])[0])

    def solve_weights(self) -> None:
        """Set ``sources_``, in the units of the maps, and free the sums."""
        scales = self._template.maps_.std(axis=0)
        self.sources_ = (self._sources.get_mean() * scales).astype(np.float32)
        del self._sources, self._template

    def predict(self, subject: Deviation) -> np.ndarray:
        """Return the ``(locations, maps)`` flow of the sources for the deviation ``subject``."""
        return compute_flows(subject, self.sources_, [_FLOW_PENALTY])[0]


class FingerprintMatch(Fitted):
    """The group's maps, moved to the subject's locations whose connectivity matches theirs.

    A location's fingerprint is its row of ridge partial regressions. An entropic optimal transport
    matches the subject's to the group's ``fingerprints_``, which are empty in a larger space than
    ``MAX_FINGERPRINT_LOCATIONS``.
    """

    def initialise_sums(self, template: GroupTemplate) -> None:
        """Reset the sums over subjects, for the locations of ``template``."""
        is_small = len(template.maps_) <= MAX_FINGERPRINT_LOCATIONS
        self._sums = np.zeros((len(template.maps_) * is_small,) * 2, np.float32)

    def add_subject(self, subject: Deviation) -> None:
        """Add the fingerprints of the deviation ``subject``."""
        if len(self._sums):
            self._sums += _compute_fingerprints(subject)

    def solve_weights(self) -> None:
        """Set ``fingerprints_``, and free the sums."""
        self.fingerprints_ = _normalise_rows(self._sums)
        del self._sums

    def predict(self, subject: Deviation, template: GroupTemplate) -> np.ndarray:
        """Return the ``(locations, maps)`` maps of ``template`` as ``subject`` would show them."""
        if not len(self.fingerprints_):
            return np.zeros_like(template.maps_)
        similarity = _normalise_rows(_compute_fingerprints(subject)) @ self.fingerprints_.T
        weights = np.exp((similarity - similarity.max(axis=1, keepdims=True)) / _TEMPERATURE)
        weights *= np.outer(subject.covered, template.covered_)
        for _ in range(_SINKHORN_ITERATIONS):
            weights = divide_or_zero(weights, weights.sum(axis=1, keepdims=True))
            weights = divide_or_zero(weights, weights.sum(axis=0))
        return divide_or_zero(weights @ template.maps_, weights.sum(axis=1, keepdims=True))


def _compute_fingerprints(subject: Deviation) -> np.ndarray:
    identity = np.eye(len(subject.modes), dtype=np.float32)
    return compute_flows(subject, identity, [_FLOW_PENALTY])[0] * (1 - identity)


def _normalise_rows(values: np.ndarray) -> np.ndarray:
    return divide_or_zero(values, np.linalg.norm(values, axis=1, keepdims=True))
