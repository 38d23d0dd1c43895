import numpy as np
import pytest
from hmmlearn import hmm
from scipy import signal
from sklearn.metrics import adjusted_rand_score

from bidsapp.errors import DataError
from bidsapp.states.hmm import HiddenMarkovStates, markov
from bidsapp.states.hmm.markov import GaussianHMM
from bidsapp.states.runs import StandardisedRun
from tests.states.simulation import StateSimulator


def to_hmmlearn(model):
    reference = hmm.GaussianHMM(len(model.means_), "full", init_params="", n_iter=50, tol=1e-3)
    reference.startprob_, reference.transmat_ = model.initial_probabilities_, model.transitions_
    reference.means_, reference.covars_ = model.means_, model.covariances_
    return reference


def test_posteriors_and_the_optimum_agree_with_hmmlearn(rng):
    runs, _ = StateSimulator(6, activation=0.3, lengths=(5, 30)).simulate_runs(range(6), n_visits=6)
    model = GaussianHMM().fit(runs, 3, 4, rng)
    reference, posteriors = to_hmmlearn(model), model.compute_posteriors(runs[0])
    log_likelihood, probabilities = reference.score_samples(runs[0])
    assert posteriors.log_likelihood == pytest.approx(log_likelihood)
    np.testing.assert_allclose(posteriors.probabilities, probabilities, atol=1e-9)
    reference.fit(np.vstack(runs), list(map(len, runs)))
    np.testing.assert_allclose(model.transitions_, reference.transmat_, atol=0.003)
    np.testing.assert_allclose(model.covariances_, reference.covars_, atol=0.02)


@pytest.mark.parametrize(
    "simulator",
    [
        StateSimulator(12, 4, lengths=(8, 25)),
        StateSimulator(30, 2, coupling=0, activation=0.5, lengths=(5, 15)),
    ],
)
def test_state_count_is_recovered_for_any_seed(simulator):
    runs, _ = simulator.simulate_runs(range(8), n_visits=8)
    first, second = (HiddenMarkovStates(seed=seed).fit(runs) for seed in (1, 2))
    assert len(first.states_) == len(second.states_) == len(simulator.means)
    assert first.summary()["observations"] == "volumes"
    assert simulator.compute_ari(first.predict, n_visits=8) > 0.85
    assert np.mean(first.predict(runs[0]) == second.predict(runs[0])) > 0.99


def test_window_observations_recover_slow_connectivity_states():
    simulator = StateSimulator(lengths=(60, 100))
    model = HiddenMarkovStates(n_states=3, observations="windows").fit(
        simulator.simulate_runs(range(6))[0]
    )
    assert simulator.compute_ari(model.predict) > 0.8
    assert model.conditions_.tolist() == [""] * 3


def test_fit_on_single_run_orders_states_by_occupancy():
    run, states = StateSimulator(8, activation=1).simulate_run(0, n_visits=4)
    labels = HiddenMarkovStates(n_states=3).fit([run]).predict(run)
    assert adjusted_rand_score(states, labels) > 0.95
    assert (np.diff(np.bincount(labels)[1:]) <= 0).all()


def test_score_without_labels_is_log_likelihood_per_uncensored_volume():
    runs, _ = StateSimulator(6, activation=1).simulate_runs(range(3))
    model = HiddenMarkovStates(n_states=3, observations="volumes").fit(runs)
    sequences = [model.extractor_.transform(StandardisedRun(run)) for run in runs]
    lengths = list(map(len, runs))
    expected = to_hmmlearn(model.hmm_).score(np.vstack(sequences), lengths) / sum(lengths)
    assert model.score(runs) == pytest.approx(expected)
    padded = [np.vstack([run, np.full((50, 6), np.nan)]) for run in runs]
    assert model.score(padded) == pytest.approx(expected)


def test_fit_rejects_too_few_volumes(rng):
    with pytest.raises(DataError, match="Add runs, or lower --n-states"):
        HiddenMarkovStates(n_states=5).fit(rng.normal(size=(2, 60, 8)))


def test_fit_is_invariant_to_batch_and_cache_size(monkeypatch):
    runs, _ = StateSimulator(6, activation=0.3, lengths=(5, 30)).simulate_runs(range(6), n_visits=3)
    runs[2][10:14] = np.nan
    models = []
    for batch_volumes, cached_volumes in ((1, 0), (150, 200), (10**6, 10**6)):
        monkeypatch.setattr(markov, "_BATCH_VOLUMES", batch_volumes)
        monkeypatch.setattr(markov, "_CACHED_VOLUMES", cached_volumes)
        models.append(GaussianHMM().fit(runs, 3, 2, np.random.default_rng(0)).to_arrays())
    for name, values in models[0].items():
        np.testing.assert_allclose([arrays[name] for arrays in models[1:]], [values] * 2, atol=1e-8)


def test_subject_specific_covariances_do_not_become_states(rng):
    mixings = rng.normal(size=(2, 6, 6))
    runs = [rng.normal(size=(150, 6)) @ mixings[index % 2] for index in range(6)]
    model = HiddenMarkovStates(n_states=2, observations="volumes").fit(runs)
    labels = np.concatenate(model.predict(runs))
    assert adjusted_rand_score(np.arange(6).repeat(150) % 2, labels) < 0.05


def test_stationary_data_fall_back_on_activation_states_that_replicate(rng):
    sources = signal.lfilter([1], [1, -0.7], rng.normal(size=(8, 150, 6)), axis=1)
    runs = sources + 2 * sources[..., :1]
    models = [HiddenMarkovStates(n_states=2, window=80).fit(half) for half in (runs[:4], runs[4:])]
    assert [model.summary()["observations"] for model in models] == ["activation"] * 2
    assert adjusted_rand_score(*(np.concatenate(model.predict(runs)) for model in models)) > 0.6
