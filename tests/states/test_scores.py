import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from bidsapp.states.baselines import Baselines
from bidsapp.states.dynamics import describe_dynamics
from bidsapp.states.scores import SCORES, compute_boundary_f1, compute_paired_tests, score_run


def parse_states(text):
    return np.array([letter.strip("-") for letter in text])


def test_scores_match_worked_example():
    scores = score_run(
        parse_states("aaaa-bbbb"), parse_states("111222233"), parse_states("aaabbbbaa"), 3
    )
    assert scores["n_volumes"] == 8
    assert (scores["accuracy"], scores["purity"]) == (5 / 8, 7 / 8)
    assert scores["boundary_f1"] == pytest.approx(2 / 3)


@given(st.integers(0, 999), st.integers(0, 4))
def test_boundary_matching_is_optimal(seed, tolerance):
    true_states, clusters = (np.random.default_rng(seed).random((2, 60)) < 0.2).cumsum(axis=1)
    true_changes, predicted_changes = (
        np.flatnonzero(np.diff(true_states)),
        np.flatnonzero(np.diff(clusters)),
    )
    is_match = np.abs(true_changes[:, None] - predicted_changes) <= tolerance
    expected = (
        2 * is_match[optimize.linear_sum_assignment(is_match, True)].sum() / sum(is_match.shape)
    )
    assert compute_boundary_f1(true_states, clusters, np.arange(60), tolerance) == pytest.approx(
        expected
    )


def test_baselines_predict_from_training_schedules_only():
    schedules = [parse_states("aabbbb"), parse_states("aabbbb"), parse_states("-bbaab-")]
    baselines = Baselines(schedules, [{"sub": label} for label in "123"])
    assert "".join(baselines.predict_time_only(9, {"sub": "4"}).conditions) == "aabbbbbbb"
    assert "".join(baselines.predict_majority(3).conditions) == "bbb"
    cut = baselines.predict_equal_cut(np.arange(7) > 0, 3)
    assert (cut.clusters[1:].tolist(), "".join(cut.conditions[1:])) == (
        [0, 0, 1, 1, 2, 2],
        "aabbbb",
    )


def test_paired_tests_take_subjects_as_units_and_agree_with_scipy(rng):
    index = pd.MultiIndex.from_product(
        [["x", "y", "z"], range(7), [1, 2]], names=["model", "subject", "run"]
    )
    scores = pd.DataFrame(rng.random((42, 4)), index, SCORES)
    scores.loc["x"] = scores.loc["x"].to_numpy() + 0.5
    tests = (
        compute_paired_tests(scores.reset_index(), ["x"])
        .query("score == 'ari'")
        .set_index("versus")
    )
    means = scores.ari.groupby(["model", "subject"]).mean()
    reference = stats.ttest_rel(means["x"], means["y"])
    expected = [7, reference.statistic, reference.pvalue, *reference.confidence_interval()]
    np.testing.assert_allclose(
        tests.loc["y", ["n_subjects", "t", "p", "ci_low", "ci_high"]].astype(float), expected
    )
    assert list(tests.index) == ["y", "z"]
    assert tests.p_holm.min() == pytest.approx(2 * tests.p.min())


def test_dynamics_match_worked_example():
    table = describe_dynamics(parse_states("-aa-abbab"), ["a", "b", "c"], 2).set_index("state")
    np.testing.assert_allclose(table.occupancy, [4 / 7, 3 / 7, 0])
    uncensored = describe_dynamics(parse_states("-aaabbab"), ["a", "b", "c"], 2)
    np.testing.assert_allclose(uncensored.dwell_time, [4, 3, np.nan])
    assert (table.visits.tolist(), table.transitions.tolist()) == ([2, 2, 0], [2, 1, 0])
    assert table.filter(like="_to_").to_numpy().tolist() == [[0, 2, 0], [1, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("gap_length", [1, 4, 12])
@pytest.mark.parametrize(
    "draw_lengths",
    [
        lambda rng: rng.geometric(1 / 6, 60),
        lambda rng: 1 + rng.poisson(5, 60),
        lambda rng: rng.integers(25, 35, 8),
    ],
    ids=["geometric", "regular", "blocks"],
)
def test_censoring_a_fifth_changes_dwell_times_by_under_5_percent(rng, draw_lengths, gap_length):
    dwell_times = []
    for _ in range(30):
        lengths = draw_lengths(rng)
        labels = np.repeat(np.cumsum(rng.integers(1, 4, len(lengths))) % 4, lengths).astype(str)
        censored = labels.copy()
        while np.mean(censored == "") < 0.2:
            censored[rng.integers(len(labels)) :][:gap_length] = ""
        dwell_times.append(
            [describe_dynamics(x, list("0123"), 2).dwell_time for x in (labels, censored)]
        )
    expected, actual = np.nanmean(dwell_times, axis=(0, 2))
    assert actual == pytest.approx(expected, rel=0.05)
