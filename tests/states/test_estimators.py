"""The contract that all state models share."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from bidsapp.errors import DataError
from bidsapp.registry import STATE_MODELS
from bidsapp.states.decoder import StateDecoder
from bidsapp.workflows.states.models import get_state_spec
from tests.states.simulation import StateSimulator

SIMULATOR = StateSimulator()
ACTIVATION_SIMULATOR = StateSimulator(coupling=0, activation=1)
"""For caps, whose states are mean patterns."""


def create_model(name, **options):
    model_class = get_state_spec(name).get_estimator_class()
    defaults = {"n_steps": 150, "repetition_time": 1}
    return model_class(**{k: v for k, v in defaults.items() if hasattr(model_class, k)} | options)


@pytest.fixture(scope="module", params=STATE_MODELS)
def model(request):
    simulator = ACTIVATION_SIMULATOR if request.param == "caps" else SIMULATOR
    runs, states = simulator.simulate_runs(range(8))
    runs[0][:, 3], runs[1][40:45], states[2][:20] = np.nan, np.nan, ""
    sample_mask = states[3] != "b"
    runs, states = [*runs, runs[3][sample_mask]], [*states, states[3][sample_mask]]
    return create_model(request.param).fit(runs, states)


def test_conditions_match_held_out_labels(model):
    """The harmonics of dge do not follow the states, and leida labels single volumes."""
    name = type(model).__name__
    simulator = ACTIVATION_SIMULATOR if name == "CoactivationStates" else SIMULATOR
    bounds = {"GraphEmbeddingStates": 0.45, "LeidaStates": 0.7}
    assert simulator.compute_accuracy(model) > bounds.get(name, 0.8)


def test_parameters_and_arrays_round_trip(model):
    run, _ = SIMULATOR.simulate_run(20)
    restored = type(model).from_parameters(json.loads(json.dumps(model.get_stored_parameters())))
    restored.set_arrays(model.to_arrays())
    np.testing.assert_array_equal(restored.predict_proba(run), model.predict_proba(run))
    assert restored.n_features_in_ == model.n_features_in_ == 24
    assert json.dumps(restored.summary()) == json.dumps(model.summary())


def test_clone_has_constructor_parameters_and_is_unfitted(model):
    unfitted, (run, states) = clone(model), SIMULATOR.simulate_run(20)
    assert isinstance(model, BaseEstimator)
    defaults = type(model)().get_params()
    changed = {name for name, value in model.get_params().items() if value != defaults[name]}
    assert changed <= {"n_steps", "repetition_time"}
    assert unfitted.get_params() == model.get_params()
    assert unfitted.set_params(seed=3).seed == 3
    for call in (
        lambda: unfitted.predict(run),
        lambda: unfitted.predict_proba([run]),
        lambda: unfitted.score([run], [states]),
        lambda: unfitted.states_,
        unfitted.summary,
        unfitted.to_arrays,
    ):
        with pytest.raises(NotFittedError):
            call()


def test_list_of_runs_gives_list_of_predictions_and_pooled_score(model):
    runs, states = SIMULATOR.simulate_runs([20, 21], n_visits=1)
    runs[0][:9], states[1][:30] = np.nan, ""
    probabilities = model.predict_proba(runs)
    np.testing.assert_equal(probabilities, [model.predict_proba(run) for run in runs])
    np.testing.assert_equal(model.predict(runs[:1]), [model.predict(runs[0])])
    predicted = model.conditions_[
        np.vstack([probabilities[0][9:], probabilities[1][30:]]).argmax(1)
    ]
    assert model.score(runs, states) == np.mean(predicted == np.r_[states[0][9:], states[1][30:]])


def test_predict_marks_censored_volumes(model):
    run, _ = SIMULATOR.simulate_run(21)
    run[:, 9], run[:, 7], run[[0, 50, 51]] = 1, np.nan, np.nan
    probabilities = model.predict_proba(run)
    assert probabilities.shape == (len(run), len(model.states_))
    censored_label = "" if isinstance(model, StateDecoder) else 0
    assert np.flatnonzero(model.predict(run) == censored_label).tolist() == [0, 50, 51]
    np.testing.assert_allclose(np.delete(probabilities, [0, 50, 51], 0).sum(axis=1), 1, atol=1e-5)


def test_predict_is_invariant_to_region_scale_and_offset(model, rng):
    run, _ = SIMULATOR.simulate_run(22)
    rescaled = 1000 + run * rng.uniform(1, 50, run.shape[1])
    assert np.mean(model.predict(rescaled) == model.predict(run)) > 0.99


def test_predict_rejects_wrong_region_count(model):
    with pytest.raises(DataError, match="23 regions, the model 24"):
        model.predict(SIMULATOR.simulate_run(0)[0][:, 1:])


def test_fit_accepts_data_frames_and_missing_labels():
    runs, states = SIMULATOR.simulate_runs(range(2))
    states = [pd.Series(labels).mask(np.arange(len(labels)) < 9) for labels in states]
    model = create_model("kmeans").fit(list(map(pd.DataFrame, runs)), states)
    assert model.conditions_.tolist() == ["a", "b", "c"]
    with pytest.raises(DataError, match="list of one or more runs"):
        create_model("kmeans").fit(runs[0])


@pytest.mark.parametrize("name", STATE_MODELS)
def test_only_supervised_models_require_labels(name):
    runs, states = SIMULATOR.simulate_runs(range(2))
    if not get_state_spec(name).is_supervised:
        assert set(create_model(name, n_states=2).fit(runs).predict(runs[0])) == {1, 2}
        return
    with pytest.raises(DataError, match="learns from known states"):
        create_model(name).fit(runs)
    with pytest.raises(DataError, match="one condition fills each run"):
        create_model(name).fit(runs, [np.full(len(labels), "a") for labels in states])


@pytest.mark.parametrize("name", ["geometric", "kmeans", "spdnet"])
def test_fit_rejects_window_longer_than_run(name):
    with pytest.raises(DataError, match="Lower --window"):
        create_model(name, window=900).fit(*SIMULATOR.simulate_runs(range(2)))
