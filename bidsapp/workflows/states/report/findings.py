"""The group page's opening section: the result of each test of an effect, and its data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from bidsapp.core.serialisation import decode
from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.reports.section import Section
from bidsapp.reports.sentences import join_phrases
from bidsapp.reports.verdicts import ALPHA
from bidsapp.states.inference.measures import TRANSITION_PROBABILITY
from bidsapp.workflows.states.models import get_state_spec
from bidsapp.workflows.states.outputs import DYNAMICS_SUBJECTS, DYNAMICS_TESTS
from bidsapp.workflows.states.records import EffectDescription, EffectTestMetadata
from bidsapp.workflows.states.report import effect_figures
from bidsapp.workflows.states.report.measures import MEASURES
from bidsapp.workflows.states.report.verdicts import open_state_models

_MAX_TABLE_ROWS = 200
_COLUMNS = {
    "term": "Term",
    "measure": "Measure",
    "state": "State",
    "estimate": "Estimate",
    "ci_low": "95% CI from",
    "ci_high": "to",
    "n": "Subjects",
    "p": "p",
    "p_corrected": "Corrected p",
}


@dataclass(frozen=True, eq=False)
class Finding:
    """The ``rows`` of ``DYNAMICS_TESTS`` of the test in ``description``, by ascending p-value."""

    description: EffectDescription
    rows: pd.DataFrame

    @property
    def title(self) -> str:
        """The effect, the model and the task."""
        test = self.description
        return f"The effect of {test.effect} on the states of {test.model}, in the task {test.task}"

    @property
    def significant_count(self) -> int:
        """The number of rows with a corrected p-value under ``ALPHA``."""
        return int((self.rows["p_corrected"] < ALPHA).sum())

    @property
    def sentence(self) -> str:
        """The result with the smallest corrected p-value, or that none is significant."""
        row, effect = self.rows.iloc[0], self.description.effect
        if pd.isna(row["p"]):
            return f"No measure varies between the subjects, so {effect} could not be tested."
        if self.significant_count:
            return f"The {self.describe_row(row)}."
        return (
            f"No effect of {effect} on occupancy, dwell time, visit rate or transitions is "
            f"significant (smallest corrected p = {row['p_corrected']:.2g})."
        )

    def describe_row(self, row: pd.Series) -> str:
        """Return a clause with the estimate, interval and corrected p-value in ``row``."""
        (name, unit), is_positive = MEASURES[row["measure"]], row["estimate"] > 0
        subject = f"{name} {'of state ' * (row['measure'] != TRANSITION_PROBABILITY)}{row['state']}"
        size = f"{abs(row['estimate']):.3g}{unit}"
        low, high = sorted(row[["ci_low", "ci_high"]] * (1 if is_positive else -1))
        if levels := self.description.levels[row["term"]]:
            direction = "higher" if is_positive else "lower"
            reference, level = (f"{self.description.effect} {name}" for name in levels)
            change = f"is {size} {direction} for {level} than for {reference}"
        else:
            change = f"{'rises' if is_positive else 'falls'} by {size} per unit of {row['term']}"
        return (
            f"{subject} {change} (95% CI {low:.3g} to {high:.3g}, corrected p = "
            f"{row['p_corrected']:.2g}, {row['n']} subjects)"
        )


def list_findings(records: Sequence[JobRecord]) -> Iterator[Finding]:
    """Yield the result of each test of an effect among ``records``."""
    for record in decode_records(records, DYNAMICS_TESTS, EffectTestMetadata):
        table = read_single_table([record], DYNAMICS_TESTS)
        assert table is not None
        precision = -table["estimate"].abs() / (table["ci_high"] - table["ci_low"])
        table = table.assign(tie=precision).sort_values(["p_corrected", "tie"], kind="stable")
        for stored in record.metadata.tests:
            description = decode(EffectDescription, stored)
            yield Finding(description, _select_rows(table, description))


def build_section(section: Section, records: Sequence[JobRecord]) -> None:
    """Add to ``section`` each finding in ``records``, and then the data and the tests of each."""
    findings, subjects = list(list_findings(records)), read_single_table(records, DYNAMICS_SUBJECTS)
    stabilities = {
        (model.name, model.details.task): get_state_spec(model.name).describe_stability(model)
        for model in open_state_models(records)
    }
    for finding in findings:
        test = finding.description
        _add_verdict(
            section, finding, stabilities.get((test.model, test.model_task)), len(findings)
        )
    if len(findings) > 1:
        section.add_text(
            f"Each of these {len(findings)} results is corrected on its own. Report all of them, "
            f"or multiply the corrected p-value of the one that you select by {len(findings)}."
        )
    for index, finding in enumerate(findings, 1):
        section.add_heading(finding.title)
        values = _select_rows(subjects, finding.description)
        effect_figures.draw_effect(section, finding.description, finding.rows, values, str(index))
        _add_test_table(section, finding.rows)


def _select_rows(table: pd.DataFrame, test: EffectDescription) -> pd.DataFrame:
    keys = table[["task", "model", "effect"]]
    return table[(keys == [test.task, test.model, test.effect]).all(axis=1)]


def _add_verdict(
    section: Section, finding: Finding, stability: tuple[str, bool] | None, finding_count: int
) -> None:
    test, count = finding.description, finding.significant_count
    subjects = f"{test.subject_count} {'held-out ' * test.is_held_out}subjects"
    covariates = join_phrases(test.covariates) or "no covariate"
    lines = [
        f"{count} of {finding.rows['p'].count()} tests have a corrected p under {ALPHA}, in "
        f"{subjects}, adjusted for {covariates}."
    ]
    if not count and finding.rows["p"].count():
        lines.append(
            "That does not show that there is no effect. The closest result: the "
            f"{finding.describe_row(finding.rows.iloc[0])}."
        )
    if cancelled := test.cancelled_covariates:
        lines.append(f"Differences within subjects already cancel {join_phrases(cancelled)}.")
    stability_sentence, is_stable = stability or ("", True)
    lines += filter(None, [stability_sentence])
    is_marginal = count and finding.rows["p_corrected"].min() * finding_count >= ALPHA
    if is_marginal:
        lines.append(
            f"It is not significant after correction for the {finding_count} results here."
        )
    tone = ("good" if is_stable and not is_marginal else "mixed") if count else "open"
    section.add_block(
        "verdict", name=finding.title, sentence=finding.sentence, tone=tone, lines=lines
    )


def _add_test_table(section: Section, rows: pd.DataFrame) -> None:
    shown = rows.head(_MAX_TABLE_ROWS)
    if len(shown) < len(rows):
        section.add_text(f"The {len(shown)} smallest p-values; {DYNAMICS_TESTS.template} has all.")
    table, flagged = shown[list(_COLUMNS)].rename(columns=_COLUMNS), shown["p_corrected"] < ALPHA
    section.add_table(table, dict.fromkeys(table, 4), flagged=list(flagged))
