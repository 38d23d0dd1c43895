"""Decoding of runs whose block order differs from that of the training runs.

With one order for all subjects, a block's pattern also holds its neighbours and its position in
the run. Cross-validation cannot expose that, so it overrates the decoder on any other order.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from bidsapp.core.fitted import Fitted
from bidsapp.states.chain import Chain
from bidsapp.states.decoder import durations
from bidsapp.states.decoder.blending import (
    BlendSelector,
    blend_experts,
    calibrate_probabilities,
    sum_experts,
)

_MAX_STATE_PAIRS = 64
_MIN_SHARED_TRIPLES = 0.9
_UNSEEN_ORDER_EXPONENT = 0.5
"""Tempers the probabilities in an unseen order. Training runs in one order cannot estimate it."""


def find_fixed_order(run_codes: Sequence[np.ndarray], subjects: Sequence[str]) -> np.ndarray | None:
    """Return the states of every three consecutive visits in ``run_codes``: ``(triples, 3)``.

    Returns None unless the order is fixed: the runs' ``subjects`` share their triples, and those
    are at most half of all possible ones.
    """
    sequences = [durations.list_visits([codes])[:, 0] for codes in run_codes]
    triples = np.vstack([np.column_stack([s[:-2], s[1:-1], s[2:]]) for s in sequences])
    if not len(triples):
        return None
    owners = pd.Series(np.repeat(subjects, [len(s[2:]) for s in sequences]))
    groups, n_states = owners.groupby(list(triples.T)), triples.max() + 1
    is_fixed = (
        (groups.transform("nunique") > 1).mean() >= _MIN_SHARED_TRIPLES
        and groups.ngroups <= n_states * (n_states - 1) ** 2 / 2
        and len(_index_pairs(triples)[0]) <= _MAX_STATE_PAIRS
    )
    return triples if is_fixed else None


class OrderFreeBlend(Fitted):
    """A second blend, of the experts that depend least on the neighbouring blocks."""

    def fit(self, triples: np.ndarray, selector: BlendSelector, weights: tuple[float, ...]) -> Self:
        """Store the ``triples`` of ``find_fixed_order``, and fit the blend with ``selector``.

        The search starts from the expert ``weights``, and those that are zero stay zero.
        """
        weights, duration_model = selector.select_blend(weights, np.flatnonzero(weights).tolist())
        self.triples_, self.weights_ = triples, np.array(weights, float)
        self.duration_model_ = np.array(duration_model)
        self.calibration_ = selector.fit_calibration(
            selector.compute_posteriors(weights, duration_model)
        )
        return self

    def revise_probabilities(
        self,
        probabilities: np.ndarray,
        log_likelihoods: Sequence[np.ndarray],
        visits: np.ndarray,
        phase_starts: np.ndarray,
    ) -> np.ndarray:
        """Replace a run's ``probabilities`` by this blend's, as far as its order is unseen.

        ``log_likelihoods`` and ``phase_starts`` are as in ``blend_experts``, and ``visits`` are
        those of the training runs.
        """
        n_states, weights = probabilities.shape[1], self.weights_.tolist()
        chains = durations.build_chains(visits, n_states, self.duration_model_.item())
        posteriors = blend_experts(log_likelihoods, weights, chains, phase_starts)
        tempered = calibrate_probabilities(
            posteriors, self.calibration_ * [_UNSEEN_ORDER_EXPONENT, 1]
        )
        total = sum_experts(log_likelihoods, weights, len(phase_starts) + 1)
        evidence = self._compute_order_evidence(total, phase_starts, chains[-1])
        trained_order_probability = special.expit(evidence)
        return tempered + trained_order_probability * (probabilities - tempered)

    def _compute_order_evidence(
        self, log_likelihoods: np.ndarray, phase_starts: np.ndarray, chain: Chain
    ) -> float:
        """Return the log Bayes factor of the trained order against the free order of ``chain``.

        In the ordered chain a state depends on the two before it, and a run may start anywhere.
        """
        pairs, indices = _index_pairs(self.triples_)
        counts, states = np.full((len(pairs), len(pairs)), 1e-6), pairs[:, 1]
        np.add.at(counts, tuple(indices), 1)
        transition_matrix = counts / counts.sum(axis=1, keepdims=True)
        ordered = Chain(
            np.full(len(pairs), 1 / len(pairs)), transition_matrix, chain.hazards[states]
        )
        return (
            ordered.compute_posteriors(log_likelihoods[:, states], phase_starts).log_likelihood
            - chain.compute_posteriors(log_likelihoods, phase_starts).log_likelihood
        )


def _index_pairs(triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs in ``triples``, and the indices of each triple's two pairs."""
    pairs = np.vstack([triples[:, :2], triples[:, 1:]])
    pairs, indices = np.unique(pairs, return_inverse=True, axis=0)
    return pairs, indices.reshape(2, -1)
