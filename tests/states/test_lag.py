import numpy as np
import pytest

from bidsapp.states.lag import select_lag
from bidsapp.states.runs import StandardisedRun
from tests.states.simulation import StateSimulator


def select_simulated_lag(simulator, true_lag, n_subjects=10):
    runs, states = simulator.simulate_runs(range(n_subjects), n_visits=4)
    by_lag = {lag: [np.roll(labels, lag - true_lag) for labels in states] for lag in range(11)}
    return select_lag(list(map(StandardisedRun, runs)), by_lag, list(range(n_subjects)), 5)


@pytest.mark.parametrize("true_lag", [2, 8])
@pytest.mark.parametrize("options", [{"coupling": 0, "activation": 0.2}, {"coupling": 1}])
def test_planted_lag_is_recovered_from_activation_or_connectivity(options, true_lag):
    assert select_simulated_lag(StateSimulator(lengths=(10, 20), **options), true_lag) == true_lag


def test_noise_and_two_subjects_keep_the_default():
    assert select_simulated_lag(StateSimulator(coupling=0), 8) == 5
    assert select_simulated_lag(StateSimulator(activation=1), 8, n_subjects=2) == 5
