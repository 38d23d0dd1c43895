"""Simulated runs with known states, in random order and of random length."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

STATE_NAMES = np.array(list("abcdef"))


class StateSimulator:
    """Each of ``n_states`` has three modules of correlated regions, and a mean over ``n_regions``.

    ``coupling`` scales the modules' signals, and ``activation`` the means. ``lengths`` is the range
    of visit lengths in volumes.
    """

    def __init__(self, n_regions=24, n_states=3, coupling=1.0, activation=0.0, lengths=(30, 70)):
        rng = np.random.default_rng(5)
        self.modules = np.array([rng.permutation(n_regions) % 3 for _ in range(n_states)])
        self.means = activation * rng.normal(size=(n_states, n_regions))
        self.coupling, self.lengths = coupling, lengths

    def simulate_run(self, seed, n_visits=2):
        """Return the run of ``seed``, with ``n_visits`` to each state, and its labels."""
        rng, n_states = np.random.default_rng(seed), len(self.means)
        order = np.concatenate([rng.permutation(n_states) for _ in range(n_visits)])
        codes = np.repeat(order, rng.integers(*self.lengths, len(order)))
        signals = np.take_along_axis(rng.normal(size=(len(codes), 3)), self.modules[codes], 1)
        noise = 0.8 * rng.normal(size=signals.shape)
        return self.coupling * signals + self.means[codes] + noise, STATE_NAMES[codes]

    def simulate_runs(self, seeds, n_visits=2):
        """Return the runs of ``seeds``, with ``n_visits`` to each state, and their labels."""
        return tuple(zip(*(self.simulate_run(seed, n_visits) for seed in seeds), strict=True))

    def compute_ari(self, predict, n_visits=2):
        """Return the mean adjusted Rand index of ``predict`` on held-out runs of ``n_visits``."""
        held_out = zip(*self.simulate_runs(range(100, 104), n_visits), strict=True)
        return np.mean([adjusted_rand_score(states, predict(run)) for run, states in held_out])

    def compute_accuracy(self, model):
        """Return the pooled accuracy of ``model`` on held-out runs."""
        runs, states = self.simulate_runs(range(100, 104))
        predicted = [model.conditions_[model.predict_proba(run).argmax(axis=1)] for run in runs]
        return np.mean(np.concatenate(predicted) == np.concatenate(states))
