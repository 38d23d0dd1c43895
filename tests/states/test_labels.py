import numpy as np
import pandas as pd
import pytest

from bidsapp.errors import DataError
from bidsapp.states import blocks, labels


def make_events(*rows):
    return pd.DataFrame(rows, columns=["onset", "duration", "condition"])


def format_states(states):
    return "".join({"baseline": ".", "": "?"}.get(state, state) for state in states)


def test_labels_apply_lag_and_mark_baseline_and_unknown_conditions():
    events = make_events((7, 2, "c"), (1, 2, "a"), (4.5, 0.5, "b"), (11, 2, ""))
    assert (
        format_states(labels.compute_true_states(events, np.arange(20.0), lag=5))
        == "......aaaa..cc..??.."
    )
    assert format_states(labels.compute_true_states(events, np.arange(7) + 0.5, lag=0)) == ".aaab.."


def test_trials_of_one_condition_form_a_block():
    trials = make_events(*[(10 + 2 * i, 0.5, "a") for i in range(8)])
    blocks.check_block_design(trials)
    assert (
        format_states(labels.compute_true_states(trials, np.arange(9.0, 27), 0))
        == "." + "a" * 15 + ".."
    )


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (make_events((0, 30, "a"), (2, 30, "b")), "overlap most of the time"),
        (make_events(*[(8 * i, 2, "ab"[i % 2]) for i in range(20)]), "no sustained blocks"),
        (make_events(), "no sustained blocks"),
    ],
)
def test_check_rejects_designs_without_sustained_single_states(events, message):
    with pytest.raises(DataError, match=message):
        blocks.check_block_design(events)


def test_overlaps_are_unlabelled_and_unnamed_events_are_ignored():
    events = make_events((0, 12, "a"), (10, 12, "b"), (3, 2, ""))
    blocks.check_block_design(events)
    assert (
        format_states(labels.compute_true_states(events, np.arange(23.0), 0))
        == f"{'a' * 10}??{'b' * 10}."
    )


def test_segments_skip_censored_volumes():
    table = labels.build_segment_table(np.array(["1", "1", "", "1", "2"]), 2.0 * np.arange(5), 2.0)
    assert table.to_numpy().tolist() == [[0, 4, "1"], [6, 2, "1"], [8, 2, "2"]]
