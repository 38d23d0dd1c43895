"""The group page's first section: the split, each model's verdict, and all mean scores."""

from collections.abc import Sequence

import pandas as pd

from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord
from bidsapp.errors import format_list
from bidsapp.reports.section import Section
from bidsapp.reports.verdicts import ALPHA, compute_mean_scores
from bidsapp.states.scores import SCORES
from bidsapp.workflows.activation.outputs import ACTIVATION_METRICS
from bidsapp.workflows.activation.report.verdicts import MAP_SCORES, add_map_verdicts
from bidsapp.workflows.cohort.models import list_models_of_other_splits
from bidsapp.workflows.cohort.outputs import SPLIT
from bidsapp.workflows.reporting.validation import add_validation_verdicts
from bidsapp.workflows.states.outputs import STATES_METRICS
from bidsapp.workflows.states.report.verdicts import add_state_verdicts


def build_section(section: Section, records: Sequence[JobRecord]) -> None:
    """Add the split, verdicts and mean scores in the group level's ``records`` to ``section``."""
    tables = [read_single_table(records, spec) for spec in (STATES_METRICS, ACTIVATION_METRICS)]
    if add_validation_verdicts(section, records):
        return _add_scores(section, *tables)
    if (split := read_single_table(records, SPLIT)) is None:
        return section.add_text("The group level has not run, so there is no model.")
    n_train, n_test = ((split["split"] == role).sum() for role in ("train", "test"))
    if "fold" in split:
        section.add_text(f"{n_test} subjects were held out, in {split['fold'].nunique()} folds.")
    else:
        section.add_text(f"{n_train} subjects were trained on, and {n_test} held out.")
    if warning := _describe_other_splits(records, split, tables):
        section.add_text(warning, is_warning=True)
    add_state_verdicts(section, records, is_scored=True)
    add_map_verdicts(section, records)
    add_state_verdicts(section, records, is_scored=False)
    _add_scores(section, *tables)


def _describe_other_splits(
    records: Sequence[JobRecord], split: pd.DataFrame, tables: list[pd.DataFrame | None]
) -> str | None:
    """Return a warning if a model, or a score in ``tables``, is not from the current ``split``."""
    if models := list_models_of_other_splits(records):
        return (
            f"{format_list(models)}: trained by an earlier call, on another split. Any scores of "
            "theirs below are from that split, which the methods give."
        )
    held_out = set(split["subject"][split["split"] == "test"])
    if any(table is not None and set(table["subject"]) - held_out for table in tables):
        return "Some scores are from an earlier call with another split."
    return None


def _add_scores(section: Section, states: pd.DataFrame | None, maps: pd.DataFrame | None) -> None:
    if states is None and maps is None:
        return
    section.add_text(
        "Subjects are the units. A model beats a baseline if a two-sided paired t-test has "
        f"p < {ALPHA} after Holm's correction for all pairs of methods. The intervals are not "
        "corrected. Folds share training subjects, so with them the p-values are somewhat too "
        "small."
    )
    section.add_heading("All scores")
    for metrics, keys, scores in (states, ["task", "model"], SCORES), (maps, ["model"], MAP_SCORES):
        if metrics is not None:
            section.add_table(compute_mean_scores(metrics, keys, scores), dict.fromkeys(scores, 3))
