"""Selection of the number of hidden states, by fitting one model to each half of the subjects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsapp.core.progress import Progress
from bidsapp.states.hmm.markov import GaussianHMM
from bidsapp.states.stability import (
    Halves,
    compute_agreement,
    list_state_counts,
    select_state_count,
)

_MAX_STATES = 12
_N_STARTS = 4
_EARLY_STOP_STATES, _EARLY_STOP_STABILITY = 5, 0.25


@dataclass(frozen=True)
class Candidate:
    """The split-half scores of a model with ``n_states`` states."""

    n_states: int
    stability: float
    """The adjusted Rand index between the labels that the two models give to all volumes."""
    log_likelihood: float
    """Per volume, of each half under the other half's model."""


def score_candidates(
    splits: Sequence[Halves], n_states: int | None, covariance_type: str, rng: np.random.Generator
) -> list[Candidate]:
    """Return the median scores over ``splits`` of ``n_states``, or if None, of 2, 3, ... states.

    The search ends when likelihood or stability is past its peak, or if no count up to five is
    even weakly stable. ``covariance_type`` and ``rng`` are passed to ``GaussianHMM``. Raises
    ``DataError`` if a half has too few volumes.
    """
    candidates: list[Candidate] = []
    state_counts = list_state_counts(splits, n_states, _MAX_STATES)
    progress = Progress("Numbers of hidden states tried", len(state_counts))
    for state_count in state_counts:
        scores = [_score_split(halves, state_count, covariance_type, rng) for halves in splits]
        candidates.append(Candidate(state_count, *np.median(scores, axis=0).tolist()))
        progress.advance()
        most_likely, selected = _find_most_likely(candidates), select_candidate(candidates)
        if min(most_likely.n_states + 2, selected.n_states + 4) <= state_count:
            break
        max_stability = max(candidate.stability for candidate in candidates)
        if state_count >= _EARLY_STOP_STATES and max_stability < _EARLY_STOP_STABILITY:
            break
    return candidates


def select_candidate(candidates: Sequence[Candidate]) -> Candidate:
    """Return the largest of the ``candidates`` that is nearly as stable as the most stable one.

    Those larger than the most likely one are excluded. Likelihood alone keeps rising on real data,
    and stability alone favours two states.
    """
    max_states = _find_most_likely(candidates).n_states
    eligible = {c.n_states: c for c in candidates if c.n_states <= max_states}
    return eligible[select_state_count({count: c.stability for count, c in eligible.items()})]


def _find_most_likely(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.log_likelihood)


def _score_split(
    halves: Halves, n_states: int, covariance_type: str, rng: np.random.Generator
) -> list[float]:
    """Return the stability and the held-out log-likelihood per volume."""
    labels, log_likelihood = [], 0.0
    for index, training_half in enumerate(halves):
        model = GaussianHMM(covariance_type, tolerance=3e-4).fit(
            training_half, n_states, _N_STARTS, rng
        )
        results = [list(map(model.compute_posteriors, half)) for half in halves]
        log_likelihood += sum(result.log_likelihood for result in results[1 - index])
        probabilities = np.vstack([result.probabilities for half in results for result in half])
        labels.append(probabilities.argmax(axis=1))
    return [compute_agreement(labels[0], labels[1], n_states), log_likelihood / len(labels[0])]
