"""Selection of the expert weights, duration model and calibration on out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize, special

from bidsapp.states.chain import Chain
from bidsapp.states.labels import encode_run_lengths

_WEIGHT_GRID = (0, 0.006, 0.012, 0.025, 0.05, 0.1, 0.2, 0.5, 1)
"""Mostly far below one, as the log-likelihoods of adjacent volumes are not independent."""
_MIN_BRIER_GAIN = 0.005
"""Smaller gains come from overfitting the training runs' timing, or from noise."""


def sum_experts(
    log_likelihoods: Sequence[np.ndarray], weights: Sequence[float], n_phases: int
) -> np.ndarray:
    """Sum each expert's ``log_likelihoods`` with ``weights`` to ``(volumes, states, n_phases)``."""
    total = np.zeros((*log_likelihoods[0].shape[:2], n_phases))
    for weight, expert_log_likelihoods in zip(weights, log_likelihoods, strict=True):
        if weight:
            total += weight * expert_log_likelihoods
    return total


def blend_experts(
    log_likelihoods: Sequence[np.ndarray],
    weights: Sequence[float],
    chains: Sequence[Chain],
    phase_starts: np.ndarray,
) -> np.ndarray:
    """Return the ``(volumes, states)`` posterior, averaged over ``chains`` by their likelihood.

    ``log_likelihoods`` and ``weights`` are as in ``sum_experts``, and ``phase_starts`` as in
    ``Chain.compute_posteriors``.
    """
    total = sum_experts(log_likelihoods, weights, len(phase_starts) + 1)
    results = [chain.compute_posteriors(total, phase_starts) for chain in chains]
    chain_weights = special.softmax([result.log_likelihood for result in results])
    return np.tensordot(chain_weights, [result.probabilities for result in results], axes=1)


def calibrate_probabilities(probabilities: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Raise ``(volumes, states)`` ``probabilities`` to a power, and mix them with a uniform one.

    ``calibration`` holds the exponent and the uniform weight. Neither reorders the states.
    """
    exponent, uniform_weight = calibration
    tempered = special.softmax(exponent * np.log(probabilities.clip(1e-30)), axis=1)
    return (1 - uniform_weight) * tempered + uniform_weight / probabilities.shape[1]


@dataclass(frozen=True, eq=False)
class OutOfFoldRun:
    """A training run's state ``codes``, with models that were fitted without its subject.

    It has the ``log_likelihoods`` of each expert, and the ``chains`` of each duration model.
    """

    log_likelihoods: Sequence[np.ndarray]
    chains: Mapping[str, Sequence[Chain]]
    codes: np.ndarray


class BlendSelector:
    """Scores blends on the labelled volumes of out-of-fold ``runs``, given the ``phase_starts``."""

    def __init__(self, runs: Sequence[OutOfFoldRun], phase_starts: np.ndarray) -> None:
        self._runs, self._phase_starts = runs, phase_starts
        codes = np.concatenate([run.codes for run in runs])
        self._is_labelled = codes >= 0
        self._codes = codes[self._is_labelled]

    def compute_posteriors(self, weights: Sequence[float], duration_model: str) -> np.ndarray:
        """Return ``(labelled volumes, states)`` for expert ``weights`` and ``duration_model``."""
        starts = self._phase_starts
        posteriors = [
            blend_experts(run.log_likelihoods, weights, run.chains[duration_model], starts)
            for run in self._runs
        ]
        return np.vstack(posteriors)[self._is_labelled]

    def select_blend(
        self, initial_weights: tuple[float, ...], indices: Sequence[int]
    ) -> tuple[tuple[float, ...], str]:
        """Return the expert weights and the duration model that greedy coordinate descent finds.

        From ``initial_weights``, it changes the duration model or one of the weights at
        ``indices`` at a time, while the Brier score improves.
        """
        duration_models = list(self._runs[0].chains)

        @cache
        def score_blend(blend: tuple[tuple[float, ...], str]) -> float:
            return float(self._compute_brier_scores(self.compute_posteriors(*blend)).mean())

        best = initial_weights, duration_models[0]
        while True:
            weights, duration_model = best
            candidates = [(weights, name) for name in duration_models] + [
                ((*weights[:i], weight, *weights[i + 1 :]), duration_model)
                for i in indices
                for weight in _list_candidate_weights(weights[i])
            ]
            candidate = min(candidates, key=score_blend)
            if score_blend(candidate) >= score_blend(best) - _MIN_BRIER_GAIN:
                return best
            best = candidate

    def fit_calibration(self, posteriors: np.ndarray) -> np.ndarray:
        """Return the calibration that minimises the log loss of ``posteriors``."""

        def compute_log_loss(calibration: np.ndarray) -> float:
            probabilities = calibrate_probabilities(posteriors, calibration)
            return float(-np.log(probabilities[np.arange(len(posteriors)), self._codes]).mean())

        return optimize.minimize(compute_log_loss, [1, 0.01], bounds=[(0.1, 3), (1e-4, 0.5)]).x

    def beats_baseline(self, posteriors: np.ndarray, baseline: np.ndarray) -> bool:
        """Return whether ``posteriors`` have a lower Brier score than the ``baseline`` ones.

        The difference must exceed two standard errors, with visits as the sampling units.
        """
        starts, _ = encode_run_lengths(self._codes)
        differences = self._compute_brier_scores(baseline) - self._compute_brier_scores(posteriors)
        gains = np.add.reduceat(differences, starts)
        return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))

    def _compute_brier_scores(self, posteriors: np.ndarray) -> np.ndarray:
        true_state_probabilities = posteriors[np.arange(len(posteriors)), self._codes]
        return np.einsum("tk,tk->t", posteriors, posteriors) - 2 * true_state_probabilities + 1


def _list_candidate_weights(weight: float) -> Sequence[float]:
    """Return every second grid value, and ``weight`` with its two neighbours in the grid."""
    index = _WEIGHT_GRID.index(weight)
    return (*_WEIGHT_GRID[::2], *_WEIGHT_GRID[max(index - 1, 0) : index + 2])
