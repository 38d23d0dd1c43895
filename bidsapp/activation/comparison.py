"""Tests of model differences over held-out subjects, per contrast and for the contrast mean."""

from collections.abc import Iterator

import pandas as pd

from bidsapp.core.statistics import compute_paired_t_tests, compute_repeated_measures_anova

BASELINE = "group_mean"
TESTED_SCORES = ("correlation", "dice", "dice_auc")


def compute_paired_tests(scores: pd.DataFrame) -> pd.DataFrame:
    """Return paired t-tests of each model against the later ones and the baseline.

    ``scores`` is the metrics table, with a row per model, subject, task and contrast.
    """
    tables = []
    for keys, table in _pivot_scores(scores):
        tests = compute_paired_t_tests(table, [name for name in table if name != BASELINE])
        tests["p_bonferroni"] = (tests["p"] * len(tests)).clip(upper=1)
        pairs = zip(tests["model"], tests["versus"], strict=True)
        tests["n_higher"] = [(table[first] > table[second]).sum() for first, second in pairs]
        tables.append(pd.DataFrame(keys, tests.index).join(tests))
    return pd.concat(tables, ignore_index=True)


def compute_anovas(scores: pd.DataFrame) -> pd.DataFrame:
    """Return repeated-measures ANOVAs over the models in the metrics table ``scores``."""
    return pd.DataFrame(
        keys | compute_repeated_measures_anova(table) for keys, table in _pivot_scores(scores)
    )


def _pivot_scores(scores: pd.DataFrame) -> Iterator[tuple[dict[str, str | None], pd.DataFrame]]:
    """Yield subject-by-model tables. A subject's mean is over contrasts that all models have."""
    models = list(dict.fromkeys(scores["model"]))
    for score in TESTED_SCORES:
        table = scores.pivot(index=["task", "contrast", "subject"], columns="model", values=score)
        means = table[models].dropna().groupby("subject").mean()
        yield {"task": None, "contrast": None, "score": score}, means
        for (task, contrast), contrast_table in table[models].groupby(["task", "contrast"]):
            yield {"task": task, "contrast": contrast, "score": score}, contrast_table
