"""The sentences that summarise comparisons with baselines."""

import numpy as np
import pandas as pd
import pytest

from bidsapp.reports.verdicts import Baseline, Comparison, summarise_comparisons


@pytest.mark.parametrize(
    ("tests", "sentence", "tone"),
    [
        ([(0.1, 0.01), (0.2, 0.04)], "Beats the clock alone and the commonest state.", "good"),
        (
            [(-0.1, 0.01), (0.2, 0.04)],
            "Beats the commonest state. Is worse than the clock alone.",
            "mixed",
        ),
        (
            [(0.1, 0.06), (0.2, np.nan)],
            "Is not shown to beat the clock alone or the commonest state.",
            "open",
        ),
    ],
)
def test_verdict_claims_only_significant_differences(tests, sentence, tone):
    baselines = (
        Baseline("time_only", "the clock alone"),
        Baseline("majority", "the commonest state"),
    )
    rows = (pd.Series(test, ["difference", "p_holm"]) for test in tests)
    pairs = zip(baselines, rows, strict=True)
    comparisons = [Comparison(name, pd.Series(), row) for name, row in pairs]
    assert summarise_comparisons(comparisons) == (sentence, tone)
