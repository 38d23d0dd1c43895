import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bidsapp.activation import comparison
from bidsapp.activation.scores import compute_correlation_matrix, normalise_matrix, score_maps
from bidsapp.activation.thresholds import compute_upper_gamma_medians
from bidsapp.core.statistics import (
    compute_mean_with_interval,
    compute_paired_t_tests,
    compute_repeated_measures_anova,
)


def sample_mixture(rng, shape, scale, fraction):
    sizes = (np.array([0.92 - fraction, fraction, 0.08]) * 20_000).astype(int)
    tails = rng.gamma(shape, scale, sizes[1]), -rng.gamma(6, 0.6, sizes[2])
    return np.concatenate([rng.normal(size=sizes[0]), *tails])


def test_identification_is_scored_in_both_directions():
    observed = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0]])
    scores = score_maps(observed, {"m": np.array([[1.0, 0, 0, 0], [1, 0.9, 0, 0]])})
    assert scores.identification.tolist() == [1, 1]
    assert scores.identification_reverse.tolist() == [1, 0]
    assert scores.correlation[1] == pytest.approx(np.corrcoef([0, 1, 0, 0], [1, 0.9, 0, 0])[0, 1])


def test_identical_predictions_score_chance_regardless_of_coverage(rng):
    observed, predicted = rng.normal(size=(4, 50)), np.tile(rng.normal(size=50), (4, 1))
    observed[0, :10] = predicted[0, :10] = np.nan
    scores = score_maps(observed, {"m": predicted})
    assert scores.identification.tolist() == [0.25] * 4
    assert scores.identification_reverse.mean() == 0.25
    assert scores.diagonality.tolist() == pytest.approx([0] * 4)


@given(st.integers(0, 99), st.integers(3, 8))
def test_correlation_matrix_has_observed_rows_and_normalises_columns_then_rows(seed, n):
    observed, predicted = np.random.default_rng(seed).normal(size=(2, n, 30))
    expected = np.corrcoef(observed, predicted)[:n, n:]
    np.testing.assert_allclose(compute_correlation_matrix(observed, predicted), expected)
    np.testing.assert_allclose(
        normalise_matrix(expected), stats.zscore(stats.zscore(expected), axis=1)
    )


@pytest.mark.parametrize(
    "parameters", [(5, 0.9, 0.15), (9, 0.5, 0.03), (4, 1.5, 0.4), (16, 0.5, 0.1)]
)
def test_threshold_is_the_true_gamma_median_in_any_units(rng, parameters):
    values = sample_mixture(rng, *parameters)
    single, batched = (
        compute_upper_gamma_medians([values]),
        compute_upper_gamma_medians([-values, 1000 * values]),
    )
    assert single[0] == pytest.approx(
        stats.gamma.median(parameters[0], scale=parameters[1]), rel=0.05
    )
    assert batched[1] == pytest.approx(1000 * single[0], rel=1e-3)


def test_dice_is_one_for_a_rescaled_map_and_chance_for_a_shuffled_one(rng):
    observed = sample_mixture(rng, 5, 0.9, 0.2)[None]
    predictions = {"rescaled": observed / 3, "shuffled": rng.permutation(observed, axis=1)}
    scores = score_maps(observed, predictions | {"negative": -np.abs(observed)})
    assert scores.dice.tolist() == pytest.approx([1, 0.1, 0], abs=0.03)
    assert scores.dice_auc[:2].tolist() == pytest.approx([1, 0.275], abs=0.02)


def test_anova_equals_nested_least_squares(rng):
    table = pd.DataFrame(rng.normal(size=(9, 3)) * [1, 1, 4] + rng.normal(size=(9, 1)) + [0, 1, 2])
    subjects, levels = np.eye(9).repeat(3, axis=0), np.tile(np.eye(3)[:, 1:], (9, 1))
    reduced, full = (
        np.linalg.lstsq(design, table.to_numpy().ravel())[1][0]
        for design in (subjects, np.c_[subjects, levels])
    )
    f = (reduced - full) / 2 / (full / 16)
    contrasts = np.array([[1, -1, 0], [1, 1, -2]]) / np.sqrt([[2], [6]])
    variances = np.linalg.eigvalsh(contrasts @ table.cov().to_numpy() @ contrasts.T)
    epsilon = variances.sum() ** 2 / 2 / np.square(variances).sum()
    expected = [9, 2, 16, f, stats.f.sf(f, 2, 16), stats.f.sf(f, 2 * epsilon, 16 * epsilon)]
    table.loc[9] = [1, np.nan, 2]
    assert list(compute_repeated_measures_anova(table).values()) == pytest.approx(expected)


def test_paired_tests_use_subjects_as_units_and_agree_with_scipy(rng):
    keys = {"model": ["z", "a", "group_mean"], "subject": range(7), "task": "t", "contrast": "xy"}
    index = pd.MultiIndex.from_product(list(map(list, keys.values())), names=list(keys))
    values = rng.normal(size=(3, 7, 2, 3)) + np.array([2, 0, 0])[:, None, None, None]
    scores = pd.DataFrame(values.reshape(-1, 3), index, comparison.TESTED_SCORES).reset_index()
    tests = comparison.compute_paired_tests(scores).query("score == 'dice' and model == 'z'")
    tests = tests.query("versus == 'group_mean'")
    model, mean = (np.c_[array.mean(axis=1), array] for array in values[[0, 2], ..., 1])
    np.testing.assert_allclose(tests.p_bonferroni, 3 * stats.ttest_rel(model, mean).pvalue)
    assert tests.n_higher.tolist() == (model > mean).sum(axis=0).tolist()
    assert tests.contrast.fillna("all").tolist() == ["all", "x", "y"]


def test_confidence_interval_skips_nan():
    margin = stats.t.ppf(0.975, 2) / 3**0.5
    expected = 2, 2 - margin, 2 + margin
    assert compute_mean_with_interval(pd.Series([1, np.nan, 2, 3])) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[], [0.1], [0.1, 0.1, 0.1]])
def test_t_test_is_nan_without_variance(values):
    tests = compute_paired_t_tests(pd.DataFrame({"a": values, "b": 0}, dtype=float), ["a"])
    assert tests[["ci_low", "ci_high", "t", "p", "p_holm"]].isna().all(axis=None)
    assert tests.n_subjects.item() == len(values)
