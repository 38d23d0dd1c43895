"""Label types, DataFrame columns, lazy sequences and invalid input."""

import re
import weakref

import numpy as np
import pandas as pd
import pytest

from bidsapp.core.lazy_sequence import LazySequence
from bidsapp.states.comparators.classical import KMeansStates
from bidsapp.states.decoder import StateDecoder
from bidsapp.states.dynamics import describe_dynamics
from bidsapp.states.labels import UNLABELLED_INTEGER, convert_labels
from tests.states.simulation import StateSimulator

RUNS, STATES = map(list, StateSimulator(6, activation=1).simulate_runs(range(3), n_visits=1))
CODES = [np.unique(labels, return_inverse=True)[1] for labels in STATES]
COLUMNS = list("uvwxyz")
FRAMES = [pd.DataFrame(run, columns=COLUMNS) for run in RUNS]


@pytest.fixture(scope="module")
def model():
    return KMeansStates().fit(FRAMES, STATES)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([0, 200], np.uint8), [0, 200]),
        ([True, np.False_], [1, 0]),
        ([-1.0, np.nan], [-1, UNLABELLED_INTEGER]),
        ([2**60 + 1, None, "", UNLABELLED_INTEGER], [2**60 + 1, *[UNLABELLED_INTEGER] * 3]),
        (pd.Series([3, pd.NA], index=[7, 2], dtype="Int64"), [3, UNLABELLED_INTEGER]),
        (pd.Categorical([10, None, 2]), [10, UNLABELLED_INTEGER, 2]),
        (pd.Series(["10", None], dtype="category"), ["10", ""]),
        (["a", np.nan], ["a", ""]),
        ([0.5, 1, None], [0.5, 1, np.nan]),
        ([None], [""]),
    ],
)
def test_convert_labels_infers_dtype_and_missing_value(labels, expected):
    np.testing.assert_array_equal(convert_labels(labels, "states"), expected, strict=True)


@pytest.mark.parametrize(
    ("to_labels", "missing_label"),
    [
        (lambda codes: codes - 2, UNLABELLED_INTEGER),
        (lambda codes: codes > 5, UNLABELLED_INTEGER),
        (lambda codes: pd.Series(codes).mask(np.arange(len(codes)) == 5), UNLABELLED_INTEGER),
        (lambda codes: codes / 2, np.nan),
    ],
    ids=["integers", "booleans", "whole floats", "fractions"],
)
def test_decoder_predicts_and_stores_numeric_labels(rng, to_labels, missing_label):
    codes = np.array([np.repeat(rng.permutation(12), 10) for _ in range(4)])
    runs = 2 * rng.normal(size=(12, 16))[codes] + rng.normal(size=(4, 120, 16))
    states = list(map(to_labels, codes))
    fitted = StateDecoder(repetition_time=4).fit(runs=runs[:3], states=states[:3])
    decoder = StateDecoder.from_parameters(fitted.get_stored_parameters()).set_arrays(
        fitted.to_arrays()
    )
    runs[3, :4] = np.nan
    predicted = decoder.predict(runs[3])
    np.testing.assert_array_equal(predicted[:4], [missing_label] * 4, strict=True)
    np.testing.assert_array_equal(decoder.states_, np.unique(pd.Series(states[0]).dropna()))
    assert np.mean(predicted == states[3]) > 0.85
    assert decoder.score(runs[3], states[3]) > 0.85
    names = np.r_[[""] * 4, predicted[4:].astype(str)]
    expected = describe_dynamics(names, decoder.states_.astype(str), 4)
    actual = describe_dynamics(predicted, decoder.states_, 4)
    pd.testing.assert_frame_equal(actual, expected.assign(state=decoder.states_))


@pytest.mark.parametrize("n_states", [None, 4])
def test_clusters_map_to_integer_conditions(n_states):
    by_code = KMeansStates(n_states=n_states).fit(RUNS, CODES)
    by_name = KMeansStates(n_states=n_states).fit(RUNS, STATES)
    assert ["abc"[code] for code in by_code.conditions_] == by_name.conditions_.tolist()
    assert by_code.score(RUNS, CODES) == by_name.score(RUNS, STATES)


def test_describe_dynamics_accepts_state_numbers_and_rejects_other_labels():
    table = describe_dynamics(np.array([0, 1, 1, 0, 1, 2]), ["1", "2"], 1)
    assert table.occupancy.tolist() == [0.75, 0.25]
    with pytest.raises(ValueError, match="labels has 3; expected only values in states"):
        describe_dynamics(np.array([0, 3]), [0, 1], 1)


def test_columns_are_matched_by_name_and_arrays_by_position(model):
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (COLUMNS, 6)
    reversed_frame = FRAMES[1][COLUMNS[::-1]].convert_dtypes()
    np.testing.assert_equal(model.predict_proba(reversed_frame), model.predict_proba(RUNS[1]))
    mixed = KMeansStates().fit([RUNS[0], FRAMES[1], FRAMES[2][COLUMNS[::-1]]], STATES)
    np.testing.assert_equal(mixed.to_arrays(), model.to_arrays())
    assert not hasattr(mixed.fit(RUNS, STATES), "feature_names_in_")
    np.testing.assert_equal(mixed.to_arrays(), model.to_arrays())


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (FRAMES[1].rename(columns={"u": "t"}), "missing columns u; extra columns t"),
        (FRAMES[1][[*COLUMNS, "z"]], "duplicate columns z"),
        (FRAMES[1].assign(z="text"), "has dtype <U"),
        (RUNS[1].astype(str), "has dtype <U"),
        (RUNS[1][:, 0], f"has shape ({len(RUNS[1])},)"),
        (RUNS[1][:0], "has shape (0, 6)"),
        ([], "has shape (0,)"),
        ([[1, 2], [3]], "expected rows of equal length"),
        (RUNS[1][:, :5], "has 5 regions, the model 6"),
        (FRAMES[1].assign(w=-np.inf), "run[0, 2] is -inf"),
        (RUNS[1] * np.nan, "data in 0 regions"),
    ],
)
def test_fit_and_predict_reject_invalid_run(model, run, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        model.predict(run)
    with pytest.raises(ValueError, match=rf"runs\[1\]: .*{re.escape(message)}"):
        KMeansStates(n_states=2).fit([FRAMES[0], run])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "runs is []"),
        ((RUNS, STATES[:2]), "states has 2 items; expected 3"),
        ((RUNS, [*STATES[:2], STATES[2][:7]]), "states[2] has shape (7,)"),
        ((RUNS, [*STATES[:2], CODES[2]]), "expected only strings, or only finite numbers"),
        ((RUNS, [codes + np.inf for codes in CODES]), "states has the labels inf"),
        ((RUNS, STATES, [1]), "subjects has 1 items; expected 3"),
        ((RUNS, STATES, "abc"), "subjects is 'abc'"),
    ],
)
def test_fit_rejects_inconsistent_arguments(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        KMeansStates().fit(*arguments)


def test_score_rejects_missing_or_incompatible_labels(model):
    with pytest.raises(ValueError, match="states is None"):
        model.score(RUNS)
    with pytest.raises(ValueError, match="expected the type of conditions_, 'a', 'b', 'c'"):
        model.score(RUNS, CODES)
    with pytest.raises(ValueError, match="labels 0 uncensored volumes"):
        model.score(RUNS[0], [None] * len(RUNS[0]))
    with pytest.raises(ValueError, match="Pass states to fit"):
        KMeansStates(n_states=2).fit(RUNS).score(RUNS, STATES)


def test_fit_keeps_no_lazy_run_in_memory():
    references = []

    def load_run(index):
        assert sum(reference() is not None for reference in references) <= 1
        references.append(weakref.ref(run := RUNS[index].copy()))
        return run

    StateDecoder(repetition_time=2).fit(LazySequence(load_run, range(3)), STATES)
