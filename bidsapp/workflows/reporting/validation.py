"""The group page's verdicts and the methods text after ``group --model``."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bidsapp.engine.job_records import JobRecord
from bidsapp.errors import format_list
from bidsapp.reports.section import Section
from bidsapp.workflows.activation.report.verdicts import add_map_verdicts
from bidsapp.workflows.cohort.models import read_validation_table
from bidsapp.workflows.states.report.verdicts import add_state_verdicts

_COLUMNS = {
    "model": "Model",
    "n_training_subjects": "Training subjects",
    "n_subjects": "Subjects here",
    "directory": "Directory",
}


def add_validation_verdicts(section: Section, records: Sequence[JobRecord]) -> bool:
    """Add the verdicts of ``group --model`` in ``records`` to ``section``, or return False."""
    if (table := read_validation_table(records)) is None:
        return False
    section.add_text(f"External validation. {_describe_design(table)}")
    if names := list(table["model"][table["overlap"] == "unknown"]):
        section.add_text(
            f"{format_list(names)}: saved from Python, so whether these subjects were among its "
            "training subjects is unknown.",
            is_warning=True,
        )
    counts = table.astype({"n_training_subjects": "Int64"})
    section.add_table(counts[list(_COLUMNS)].rename(columns=_COLUMNS))
    add_state_verdicts(section, records, is_scored=True)
    add_map_verdicts(section, records)
    add_state_verdicts(section, records, is_scored=False)
    return True


def describe_validation(records: Sequence[JobRecord]) -> Iterator[str]:
    """Yield a paragraph of the methods text if ``group --model`` scored models in ``records``."""
    if (table := read_validation_table(records)) is not None:
        yield _describe_design(table)


def _describe_design(table: pd.DataFrame) -> str:
    text = "Stored models were scored on this dataset, and nothing in them was fitted or tuned."
    text += bool((table["overlap"] == "checked").all()) * (
        " Subjects with a training run, and their relatives, were left out."
    )
    text += (
        bool(table["task"].isna().any()) * " The baseline map was the training subjects' average."
    )
    return text + bool(table["task"].notna().any()) * (
        " The state baselines were cross-validated on this dataset's events."
    )
