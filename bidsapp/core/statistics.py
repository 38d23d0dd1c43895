"""Statistical tests between models. A table has a row per subject and a column per model."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import scipy  # Imports scipy.stats, which is slow, on first use.


def compute_paired_t_tests(table: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Test each of the ``models`` against every later column of ``table``, two-sided.

    Returns a row per pair, with Holm's correction over all pairs in ``p_holm``.
    """
    pairs = [(first, second) for first, second in combinations(table, 2) if first in models]
    rows = [{"model": a, "versus": b, **_compute_t_test(table[a] - table[b])} for a, b in pairs]
    return pd.DataFrame(rows).assign(p_holm=lambda tests: _apply_holm_correction(tests["p"]))


def compute_repeated_measures_anova(table: pd.DataFrame) -> dict[str, float]:
    """Return the one-way repeated-measures ANOVA of the complete rows of ``table``.

    ``p_gg`` is the p-value with Greenhouse and Geisser's correction.
    """
    values = table.dropna().to_numpy(float)
    n, k = values.shape
    df, df_error, f, epsilon = k - 1, max(n - 1, 0) * (k - 1), np.nan, np.nan
    if n > 1:
        centred = values - values.mean(axis=1, keepdims=True)
        residuals = centred - centred.mean(axis=0)
        if (error := np.square(residuals).sum()) > 1e-20:
            f = n * np.square(centred.mean(axis=0)).sum() / df / (error / df_error)
            epsilon = error**2 / df / np.square(residuals.T @ residuals).sum()
    p, p_gg = (scipy.stats.f.sf(f, scale * df, scale * df_error) for scale in (1, epsilon))
    return {"n_subjects": n, "df": df, "df_error": df_error, "F": f, "p": p, "p_gg": p_gg}


def compute_mean_with_interval(values: pd.Series) -> tuple[float, float, float]:
    """Return the mean of ``values`` and its 95% confidence limits, which are NaN if constant."""
    test = _compute_t_test(values)
    return test["difference"], test["ci_low"], test["ci_high"]


def _compute_t_test(differences: pd.Series) -> dict[str, float]:
    """Test the mean against zero, skipping NaN. Constant ``differences`` have no statistics."""
    differences = differences.dropna()
    low = high = t = p = np.nan
    if differences.sem() > 1e-12:
        result = scipy.stats.ttest_1samp(differences.to_numpy(float), 0)
        (low, high), t, p = result.confidence_interval(), result.statistic, result.pvalue
    interval = {"difference": differences.mean(), "ci_low": low, "ci_high": high}
    return {"n_subjects": len(differences), **interval, "t": t, "p": p}


def _apply_holm_correction(p_values: pd.Series) -> pd.Series:
    ascending = p_values.dropna().sort_values(kind="stable")
    return (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1)
