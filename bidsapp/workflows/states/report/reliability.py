"""Report text and tables on whether a model's states replicate, and exceed a stationary null."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.reports.section import Section
from bidsapp.reports.sentences import join_phrases
from bidsapp.reports.verdicts import ALPHA
from bidsapp.workflows.states.models import StoredStateModel, get_state_spec
from bidsapp.workflows.states.outputs import RELIABILITY
from bidsapp.workflows.states.records import StateMapMetadata
from bidsapp.workflows.states.report.measures import MEASURES

_DOMINANT_OCCUPANCY = 0.9
_COLUMNS = {
    "run_task": "Task",
    "measure": "Measure",
    "state": "State",
    "icc": "Retest ICC",
    "mean": "Data",
    "mean_null": "Null",
    "p_corrected": "Corrected p",
}


def describe_reliability(records: Sequence[JobRecord], model: StoredStateModel) -> Iterator[str]:
    """Yield sentences on the retest and the null test of ``model``, if ``records`` have them."""
    if (table := read_reliability(records, model)) is None:
        return
    for task, rows in table.groupby("run_task"):
        prefix = f"Task {task}: " * (table["run_task"].nunique() > 1)
        yield f"{prefix}{_describe_retest(rows)} {_describe_null(rows)}"


def add_reliability(
    section: Section,
    records: Sequence[JobRecord],
    models: Sequence[StoredStateModel],
    dynamics: pd.DataFrame,
) -> None:
    """Add to ``section`` the stability of ``models``, and their reliability tables in ``records``.

    ``dynamics`` has their rows of the dynamics table.
    """
    for model in models:
        if not (stability := get_state_spec(model.name).describe_stability(model)):
            continue
        section.add_heading(f"Reliability: {model.name}")
        section.add_text(stability[0], is_warning=not stability[1])
        maxima = dynamics[dynamics["model"] == model.name].groupby("run")["occupancy"].max()
        if (count := (maxima > _DOMINANT_OCCUPANCY).sum()) > len(maxima) / 4:
            text = (
                f"One state fills over {_DOMINANT_OCCUPANCY:.0%} of {count} of the {len(maxima)} "
                "runs. The states may stand for subjects, which also raises their reliability."
            )
            section.add_text(text, is_warning=True)
        for sentence in describe_reliability(records, model):
            section.add_text(sentence)
        if (table := read_reliability(records, model)) is not None:
            shown = table[list(_COLUMNS)].rename(columns=_COLUMNS).dropna(axis=1, how="all")
            digits = {"Data": 3, "Null": 3, "Corrected p": 4}
            section.add_table(shown, digits, flagged=list(table["p_corrected"] < ALPHA))


def read_reliability(records: Sequence[JobRecord], model: StoredStateModel) -> pd.DataFrame | None:
    """Read the reliability table of ``model`` among ``records``, or return None."""
    matches = (
        record
        for record in decode_records(records, RELIABILITY, StateMapMetadata)
        if (record.metadata.model, record.metadata.task) == (model.name, model.details.task)
    )
    return read_single_table(matches, RELIABILITY)


def _describe_retest(rows: pd.DataFrame) -> str:
    if (medians := rows.groupby("measure", sort=False)["icc"].median().dropna()).empty:
        return "Too few subjects have repeated runs for a retest."
    phrases = [f"{icc:z.2f} for {MEASURES[measure].name}" for measure, icc in medians.items()]
    count = rows["n_retest"].max()
    return f"The median retest ICC in {count} subjects is {join_phrases(phrases)}."


def _describe_null(rows: pd.DataFrame) -> str:
    if rows["p_corrected"].isna().all():
        return "Too few subjects have long uncensored segments for a phase-randomised null."
    if (significant := rows[rows["p_corrected"] < ALPHA]).empty:
        return (
            "No measure differs from a phase-randomised null, so the runs' spectra and "
            "correlations could account for these dynamics."
        )
    by_measure = significant.groupby("measure", sort=False)["state"]
    phrases = [f"{MEASURES[measure].name} ({', '.join(states)})" for measure, states in by_measure]
    return f"These differ from a phase-randomised null: {join_phrases(phrases)}."
