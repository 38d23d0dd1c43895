"""Co-activation patterns, LEiDA, their k-means, and the choice of the state count."""

import numpy as np
import pytest
from scipy import signal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize, scale

from bidsapp import CoactivationStates, LeidaStates, load_model, save_model
from bidsapp.states import patterns
from bidsapp.states.runs import StandardisedRun
from bidsapp.states.stability import compute_agreement, select_state_count
from tests.states.simulation import StateSimulator

SIMULATOR = StateSimulator(40, 4, coupling=0.3, activation=0.7, lengths=(5, 15))
RUNS, STATES = SIMULATOR.simulate_runs(range(6), n_visits=4)


@pytest.fixture(scope="module")
def caps():
    return CoactivationStates().fit(RUNS, STATES)


def test_caps_recover_the_state_count_the_labels_and_the_maps(caps):
    summary = caps.summary()
    assert (summary["n_states"], len(summary["tried"])) == (4, 9)
    assert summary["stability"] > 0.95
    assert SIMULATOR.compute_accuracy(caps) > 0.95
    values, states = np.vstack([scale(run) for run in RUNS]), np.concatenate(STATES)
    expected = [values[states == name].mean(axis=0) for name in caps.conditions_]
    np.testing.assert_allclose(caps.patterns_, expected, atol=0.05)
    assert (np.diff(np.bincount(np.concatenate(caps.predict(RUNS)))[1:]) <= 0).all()


def test_inertia_equals_that_of_scikit_learn(caps):
    points = normalize(np.vstack([scale(run) for run in RUNS]))
    expected = KMeans(4, n_init=10, random_state=0).fit(points).inertia_ / len(points)
    assert caps.inertia_ == pytest.approx(expected, rel=1e-4)
    assert caps.score(RUNS) == pytest.approx(-expected, rel=1e-4)


def test_streaming_passes_reach_the_centres_of_all_volumes(caps, monkeypatch):
    monkeypatch.setattr(patterns, "_SAMPLE_VOLUMES", 300)
    model = CoactivationStates(n_states=4).fit(RUNS)
    np.testing.assert_allclose(model.centres_, caps.centres_, atol=0.002)


def test_states_of_noise_are_reported_as_unstable(rng, caplog):
    model = CoactivationStates(n_states=3).fit(rng.normal(size=(4, 100, 20)))
    assert model.summary()["stability"] < 0.2
    assert "unstable" in caplog.text


@pytest.mark.parametrize(
    ("stabilities", "expected"),
    [
        ({2: 1.0, 3: 0.6, 4: 1.0, 5: 0.93}, 4),
        ({2: 0.85, 3: 0.3, 4: 0.8, 5: 0.7}, 4),
        ({2: -0.1}, 2),
    ],
)
def test_largest_nearly_stable_count_is_selected(stabilities, expected):
    assert select_state_count(stabilities) == expected


def test_agreement_is_the_adjusted_rand_index_and_zero_for_one_state(rng):
    first = rng.integers(4, size=200)
    second = np.where(rng.random(200) < 0.3, 0, first)
    assert compute_agreement(first, second, 4) == pytest.approx(adjusted_rand_score(first, second))
    assert compute_agreement(0 * first, 0 * first, 4) == 0


def test_leading_eigenvectors_equal_those_of_the_coherence_matrices(rng):
    run = StandardisedRun(rng.normal(size=(60, 9)))
    phases = np.angle(signal.hilbert(run.values, axis=0))
    expected = np.linalg.eigh(np.cos(phases[:, :, None] - phases[:, None]))[1][..., -1]
    expected[(expected > 0).mean(axis=1) > 0.5] *= -1
    np.testing.assert_allclose(patterns.compute_leading_eigenvectors(run), expected, atol=1e-3)


def test_leida_recovers_planted_antiphase_networks(rng):
    signs = np.where(np.arange(15) // 5 == np.arange(3)[:, None], -1, 1)
    codes = np.array([rng.permutation(3).repeat(60) for _ in range(4)])
    carrier = np.sin(0.6 * np.arange(180))[:, None]
    runs = signs[codes] * carrier + 0.1 * rng.normal(size=(4, 180, 15))
    runs[0, 20:22] = np.nan
    model = LeidaStates(n_states=3).fit(runs, codes)
    assert model.score(runs, codes) > 0.95
    assert (np.sign(model.patterns_) == -signs[model.conditions_]).all()


@pytest.mark.parametrize("model_class", [CoactivationStates, LeidaStates])
def test_stored_model_labels_censored_and_uncovered_data_alike(model_class, tmp_path):
    runs = [run.copy() for run in RUNS]
    for run in runs:
        run[:, 3], run[[0, 7, 8]] = np.nan, np.nan
    model = model_class(n_states=3).fit(runs)
    save_model(model, tmp_path / "model", repetition_time=2)
    loaded = load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(runs[0]), model.predict_proba(runs[0]))
    assert np.flatnonzero(loaded.predict(runs[0]) == 0).tolist() == [0, 7, 8]
    assert np.flatnonzero(np.isnan(loaded.patterns_[0])).tolist() == [3]
    assert loaded.summary() == model.summary()


@pytest.mark.parametrize(("n_states", "message"), [(1, "n_states is 1"), (40, "lower --n-states")])
def test_invalid_state_count_is_rejected(n_states, message):
    with pytest.raises(ValueError, match=message):
        CoactivationStates(n_states=n_states).fit(RUNS)
