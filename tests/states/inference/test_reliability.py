"""Intraclass correlations and the phase-randomised null."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from bidsapp import CoactivationStates
from bidsapp.states.inference import reliability


def test_intraclass_correlation_matches_the_anova_and_skips_single_runs(rng):
    values = rng.normal(size=(8, 1)) + rng.normal(size=(8, 3))
    f_value = stats.f_oneway(*values).statistic
    columns = np.column_stack([[*values.ravel(), 99], np.ones(25)])
    actual = reliability.compute_intraclass_correlations(columns, np.arange(25) // 3)
    np.testing.assert_allclose(actual, [(f_value - 1) / (f_value + 2), np.nan])


def test_surrogates_keep_correlations_and_smoothness(rng):
    runs = signal.lfilter(*signal.butter(2, 0.05), rng.normal(size=(200, 200, 2)), axis=1)[:, 100:]
    runs = runs @ [[1, 0.8], [0, 0.6]]
    surrogates = np.array([reliability.randomise_phases(run, rng) for run in runs])
    runs -= runs.mean(axis=1, keepdims=True)
    expected, actual = (
        [np.corrcoef(np.vstack(x).T)[0, 1], np.diff(x, axis=1).std() / x.std()]
        for x in (runs, surrogates)
    )
    assert actual == pytest.approx(expected, rel=0.08)
    assert abs(np.corrcoef(runs.ravel(), surrogates.ravel())[0, 1]) < 0.15


@pytest.mark.parametrize("has_states", [True, False])
def test_only_switching_series_differ_from_the_null(rng, has_states):
    sources = signal.lfilter([1], [1, -0.8], rng.normal(size=(12, 240, 3)), axis=1)
    if has_states:
        sources = 4 * np.eye(3)[rng.integers(3, size=(12, 24)).repeat(10, axis=1)]
    runs = sources @ rng.normal(size=(3, 12)) + 0.3 * rng.normal(size=(12, 240, 12))
    runs[0, ::20], runs[1, 50] = np.nan, np.nan
    model = CoactivationStates(n_states=3).fit(runs)
    counts = [reliability.count_surrogate_states(model, run, rng) for run in runs]
    assert (counts[0], counts[1][..., -1].sum(axis=1).tolist()) == (None, [189, 189])
    units = pd.DataFrame({"subject": range(12), "family": range(12)})
    table = reliability.compare_with_surrogates(counts, units, model.states_, 2, 0)
    assert (table.p_corrected.min() < 0.05, set(table.n)) == (has_states, {11})
    assert reliability.compare_with_surrogates(counts[:3], units[:3], model.states_, 2, 0) is None
