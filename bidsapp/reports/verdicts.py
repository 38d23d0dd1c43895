"""Verdict blocks: a model's held-out score, and its paired tests against baselines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsapp.core.statistics import compute_mean_with_interval
from bidsapp.reports.section import Section

ALPHA = 0.05

_PHRASES = {1: "Beats", 0: "Is not shown to beat", -1: "Is worse than"}


@dataclass(frozen=True)
class Baseline:
    """A method to compare with: its ``name`` in the tables, and its ``description`` in words.

    ``ceiling_sentence`` is set if it scores at ceiling. The verdict shows that sentence, unless
    the model is significantly better.
    """

    name: str
    description: str
    ceiling_sentence: str | None = None


@dataclass(frozen=True)
class Comparison:
    """A ``baseline`` with ``scores`` by subject, and the paired ``test`` of a model minus it."""

    baseline: Baseline
    scores: pd.Series
    test: pd.Series

    @property
    def outcome(self) -> int:
        """1 if the model is better, -1 if it is worse, and 0 if the test is not significant."""
        return int(np.sign(self.test["difference"])) if self.test["p_holm"] < ALPHA else 0

    @property
    def is_at_ceiling(self) -> bool:
        """Whether the baseline's ceiling score makes the comparison uninformative."""
        return bool(self.baseline.ceiling_sentence) and self.outcome < 1

    def __str__(self) -> str:
        test, baseline = self.test, self.baseline
        text = f"Against {self.scores.mean():.3f} for {baseline.description} ({baseline.name}): "
        text += f"{test['difference']:+.3f}"
        if pd.isna(test["p_holm"]):
            return f"{text}, with no test, as the difference does not vary between subjects."
        p = "< 0.001" if test["p_holm"] < 0.001 else f"= {test['p_holm']:.3f}"
        return f"{text} (95% CI {test['ci_low']:+.3f} to {test['ci_high']:+.3f}), p {p}."


def add_verdict(
    section: Section,
    title: str,
    model: str,
    score: str,
    by_subject: pd.DataFrame,
    baselines: Sequence[Baseline],
    tests: pd.DataFrame,
    notes: Sequence[str],
) -> None:
    """Add the verdict on ``model`` to ``section``, under ``title`` and followed by ``notes``.

    ``by_subject`` has the ``score`` of each subject (rows) for the model and its ``baselines``
    (columns), and ``tests`` their paired tests.
    """
    model_tests = tests[tests["model"] == model].set_index("versus")
    comparisons = [Comparison(b, by_subject[b.name], model_tests.loc[b.name]) for b in baselines]
    mean, low, high = compute_mean_with_interval(by_subject[model])
    n, minimum = int(by_subject[model].count()), -1 if score == "correlation" else 0
    interval = f" (95% CI {max(low, minimum):.3f} to {min(high, 1):.3f})" * bool(np.isfinite(low))
    lines = [f"Held-out {score} {mean:.3f}{interval}, over {n} subject{'s' * (n != 1)}."]
    sentence, tone = summarise_comparisons(comparisons)
    sentence = "One held-out subject is too few to tell." if n < 2 else sentence
    lines += [*map(str, comparisons), *notes]
    section.add_block("verdict", name=title, sentence=sentence, tone=tone, lines=lines)


def summarise_comparisons(comparisons: Sequence[Comparison]) -> tuple[str, str]:
    """Return the verdict that ``comparisons`` give, in words, and its CSS class, ``tone``."""
    valid = [comparison for comparison in comparisons if not comparison.is_at_ceiling]
    names = {key: [c.baseline.description for c in valid if c.outcome == key] for key in _PHRASES}
    sentences = [
        f"{_PHRASES[key]} {(' and ' if key else ' or ').join(descriptions)}."
        for key, descriptions in names.items()
        if descriptions
    ]
    sentences += [str(c.baseline.ceiling_sentence) for c in comparisons if c.is_at_ceiling]
    tone = "bad" if names[-1] else "open"
    return " ".join(sentences), ("good" if len(sentences) == 1 else "mixed") if names[1] else tone


def add_unscored_verdict(section: Section, title: str, *lines: str) -> None:
    """Add to ``section`` that the model ``title`` has no score, with ``lines`` that say why."""
    section.add_block("verdict", name=title, sentence="Not scored.", tone="open", lines=list(lines))


def compute_mean_scores(
    metrics: pd.DataFrame, keys: list[str], scores: Sequence[str]
) -> pd.DataFrame:
    """Average the ``scores`` in ``metrics`` by ``keys``: within subjects, and then over them."""
    by_subject = metrics.groupby([*keys, "subject"], sort=False)[list(scores)].mean()
    return by_subject.groupby(keys, sort=False).mean().reset_index()
