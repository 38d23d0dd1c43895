"""Tests of effects on planted label sequences."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bidsapp import compare_dynamics
from bidsapp.states.inference import measures
from tests.helpers import ROOT

STATES = [1, 2, 3]


def simulate_labels(rng, dwell_volumes=6, volume_count=300):
    codes = np.cumsum(rng.integers(1, 3, volume_count)) % 3 + 1
    return codes.repeat(rng.geometric(1 / dwell_volumes, volume_count))[:volume_count]


def run_tests(labels, runs, effect, **options):
    table = compare_dynamics(labels, STATES, 2, runs, effect, n_permutations=499, **options)
    return table.set_index(["term", "measure", "state"]).sort_index()


@pytest.fixture
def runs(rng):
    columns = {"group": list("abc") * 8, "age": rng.normal(40, 9, 24), "site": list("xxyy") * 6}
    return pd.DataFrame({"subject": range(24), **columns})


def test_measures_match_a_worked_example_and_skip_pairs_across_gaps():
    counts = measures.count_states([*"aaab", "", *"abb"], ["a", "b"])
    assert counts.tolist() == [[2, 2, 4], [0, 1, 3]]
    values = measures.compute_ratios(counts[None], 2).compute_values()[0]
    np.testing.assert_allclose(values, [4 / 7, 3 / 7, 4, np.nan, 0, 12, 0.5, 0])
    assert measures.list_measures(["a", "b"]).state.tolist()[-2:] == ["a -> b", "b -> a"]


def test_pairs_beside_a_gap_can_be_skipped():
    counts = measures.count_states([*"aaab", "", *"abb"], ["a", "b"], skip_gap_edges=True)
    assert counts.tolist() == [[2, 0, 4], [0, 1, 3]]


def test_planted_dwell_time_is_found_in_the_right_pairs_of_groups(rng, runs):
    labels = [simulate_labels(rng, 10 if group == "c" else 5, 600) for group in runs.group]
    table = run_tests(labels, runs, "group")
    dwell = table.xs("dwell_time", level="measure")
    np.testing.assert_allclose(dwell.estimate.groupby("term").mean(), [0, 10, 10], atol=1.5)
    np.testing.assert_allclose(table.estimate, table["mean"] - table.mean_reference, atol=1e-9)
    assert table.p_corrected.groupby("term").min().lt(0.05).tolist() == [False, True, True]
    assert (set(table.n), (table.p <= table.p_corrected).all()) == ({16}, True)


@pytest.mark.parametrize(
    ("effect", "term", "coefficient"), [("group", "c - a", "group[T.c]"), ("age", "age", "age")]
)
def test_adjusted_occupancy_matches_statsmodels(rng, runs, effect, term, coefficient):
    labels = [simulate_labels(rng) for _ in runs.index]
    covariates = [name for name in ("group", "age", "site") if name != effect]
    row = run_tests(labels, runs, effect, covariates=covariates).loc[term, "occupancy", "2"]
    runs["occupancy"] = np.mean(np.equal(labels, 2), axis=1)
    fit = smf.ols("occupancy ~ group + age + site", runs).fit(cov_type="HC2", use_t=True)
    assert row.estimate == pytest.approx(fit.params[coefficient])
    assert row.p == pytest.approx(fit.pvalues[coefficient], abs=0.1)


def test_numeric_effect_with_two_values_compares_groups(rng, runs):
    labels = [simulate_labels(rng) for _ in runs.index]
    expected = run_tests(labels, runs, "site")
    actual = run_tests(labels, runs.assign(dose=np.where(runs.site == "x", 5.0, 10.0)), "dose")
    np.testing.assert_allclose(actual.loc["10 - 5"], expected.loc["y - x"])


def test_documented_example_finds_its_planted_effect():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/dynamics.md").read_text(), re.S)
    exec(code, namespace := {})
    dwell = namespace["tests"].query("measure == 'dwell_time'")
    assert (dwell.estimate.min() > 0, dwell.p_corrected.max() < 0.05) == (True, True)


def test_sessions_match_subject_fixed_effects_with_missing_sessions_and_repeats(rng):
    runs = pd.DataFrame({"subject": np.arange(12).repeat(2), "session": ["post", "pre"] * 12})
    runs = runs.assign(motion=rng.random(24), age=runs.subject**2)[3:]
    labels = [simulate_labels(rng) for _ in runs.index]
    table = run_tests(labels * 2, pd.concat([runs] * 2), "session", covariates=["motion", "age"])
    runs["occupancy"] = np.mean(np.equal(labels, 1), axis=1)
    fit = smf.ols("occupancy ~ session + motion + C(subject)", runs).fit()
    row = table.loc["pre - post", "occupancy", "1"]
    assert (row.estimate, row.n) == pytest.approx((fit.params["session[T.pre]"], 10))


def test_short_censored_runs_do_not_bias_dwell_times(rng):
    runs = pd.DataFrame({"subject": range(600), "group": ["long", "short"] * 300})
    labels = [simulate_labels(rng, 6, 400 if group == "long" else 70) for group in runs.group]
    labels[1::2] = [np.where(rng.random(70) < 0.1, np.nan, values) for values in labels[1::2]]
    counts = np.array([measures.count_states(values, STATES) for values in labels])
    quotients = measures.compute_ratios(counts, 2).compute_values()[:, 3:6]
    assert np.nanmean(quotients[1::2]) - np.nanmean(quotients[::2]) > 1
    table = run_tests(labels, runs, "group", skip_gap_edges=False)
    assert abs(table.estimate.xs("dwell_time", level="measure").mean()) < 0.6
    assert table.p_corrected.min() > 0.05


def test_state_that_one_group_never_visits_has_no_dwell_time_test(rng, runs):
    labels = [simulate_labels(rng).clip(max=2 + (group != "a")) for group in runs.group]
    table = run_tests(labels, runs, "group")
    assert table.p.xs(("dwell_time", "3"), level=[1, 2]).isna().tolist() == [True, True, False]
    assert table.p_corrected["b - a", "occupancy", "3"] < 0.05


@pytest.mark.parametrize(
    ("columns", "effect", "covariates", "message"),
    [
        ({}, "dose", [], "no column dose"),
        ({"dose": 5}, "dose", [], "effect dose is constant"),
        ({"dose": 5}, "age", ["dose"], "covariate dose is constant"),
        ({"months": lambda t: 12 * t.age}, "age", ["months"], "months is collinear .* age,"),
        ({"arm": lambda t: t.group == "c"}, "group", ["arm"], "arm is collinear .* group,"),
        ({"twice": lambda t: 2 * t.age}, "group", ["age", "twice"], "group and age together"),
        ({}, "age", ["age"], "it is the effect"),
        ({"arm": [*"a" * 22, *"bb"]}, "arm", [], "2 unrelated ones at the level b"),
        ({"arm": [0] * 23 + [1]}, "arm", [], "1 unrelated ones at the level 1"),
        ({"family": [1, 2] * 12}, "age", [], "Too few subjects to test age"),
        ({"session": [1, 2] * 12}, "session", [], "0 unrelated ones with both 1 and 2"),
        ({"name": lambda t: t.subject.astype(str)}, "age", ["name"], "with the covariates name"),
        ({"name": lambda t: t.subject.astype(str)}, "name", [], "has 24 levels"),
        ({"subject": lambda t: t.subject // 2}, "age", [], "varies within a subject"),
        ({"age": lambda t: t.age.shift()}, "age", [], "missing values in age"),
    ],
)
def test_invalid_design_is_named(runs, columns, effect, covariates, message):
    with pytest.raises(ValueError, match=message):
        run_tests([STATES] * 24, runs.assign(**columns), effect, covariates=covariates)
