import numpy as np
import pytest
from pyriemann.geometry.base import logm
from scipy.spatial.distance import pdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from bidsapp.errors import DataError
from bidsapp.states import embedding
from bidsapp.states.decoder import StateDecoder
from bidsapp.states.decoder.orders import find_fixed_order
from bidsapp.states.gaussians import ClassMoments, fit_discriminant
from tests.states.simulation import StateSimulator


def fit_decoder(simulator, n_runs=8):
    return StateDecoder(repetition_time=2).fit(*simulator.simulate_runs(range(n_runs)))


def test_activation_states_select_activation_experts_and_match_profiles():
    model = fit_decoder(simulator := StateSimulator(90, coupling=0, activation=0.15))
    weights = model.summary()["expert_weights"]
    assert simulator.compute_accuracy(model) > 0.95
    assert weights["activation"] + weights["phased_activation"] + weights["gaussian"] > 0.1
    assert model.states_.tolist() == ["a", "b", "c"]
    expected = simulator.means - simulator.means.mean(axis=0)
    assert np.corrcoef(model.profiles_.activation_.ravel(), expected.ravel())[0, 1] > 0.9


def test_connectivity_states_are_decoded_from_12_regions():
    model = fit_decoder(simulator := StateSimulator(12))
    assert simulator.compute_accuracy(model) > 0.95
    is_same_module, edges = (
        simulator.modules[:, :, None] == simulator.modules[:, None],
        ~np.eye(12, dtype=bool),
    )
    expected = (is_same_module - is_same_module.mean(axis=0))[:, edges]
    assert (
        np.corrcoef(model.profiles_.connectivity_[:, edges].ravel(), expected.ravel())[0, 1] > 0.95
    )


def test_probabilities_are_calibrated_where_the_signal_is_weak():
    model = fit_decoder(simulator := StateSimulator(12, coupling=0, activation=0.09), n_runs=20)
    runs, states = simulator.simulate_runs(range(100, 160))
    probabilities = np.vstack([model.predict_proba(run) for run in runs])
    is_correct, confidence = (
        model.decode_probabilities(probabilities) == np.concatenate(states),
        probabilities.max(axis=1),
    )
    assert 0.6 < is_correct.mean() < 0.93
    for indices in np.array_split(np.argsort(confidence), 3):
        assert is_correct[indices].mean() == pytest.approx(confidence[indices].mean(), abs=0.07)


def test_noise_with_fixed_schedule_predicts_majority_state(rng):
    schedule = np.repeat(list("abcabca"), 25)
    model = StateDecoder(repetition_time=1).fit(rng.normal(size=(20, 175, 30)), [schedule] * 20)
    assert set(model.decode_probabilities(model.predict_proba(rng.normal(size=(175, 30))))) == {"a"}
    assert model.summary()["beats_chance"] is False


def test_predict_generalises_to_new_block_orders_and_lengths():
    simulator = StateSimulator(activation=0.4)
    schedule = np.repeat([0, 1, 2, 0, 1, 2], 40)
    runs = [
        simulator.means[schedule] + np.random.default_rng(i).normal(size=(240, 24))
        for i in range(8)
    ]
    model = StateDecoder(repetition_time=1).fit(runs, [np.array(list("abc"))[schedule]] * 8)
    simulator.coupling = 0
    assert simulator.compute_accuracy(model) > 0.9


def test_only_runs_in_an_unseen_order_get_the_order_free_blend(rng):
    means = 0.2 * rng.normal(size=(5, 30))

    def simulate_runs(order, n_runs):
        codes = np.repeat(order * 2, 12)
        return means[codes] + rng.normal(size=(n_runs, len(codes), 30)), [codes] * n_runs

    model = StateDecoder(repetition_time=2).fit(*simulate_runs([0, 1, 2, 3, 4], 10))
    restored = StateDecoder(repetition_time=2).set_arrays(model.to_arrays())
    model.order_free_blend_ = None
    trained, unseen = simulate_runs([2, 3, 4, 0, 1], 4), simulate_runs([0, 2, 4, 1, 3], 4)
    expected = model.predict_proba(trained[0])
    np.testing.assert_allclose(restored.predict_proba(trained[0]), expected, atol=0.01)
    assert restored.score(*unseen) > max(0.9, model.score(*unseen))


def test_fixed_order_needs_shared_and_few_triples(rng):
    cycles = [np.repeat([0, 1, 0, 2] * 3, 5)] * 6
    assert len(np.unique(find_fixed_order(cycles, list("abcdef")), axis=0)) == 4
    assert find_fixed_order(cycles, list("aaaaaa")) is None
    assert find_fixed_order([np.repeat([0, 1] * 4, 5)] * 6, list("abcdef")) is None
    for n_states in (3, 9):
        shuffled = rng.integers(n_states, size=(6, 30)).repeat(5, axis=1)
        assert find_fixed_order(list(shuffled), list("abcdef")) is None


def test_fit_rejects_single_subject():
    with pytest.raises(DataError, match="only one training subject"):
        StateDecoder(repetition_time=1).fit(
            *StateSimulator().simulate_runs(range(2)), subjects=["x", "x"]
        )


def test_tangent_windows_have_log_euclidean_distances(rng):
    values = rng.normal(size=(40, 15))
    starts = (embedding.compute_window_centres(40, 8) - 4).clip(0, 32)
    windows = np.array([np.c_[values[start : start + 8], np.ones(8)] for start in starts])
    logs = logm(0.7 * windows.mT @ windows / 8 + 0.3 * np.eye(16))
    expected = pdist(logs.reshape(len(logs), -1))
    np.testing.assert_allclose(
        pdist(embedding.compute_tangent_windows(values, 8)), expected, atol=1e-5
    )


def test_streamed_discriminants_equal_scikit_learns(rng):
    classes = np.arange(90) % 3
    points = rng.normal(size=(90, 5)) + classes[:, None]
    unlabelled = rng.normal(size=(4, 5)), np.full(4, -1)
    moments = ClassMoments(
        [(points[:50], classes[:50]), unlabelled, (points[50:], classes[50:])], 3, True
    )
    reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(points, classes)
    weights = fit_discriminant(moments.means, moments.pooled_covariance, 0.3)
    np.testing.assert_allclose(
        weights, np.vstack([reference.coef_.T, reference.intercept_ + np.log(3)])
    )
