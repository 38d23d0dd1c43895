from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.states.chain import Chain
from bidsapp.states.decoder import durations


def compute_path_probability(path, chain, log_likelihoods, phase_starts):
    probability, time, previous = 1.0, 0, None
    for state, visit in groupby(path):
        probability *= (
            chain.initial_probabilities[state]
            if previous is None
            else chain.transition_matrix[previous, state]
        )
        length = len(list(visit))
        for age in np.arange(length).clip(max=chain.hazards.shape[1] - 1):
            probability *= np.exp(log_likelihoods[time, state, sum(age >= phase_starts)])
            time, length = time + 1, length - 1
            if time < len(path):
                hazard = chain.hazards[state, age]
                probability *= 1 - hazard if length else hazard
        previous = state
    return probability


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 4))
def test_posteriors_equal_sum_over_all_paths(seed, n_volumes, n_ages):
    rng = np.random.default_rng(seed)
    transition_matrix = rng.random((3, 3)) * (1 - np.eye(3))
    transition_matrix /= transition_matrix.sum(axis=1, keepdims=True)
    chain = Chain(rng.dirichlet(np.ones(3)), transition_matrix, rng.random((3, n_ages)))
    log_likelihoods, phase_starts = 3 * rng.normal(size=(n_volumes, 3, 2)), np.array([2])
    paths = np.array(list(product(range(3), repeat=n_volumes)))
    weights = np.array(
        [compute_path_probability(p, chain, log_likelihoods, phase_starts) for p in paths]
    )
    posteriors = chain.compute_posteriors(log_likelihoods, phase_starts)
    assert posteriors.log_likelihood == pytest.approx(np.log(weights.sum()))
    np.testing.assert_allclose(
        posteriors.probabilities, (np.eye(3)[paths].T @ weights).T / weights.sum()
    )


@pytest.mark.parametrize("log_duration_sd", [None, 0.3, 0.04])
def test_large_log_likelihoods_override_duration_prior(log_duration_sd):
    chain = durations.build_chain(np.array([[0, 30], [1, 30], [2, 30]]), 3, log_duration_sd)
    states = np.repeat([0, 1, 2, 0], [3, 2000, 1, 500])
    probabilities = chain.compute_posteriors(1e4 * np.eye(3)[states][..., None]).probabilities
    np.testing.assert_allclose(probabilities, np.eye(3)[states], atol=1e-9)


def test_chain_is_invariant_to_training_state_order():
    forward, other = (np.repeat(order, 20) for order in ([0, 1, 2, 0, 1, 2], [2, 1, 2, 0, 1, 0]))
    first, second = (
        durations.build_chain(durations.list_visits([c]), 3, 0.04) for c in (forward, other)
    )
    np.testing.assert_equal(vars(first), vars(second))
    assert first.hazards[0].argmax() in (19, 20, 21)


def test_unlabelled_volumes_join_nearest_visit():
    codes = np.array([-1, 0, 0, -1, -1, 1, -1, 1])
    assert durations.compute_visit_ages(codes).tolist() == [0, 1, 2, 3, 0, 1, 2, 3]
