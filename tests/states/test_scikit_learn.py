"""The state models in scikit-learn's model selection, and their parameter validation."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score

from bidsapp.states.comparators.classical import KMeansStates
from bidsapp.states.decoder import StateDecoder
from bidsapp.states.geometric import GeometricStates
from bidsapp.states.hmm import HiddenMarkovStates
from bidsapp.states.network import Architecture
from tests.states.simulation import StateSimulator

RUNS, STATES = map(list, StateSimulator(10, activation=1).simulate_runs(range(6), n_visits=1))
SUBJECTS = [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    "model",
    [
        StateDecoder(repetition_time=2),
        GeometricStates(n_steps=2),
        HiddenMarkovStates(n_states=3, observations="volumes"),
        KMeansStates(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_cross_val_score_accepts_runs_of_different_lengths(model):
    scores = cross_val_score(model, RUNS, STATES, cv=2, error_score="raise")
    assert scores[0] == clone(model).fit(RUNS[3:], STATES[3:]).score(RUNS[:3], STATES[:3])


def test_grid_search_accepts_groups_and_numpy_parameters():
    grid = {"window": np.array([10, 20]), "seed": np.array([1])}
    search = GridSearchCV(GeometricStates(n_steps=1), grid, cv=GroupKFold(2), error_score="raise")
    search.fit(RUNS, STATES, groups=SUBJECTS, subjects=SUBJECTS)
    assert search.n_features_in_ == 10
    assert list(map(len, search.predict(RUNS))) == list(map(len, RUNS))
    assert json.loads(json.dumps(search.best_estimator_.get_stored_parameters()))["seed"] == 1


def test_grid_search_without_labels_selects_state_count_by_likelihood():
    search = GridSearchCV(HiddenMarkovStates(observations="volumes"), {"n_states": [2, 3]}, cv=2)
    assert search.fit(RUNS).best_params_ == {"n_states": 3}


def test_cross_val_predict_accepts_three_dimensional_array(rng):
    states = np.array([np.repeat(rng.permutation(3), 25) for _ in range(6)])
    runs = rng.normal(size=(3, 8))[states] + rng.normal(size=(6, 75, 8))
    predicted = cross_val_predict(StateDecoder(repetition_time=2), runs, states, cv=2)
    assert np.mean(predicted == states) > 0.9


@pytest.mark.parametrize(
    ("model_class", "name", "value"),
    [
        *((StateDecoder, "repetition_time", value) for value in (None, 0, -2, np.nan, "2")),
        *((KMeansStates, "window", value) for value in (0, 2.5, "auto")),
        *((HiddenMarkovStates, "n_states", value) for value in (0, 1, True)),
        (KMeansStates, "n_states", 0),
        (KMeansStates, "seed", -1),
        (HiddenMarkovStates, "window", -1),
        (HiddenMarkovStates, "observations", "window"),
        (GeometricStates, "n_steps", -1),
        (GeometricStates, "batch_size", 1),
        (GeometricStates, "learning_rate", 0),
        (GeometricStates, "validation_fraction", 1),
        (GeometricStates, "device", "gpu"),
        (GeometricStates, "margin", -1),
        (GeometricStates, "architecture", "paper"),
    ],
)
def test_fit_names_invalid_parameter_and_value(model_class, name, value):
    model = model_class(**{name: value})
    with pytest.raises(ValueError, match=re.escape(f"{name} is {value!r}")):
        model.fit(RUNS, STATES)


@pytest.mark.parametrize(("name", "value"), [("kernel_size", 4), ("early_pool_size", 5)])
def test_fit_names_invalid_architecture_field(name, value):
    with pytest.raises(ValueError, match=f"architecture.{name} is {value}"):
        GeometricStates(architecture=Architecture(**{"head_size": None, name: value})).fit(
            RUNS, STATES
        )


def test_modules_that_workflows_and_reports_import_load_no_slow_library():
    names = "attention baselines blocks clock dynamics estimator labels neural runs scores"
    modules = ", ".join(f"bidsapp.states.{name}" for name in names.split())
    code = f"import sys, {modules}; print({{'sklearn', 'torch', 'numba'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
