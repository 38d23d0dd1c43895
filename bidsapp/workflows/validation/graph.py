"""The graph of ``group --model``: apply each stored model, then score it beside the baselines."""

import logging
from collections.abc import Sequence

import pandas as pd

from bidsapp.derivative_jobs import create_graph, declare_table_step
from bidsapp.engine.graph import Graph, bind_step
from bidsapp.engine.jobs import OutputDataset, Step
from bidsapp.errors import DataError, UsageError, format_list
from bidsapp.io.derivatives import get_dataset_links
from bidsapp.io.models import StoredModel
from bidsapp.io.output_specs import OutputSpec
from bidsapp.settings import Settings
from bidsapp.workflows import stored_models
from bidsapp.workflows.cohort.families import find_families
from bidsapp.workflows.cohort.models import is_training_run
from bidsapp.workflows.cohort.outputs import EXCLUDED, SPLIT
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.validation_outputs import VALIDATION
from bidsapp.workflows.model_selection import find_requested_models, get_analysis
from bidsapp.workflows.option_checks import check_options
from bidsapp.workflows.validation.maps import add_map_models
from bidsapp.workflows.validation.plan import Application, ValidationPlan
from bidsapp.workflows.validation.states import add_state_models

logger = logging.getLogger(__name__)


def build_validation_graph(cohort: Cohort, settings: Settings) -> Graph:
    """Return the graph that scores the models under ``--model`` in ``settings`` on ``cohort``.

    Raises if the output directory holds a training study, or if no model can be scored.
    """
    check_options(settings, cohort.dataset.runs[0].is_image)
    if (split_path := settings.output_dir / SPLIT.template).exists():
        raise UsageError(
            f"{split_path} shows that models were trained here. --model would replace their "
            "scores, and training runs do not count as held out. Run `participant` and `group` "
            "with --model into another OUTPUT_DIR."
        )
    models = find_requested_models(settings)
    stored_models.check_training_options(models, settings)
    stored_models.check_predicted_contrasts(models, settings)
    stored_models.warn_of_other_versions(models)
    graph = create_graph("group", settings, get_dataset_links(cohort.dataset))
    plan = ValidationPlan(graph, cohort, settings, _find_training_subjects(models, cohort))
    add_state_models(plan, [model for model in models if get_analysis(model) == "states"])
    add_map_models(plan, [model for model in models if get_analysis(model) == "activation"])
    _check_scored_models(plan)
    exclusions = [*cohort.exclusions, *plan.list_exclusions()]
    applications = list(map(_describe_application, plan.applications))
    for spec, rows in (EXCLUDED, exclusions), (VALIDATION, applications):
        graph.add_job(bind_step(write_rows, spec, rows), stage="score", label=spec.role)
    return graph


def write_rows(dataset: OutputDataset, spec: OutputSpec, rows: Sequence[tuple]) -> Step[None]:
    """Declare in ``dataset`` the table of type ``spec``, which has ``rows``."""
    table = pd.DataFrame(list(rows), columns=list(spec.columns), dtype=object)
    return declare_table_step(dataset, spec.role, {}, spec, table)


def _find_training_subjects(models: Sequence[StoredModel], cohort: Cohort) -> dict[str, str]:
    """Return the reason for each subject who is not held out from all ``models``."""
    if unknown := [model.directory for model in models if not model.training_sources]:
        logger.warning(
            "%s stores no digests of its training runs. Make sure that none of them is in this "
            "dataset.",
            format_list(unknown),
        )
    reasons = {
        run.metadata.entities["sub"]: f"Not held out: {run.metadata.run_name} is a training run."
        for run in cohort.records.values()
        if any(is_training_run(model, run) for model in models)
    }
    families = find_families(cohort, [], None)
    training_families = {families.get(subject) for subject in reasons}
    relatives = [s for s in cohort.dataset.subjects if families[s] in training_families]
    reasons = dict.fromkeys(relatives, "Not held out: a relative of a training subject.") | reasons
    names = format_list(f"sub-{subject}" for subject in sorted(reasons))
    if reasons.keys() >= set(cohort.dataset.subjects):
        raise DataError(
            f"No subject is held out: {names} gave training runs of the model, or are relatives "
            "of those who did. Score it on other subjects."
        )
    if reasons:
        logger.warning("Not scored, as the model was trained on them or on relatives: %s.", names)
    return reasons


def _check_scored_models(plan: ValidationPlan) -> None:
    if not any(application.is_scored for application in plan.applications):
        reasons = plan.skip_reasons or ["No held-out subject has events or task maps."]
        raise DataError(f"No model can be scored. {' '.join(reasons)}")
    for reason in plan.skip_reasons:
        logger.warning("Skipped: %s", reason)
    if rows := plan.exclusions:
        message = "Left out, as %s lists: %s. The first: %s"
        names = format_list(row.run or row.subject for row in rows)
        logger.warning(message, EXCLUDED.template, names, rows[0].reason)


def _describe_application(application: Application) -> tuple:
    model, task, subject_count, _ = application
    name = f"{model.name}-{task}" if task else model.name
    summary = model.summary if "n_subjects" in model.summary else model.summary.get("training", {})
    overlap = "checked" if model.training_sources else "unknown"
    return name, task, str(model.directory), summary.get("n_subjects"), subject_count, overlap
