import numpy as np
import pytest

from bidsapp.states.clock import TimeOnlyClassifier

ORDERS = {"LR": np.repeat(list("abc"), 10), "RL": np.repeat(list("cab"), 10)}


@pytest.mark.parametrize("first_run", [0, 1])
def test_classifier_matches_on_entities_that_predict_block_order(first_run):
    """Sessions are named by date here, so matching on them too would leave no training run."""
    entities = [
        {"sub": str(subject), "ses": f"day{subject}", "dir": direction}
        for subject in range(5)
        for direction in ORDERS
    ][first_run:]
    classifier = TimeOnlyClassifier([ORDERS[run["dir"]] for run in entities], entities)
    assert classifier.accuracy == 1
    for direction, expected in ORDERS.items():
        predicted = classifier.predict(30, {"sub": "new", "ses": "day9", "dir": direction})
        np.testing.assert_array_equal(predicted, expected)
    assert len(classifier.list_schedules(30)) == 2


def test_accuracy_excludes_runs_of_held_out_subject(rng):
    orders = [np.repeat(rng.permutation(list("abcd")), 10) for _ in range(12)]
    entities = [{"sub": str(subject), "run": run} for subject in range(12) for run in "12"]
    assert (
        TimeOnlyClassifier([orders[int(run["sub"])] for run in entities], entities).accuracy < 0.45
    )


def test_unmatched_entities_get_pooled_schedule():
    entities = [{"sub": s, "dir": d} for s, d in ["1A", "2A", "3A", "1B", "2B"]]
    classifier = TimeOnlyClassifier([ORDERS["LR"]] * 3 + [ORDERS["RL"]] * 2, entities)
    np.testing.assert_array_equal(classifier.predict(30, {"sub": "4", "dir": "C"}), ORDERS["LR"])
