"""The jobs that label a dataset's runs with stored state models, and score the labels."""

from collections.abc import Iterator, Sequence

from bidsapp.core.grouping import group_by_key
from bidsapp.engine.graph import bind_step
from bidsapp.errors import DataError, MissingInputError
from bidsapp.io.datasets.records import Run
from bidsapp.workflows.cohort.tables import Exclusion, SplitDescription
from bidsapp.workflows.states import scoring
from bidsapp.workflows.states.events import EventSource, LabelledRun
from bidsapp.workflows.states.labelling import label_run
from bidsapp.workflows.states.models import StoredStateModel, get_state_spec
from bidsapp.workflows.states.scoring import RunPrediction, StateFold
from bidsapp.workflows.states.training import StateFit
from bidsapp.workflows.validation.plan import Application, ValidationPlan

_BASELINE_FOLDS = 5


def add_state_models(plan: ValidationPlan, models: Sequence[StoredStateModel]) -> None:
    """Add to ``plan`` the jobs that apply and score the state ``models``."""
    runs = [run for run in plan.cohort.dataset.runs if run.subject not in plan.training_subjects]
    by_task = group_by_key(runs, lambda run: run.task)
    for model in models:
        if not any(map(model.details.applies_to, by_task)):
            reason = f"{model.directory} needs runs of the task {model.details.task}."
            plan.skip_reasons.append(reason)
    folds, predictions = list[StateFold](), list[RunPrediction]()
    for task, task_runs in by_task.items():
        if task_models := [model for model in models if model.details.applies_to(task)]:
            labelled_runs = dict(_find_labelled_runs(plan, task_models, task_runs))
            added = [p for m in task_models for p in _add_labels(plan, m, task_runs, labelled_runs)]
            scored_names = {p.run.metadata.run_name for p in added if p.is_scored}
            folds += _build_folds(task, labelled_runs, scored_names)
            predictions += added
    scored = [prediction.labelling for prediction in predictions if prediction.is_scored]
    subject_count = len({_get_subject(run) for fold in folds for run in fold.held_out})
    split = SplitDescription("states", 0, subject_count, None, False, None)
    call = bind_step(scoring.score_states, folds, scored, [], split, plan.settings)
    plan.graph.add_job(call, stage="score")
    if predictions:
        plan.graph.add_job(bind_step(scoring.write_dynamics, predictions), stage="score")


def _find_labelled_runs(
    plan: ValidationPlan, models: Sequence[StoredStateModel], runs: Sequence[Run]
) -> Iterator[tuple[str, LabelledRun]]:
    """Yield the runs with valid events by name. A supervised model's lag defines their states."""
    details = max(models, key=lambda model: get_state_spec(model.name).is_supervised).details
    column = plan.settings.resolve_condition_column(details.condition_column)
    for run in runs:
        if run.events and not plan.cohort.is_rest(run):
            record = plan.cohort.get_record(run)
            events = EventSource(run.events, column, details.hemodynamic_lag)
            try:
                if record.metadata.events_error and column == record.metadata.condition_column:
                    raise DataError(record.metadata.events_error)
                events.read_blocks()
                yield run.name, LabelledRun(record, events)
            except (DataError, MissingInputError) as error:
                plan.exclusions.append(Exclusion.for_run(run, f"Not scored. {error}", "states"))


def _add_labels(
    plan: ValidationPlan,
    model: StoredStateModel,
    runs: Sequence[Run],
    labelled_runs: dict[str, LabelledRun],
) -> list[RunPrediction]:
    fit, predictions, reason = StateFit(model.name, runs[0].task), [], None
    if any((a.model.name, a.task) == (fit.model, fit.task) for a in plan.applications):
        plan.skip_reasons.append(f"{model.directory} has another model's name. Score it apart.")
        return []
    for run in runs:
        record, is_scored = plan.cohort.get_record(run), run.name in labelled_runs
        if reason := plan.find_mismatch(model, [record]):
            plan.exclusions.append(Exclusion.for_run(run, reason, "states"))
            continue
        events_path = run.events if is_scored else None
        call = bind_step(label_run, record, events_path, model.directory, plan.settings)
        label = f"{model.name}_{run.name}"
        job = plan.graph.add_job(call, stage="apply", partition=run.subject, label=label)
        predictions.append(RunPrediction(record, fit, job.record, is_scored))
    if predictions:
        subjects = {prediction.run.metadata.entities["sub"] for prediction in predictions}
        is_scored = any(prediction.is_scored for prediction in predictions)
        plan.applications.append(Application(model, fit.task, len(subjects), is_scored))
    else:
        plan.skip_reasons.append(f"{model.directory} fits no run. The last: {reason}")
    return predictions


def _build_folds(
    task: str, labelled_runs: dict[str, LabelledRun], scored_names: set[str]
) -> Iterator[StateFold]:
    """A model stores no events, so the baselines learn from this dataset's other subjects.

    A single subject's baselines have that subject's own events, which favours them.
    """
    subjects = sorted(set(map(_get_subject, labelled_runs.values())))
    for index in range(_BASELINE_FOLDS):
        members = set(subjects[index::_BASELINE_FOLDS])
        runs = {name: run for name, run in labelled_runs.items() if _get_subject(run) in members}
        others = [run for name, run in labelled_runs.items() if name not in runs]
        if held_out := [run for name, run in runs.items() if name in scored_names]:
            yield StateFold(task, None, others or held_out, held_out, {})


def _get_subject(run: LabelledRun) -> str:
    return run.record.metadata.entities["sub"]
