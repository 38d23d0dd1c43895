"""Semi-Markov chains over states and visit ages, and their forward-backward algorithm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike


class Posteriors(NamedTuple):
    """The result of the forward-backward algorithm, with the sequence's ``log_likelihood``."""

    probabilities: np.ndarray
    """``(volumes, states)`` posterior probabilities."""
    transition_counts: np.ndarray
    """``(states, states)`` expected counts of a visit to one state followed by one to another."""
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Chain:
    """A visit of age a, in volumes, ends with the probability ``hazards[state, a]``.

    The last age applies to all older visits. The first state is drawn from
    ``initial_probabilities``, and each later one from a row of ``transition_matrix``. With one age
    and hazards of one, this is an ordinary Markov chain.
    """

    initial_probabilities: np.ndarray
    transition_matrix: np.ndarray
    hazards: np.ndarray

    def compute_posteriors(
        self,
        log_likelihoods: np.ndarray,
        phase_starts: ArrayLike = (),
        starts: Sequence[int] = (0,),
    ) -> Posteriors:
        """Return the posteriors, given the ``(volumes, states, phases)`` ``log_likelihoods``.

        A visit's later phases begin at the ages in ``phase_starts``. The chain restarts at each of
        the volume indices in ``starts``.
        """
        by_phase = np.ascontiguousarray(log_likelihoods.transpose(2, 1, 0), float)
        maxima = by_phase.max(axis=(0, 1))
        floored = np.maximum(by_phase - maxima, -100)  # No path is ever impossible.
        likelihood = np.ascontiguousarray(np.exp(floored).transpose(2, 0, 1))
        hazards = np.ascontiguousarray(self.hazards.T)
        phases = np.searchsorted(phase_starts, np.arange(len(hazards)), "right")
        n_volumes, n_states = log_likelihoods.shape[:2]
        forward, normalisers = np.empty((n_volumes, *hazards.shape)), np.empty(n_volumes)
        exit_mass, entry_backward, probabilities = np.zeros((3, n_volumes, n_states))
        for rows in map(slice, starts, [*starts[1:], n_volumes], strict=True):
            model = likelihood[rows], phases, self.transition_matrix, hazards
            arguments = *model, forward[rows], normalisers[rows]
            buffers = np.ones(hazards.shape), np.ones(n_states)
            _run_forward_pass(*arguments, self.initial_probabilities.copy(), exit_mass[rows])
            _run_backward_pass(*arguments, *buffers, entry_backward[rows], probabilities[rows])
            exit_mass[rows.stop - 1] = 0
        transition_counts = self.transition_matrix * (exit_mass[:-1].T @ entry_backward[1:])
        log_likelihood = float(maxima.sum() + np.log(normalisers).sum())
        return Posteriors(probabilities, transition_counts, log_likelihood)


# The caller allocates every array, as allocation would triple the time that compiling takes.


@numba.njit(fastmath=True, error_model="numpy")
def _run_forward_pass(
    likelihood: np.ndarray,
    phases: np.ndarray,
    transition_matrix: np.ndarray,
    hazards: np.ndarray,
    forward: np.ndarray,
    normalisers: np.ndarray,
    entry_mass: np.ndarray,
    exit_mass: np.ndarray,
) -> None:
    """Fill ``forward[t, age, state]``, its ``normalisers``, and each state's ``exit_mass`` at t."""
    n_volumes, n_ages, n_states = forward.shape
    scale = 0.0
    for t in range(n_volumes):
        total = 0.0
        for a in range(n_ages):
            phase = phases[a]
            for k in range(n_states):
                mass = entry_mass[k] if a == 0 else 0.0
                if t and a:
                    mass = forward[t - 1, a - 1, k] * scale * (1 - hazards[a - 1, k])
                if t and a == n_ages - 1:
                    mass += forward[t - 1, a, k] * scale * (1 - hazards[a, k])
                mass = mass * likelihood[t, phase, k] if mass > 1e-200 else 0.0  # No denormals.
                forward[t, a, k] = mass
                exit_mass[t, k] += mass * hazards[a, k]
                total += mass
        normalisers[t], scale = total, 1 / total
        for k in range(n_states):
            exit_mass[t, k] *= scale
        for k in range(n_states):
            entry_mass[k] = 0.0
            for j in range(n_states):
                entry_mass[k] += exit_mass[t, j] * transition_matrix[j, k]


@numba.njit(fastmath=True, error_model="numpy")
def _run_backward_pass(
    likelihood: np.ndarray,
    phases: np.ndarray,
    transition_matrix: np.ndarray,
    hazards: np.ndarray,
    forward: np.ndarray,
    normalisers: np.ndarray,
    backward: np.ndarray,
    exit_backward: np.ndarray,
    entry_backward: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Fill ``probabilities``, and ``entry_backward``: the backward message of a new visit at t."""
    n_volumes, n_ages, n_states = forward.shape
    for t in range(n_volumes - 1, -1, -1):
        scale = 1 / normalisers[t]
        for a in range(n_ages):
            phase, next_age = phases[a], a + 1 if a + 1 < n_ages else a
            for k in range(n_states):
                beta = (
                    backward[next_age, k] * (1 - hazards[a, k]) + exit_backward[k] * hazards[a, k]
                )
                beta = beta * scale if forward[t, a, k] > 0 and beta > 1e-200 else 0.0
                probabilities[t, k] += forward[t, a, k] * beta
                backward[a, k] = beta * likelihood[t, phase, k]
        for k in range(n_states):
            entry_backward[t, k], exit_backward[k] = backward[0, k], 0.0
            for j in range(n_states):
                exit_backward[k] += transition_matrix[k, j] * backward[0, j]
