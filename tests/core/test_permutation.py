"""Permutation tests against statsmodels, nilearn and scipy."""

import numpy as np
import pytest
import statsmodels.api as sm
from nilearn.mass_univariate import permuted_ols
from scipy import stats

from bidsapp.core.permutation import Regression, run_permutation_tests


def run_tests(design, values, families=None, is_paired=False, count=4000):
    families = range(len(design)) if families is None else families
    regressions, rng = [Regression(design, values)], np.random.default_rng(0)
    return run_permutation_tests(regressions, list(families), is_paired, count, rng)


def test_permuted_statistics_equal_freedman_lane_refits_in_statsmodels(rng):
    design, values = sm.add_constant(rng.normal(size=(15, 3))), rng.normal(size=(15, 1))
    indices, signs = rng.permutation(15), rng.choice([-1, 1], 15)
    residuals = sm.OLS(values, design[:, :-1]).fit().resid
    expected = sm.OLS(signs * residuals, design[indices]).fit(cov_type="HC2").tvalues[-1]
    regression = Regression(design, values)
    assert regression.compute_statistics(indices[None], signs[None]) == pytest.approx(abs(expected))
    assert regression.estimates == pytest.approx(sm.OLS(values, design).fit().params[-1])


def test_balanced_groups_get_the_classical_interval(rng):
    design, values = sm.add_constant(np.arange(20) % 2), rng.normal(size=(20, 1))
    expected = sm.OLS(values, design).fit().conf_int()[-1]
    np.testing.assert_allclose(run_tests(design, values)[["ci_low", "ci_high"]].iloc[0], expected)


def test_corrected_p_values_agree_with_nilearn(rng):
    group, covariate = np.arange(80)[:, None] % 2, rng.normal(size=(80, 1))
    values = rng.normal(size=(80, 8)) + covariate + group * np.linspace(0, 0.8, 8)
    expected = permuted_ols(group, values, covariate, n_perm=2000, random_state=0, verbose=0)
    actual = run_tests(sm.add_constant(np.hstack([covariate, group])), values)["p_corrected"]
    np.testing.assert_allclose(actual, 10 ** -expected["logp_max_t"][0], atol=0.03)


def test_paired_test_agrees_with_exact_sign_flips_and_ignores_zero_rows(rng):
    differences = 0.5 + rng.normal(size=9)
    exact = stats.permutation_test([differences], np.mean, permutation_type="samples").pvalue
    design, values = np.r_[np.ones(9), 0, 0][:, None], np.r_[differences, 0, 0][:, None]
    row = run_tests(design, values, is_paired=True).iloc[0]
    assert row.p == pytest.approx(exact, abs=0.015)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert (row.ci_low, row.ci_high) == pytest.approx(expected)


def test_copies_within_a_family_add_no_evidence(rng):
    design, values = sm.add_constant(np.arange(12) % 2), rng.normal(size=(12, 3))
    copies = design.repeat(4, axis=0), values.repeat(4, axis=0)
    expected, actual = run_tests(design, values), run_tests(*copies, np.arange(12).repeat(4))
    np.testing.assert_allclose(actual, expected, atol=0.03)
    assert (run_tests(*copies)["p"] < expected["p"]).all()


def test_constant_measure_has_no_p_value_and_separation_has_the_smallest(rng):
    group = np.arange(8) % 2
    table = run_tests(sm.add_constant(group), np.column_stack([np.full(8, 0.3), group]))
    assert table["p"].isna().tolist() == [True, False]
    assert table["p_corrected"][1] == pytest.approx(2 / 70, abs=0.01)
