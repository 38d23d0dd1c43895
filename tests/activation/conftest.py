from functools import cache

import pytest

from benchmarks.activation.simulation import Simulation, draw_samples


@pytest.fixture(scope="session")
def simulate_samples():
    """A function from a scenario to its training and test subjects, on a coarse mesh."""

    @cache
    def simulate(scenario):
        return draw_samples(Simulation(scenario, 7, n_maps=4, n_divisions=8, n_volumes=240), 16, 8)

    return simulate
