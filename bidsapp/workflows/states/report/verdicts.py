"""The verdict on each state model."""

from collections.abc import Sequence

import pandas as pd

from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord
from bidsapp.reports.section import Section
from bidsapp.reports.verdicts import Baseline, add_unscored_verdict, add_verdict
from bidsapp.states.clock import CEILING_SCORE
from bidsapp.workflows.cohort.models import open_models
from bidsapp.workflows.states.models import StoredStateModel, get_state_spec
from bidsapp.workflows.states.outputs import DYNAMICS, STATES_METRICS, STATES_ORDERS, STATES_TESTS
from bidsapp.workflows.states.report.orders import TIME_ONLY_CEILING_SENTENCE, describe_unseen_order
from bidsapp.workflows.states.report.reliability import describe_reliability


def read_dynamics(records: Sequence[JobRecord]) -> pd.DataFrame | None:
    """Read the dynamics table among ``records``, if any. Earlier releases lack ``model_task``."""
    table = read_single_table(records, DYNAMICS)
    return (
        None if table is None else table.assign(model_task=table.get("model_task", table["task"]))
    )


def list_reported_state_models(records: Sequence[JobRecord]) -> set[str]:
    """Return the directory names of the models behind the dynamics table among ``records``."""
    dynamics = read_dynamics(records)
    return set() if dynamics is None else set(dynamics["model"] + "-" + dynamics["model_task"])


def open_state_models(records: Sequence[JobRecord]) -> list[StoredStateModel]:
    """Open the models behind the tables in ``records``. Earlier calls may have written others."""
    return open_models(records, list_reported_state_models(records))


def add_state_verdicts(section: Section, records: Sequence[JobRecord], is_scored: bool) -> None:
    """Add to ``section`` the verdicts on either the scored or the unscored models in ``records``.

    ``is_scored`` selects the scored ones.
    """
    specs = STATES_METRICS, STATES_TESTS, STATES_ORDERS
    metrics, tests, orders = (read_single_table(records, spec) for spec in specs)
    scored_tasks = set() if metrics is None else set(metrics["task"])
    for model in open_state_models(records):
        if (model.details.task in scored_tasks) == is_scored:
            notes = get_state_spec(model.name).list_verdict_notes(model)
            notes += describe_reliability(records, model)
            _add_model_verdict(section, model, notes, metrics if is_scored else None, tests, orders)


def _add_model_verdict(
    section: Section,
    model: StoredStateModel,
    notes: list[str],
    metrics: pd.DataFrame | None,
    tests: pd.DataFrame | None,
    orders: pd.DataFrame | None,
) -> None:
    task, spec = str(model.details.task), get_state_spec(model.name)
    title = f"{model.name}: brain states in the task {task}"
    if metrics is None or tests is None:
        return add_unscored_verdict(section, title, "No held-out run has events.", *notes)
    rows = metrics[metrics["task"] == task]
    score = "accuracy" if spec.predicts_conditions else "purity"
    by_subject = rows.groupby(["subject", "model"])[score].mean().unstack()
    is_at_ceiling = by_subject["time_only"].mean() >= CEILING_SCORE
    warning = TIME_ONLY_CEILING_SENTENCE if is_at_ceiling else None
    time_only = Baseline("time_only", "the clock alone", warning)
    if spec.predicts_conditions:
        baselines = [time_only, Baseline("majority", "the commonest state")]
    else:
        cut = f"equal_cut_{rows['n_states'][rows['model'] == model.name].max()}"
        cut = cut if cut in by_subject else "equal_cut"
        baselines = [Baseline(cut, "cutting the run into equal pieces"), time_only]
    tests = tests[(tests["task"] == task) & (tests["score"] == score)]
    if is_at_ceiling and model.directory.is_relative_to(section.root):  # It was trained here.
        notes += describe_unseen_order(orders, task, model.name)
    return add_verdict(section, title, model.name, score, by_subject, baselines, tests, notes)
