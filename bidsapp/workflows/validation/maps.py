"""The jobs that predict a dataset's task maps with stored models, and score the predictions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bidsapp.core.space import Parcels
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.graph import bind_step
from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError, format_list
from bidsapp.io import images
from bidsapp.io.datasets.records import Target
from bidsapp.io.models import StoredModel
from bidsapp.workflows.activation import scoring
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.outputs import PREDICTED_MAP
from bidsapp.workflows.activation.prediction import predict_maps
from bidsapp.workflows.activation.subject_features import Subject, read_aligned_map
from bidsapp.workflows.activation.subjects import SubjectFinder
from bidsapp.workflows.cohort.range_checks import is_series_model_on_images
from bidsapp.workflows.cohort.tables import Exclusion
from bidsapp.workflows.validation.plan import Application, ValidationPlan


class PredictedSubject(NamedTuple):
    """A ``subject`` with observed maps, and the record of each model's ``predictions``."""

    subject: Subject
    predictions: list[JobRecord]


def add_map_models(plan: ValidationPlan, models: Sequence[StoredModel]) -> None:
    """Add to ``plan`` the jobs that apply and score the rest-to-task ``models``."""
    models, predicted = _select_comparable_models(plan, models), []
    try:
        subjects = _select_subjects(plan, models) if models else []
    except DataError as error:
        plan.skip_reasons.append(f"{format_list(model.directory for model in models)}: {error}")
        subjects = []
    for subject in subjects:
        summary_gb = sum(path.stat().st_size for path in subject.summary_paths) / 2**30
        jobs = [
            plan.graph.add_job(
                bind_step(predict_maps, subject.rest, model, None, plan.settings),
                stage="apply",
                partition=subject.label,
                label=f"{model.name}_sub-{subject.label}",
                mem_gb=1.5 + 3 * summary_gb,
            )
            for model in models
        ]
        predicted.append(PredictedSubject(subject, [job.record for job in jobs]))
    plan.applications += [Application(m, None, len(subjects), True) for m in models if subjects]
    call = bind_step(score_stored_models, models[0] if subjects else None, predicted)
    plan.graph.add_job(call, stage="score")


def score_stored_models(
    dataset: OutputDataset, model: StoredModel | None, subjects: Sequence[PredictedSubject]
) -> Step[None]:
    """Declare in ``dataset`` the scoring of ``subjects``, beside the group mean in ``model``.

    Without a model, the job only removes the tables of an earlier call.
    """
    inputs = [path for subject, _ in subjects for path in subject.maps.values()]
    inputs += scoring.list_scored_maps([r for _, records in subjects for r in records])
    inputs += [model.description_path] if model else []
    job = DerivativeJob(dataset, "scores", {"desc": "activation"}, {"is_external": True}, inputs)

    def write_scores() -> None:
        if model is None:
            return
        if isinstance(space := model.load_space(), Parcels):  # Unnamed ones have taken names.
            space = images.read_map(subjects[0].predictions[0].get_paths(PREDICTED_MAP)[0]).space
        (group_mean,) = model.read_arrays("group_mean").values()

        def iterate_targets() -> Iterator[scoring.ObservedTarget]:
            for index, target in enumerate(_list_targets(model)):
                if scored := [s for s in subjects if target in s.subject.maps]:
                    records = {subject.label: predictions for subject, predictions in scored}
                    maps = np.array([read_aligned_map(s.maps[target], space) for s, _ in scored])
                    yield scoring.ObservedTarget(target, index, records, maps, group_mean[index])

        scoring.write_score_tables(job, scoring.score_targets(job, iterate_targets(), space, None))

    return JobStep(job, write_scores)


def _select_comparable_models(
    plan: ValidationPlan, models: Sequence[StoredModel]
) -> list[StoredModel]:
    """One table has one baseline, so its models need the same training runs and targets."""
    selected: list[StoredModel] = []
    for model in sorted(models, key=lambda model: not get_map_spec(model.name).is_reported_first):
        first = selected[0] if selected else model
        is_comparable = _list_targets(model) == _list_targets(first)
        is_comparable &= model.training_sources == first.training_sources
        if is_comparable and model.name not in (other.name for other in selected):
            selected.append(model)
        else:
            reason = f"{model.directory} is from another training than {first.directory}."
            plan.skip_reasons.append(f"{reason} Score it in another OUTPUT_DIR.")
    return selected


def _select_subjects(plan: ValidationPlan, models: Sequence[StoredModel]) -> list[Subject]:
    """Return the held-out subjects that have maps and fit ``models``. Raises if there is none."""
    targets, selected = _list_targets(models[0]), []
    subjects = SubjectFinder(plan.cohort, {}, plan.settings.output_dir).find_subjects(targets)
    if is_series_model_on_images(models[0], subjects[0].rest[0]):
        raise DataError("The predictions are of parcels, and the observed maps are images.")
    names = format_list((f"{t.task}/{t.contrast} (stat-{t.stat})" for t in targets), 3)
    by_label = {subject.label: subject for subject in subjects}
    for label in sorted(set(plan.cohort.dataset.subjects) - plan.training_subjects.keys()):
        if (subject := by_label.get(label)) is None:
            reason: str | None = "No usable rest run."
        elif not subject.maps:
            reason = f"No observed map of the model's targets: {names}."
        else:
            reasons = (plan.find_mismatch(model, subject.rest) for model in models)
            reason = next(filter(None, reasons), None)
        if reason:
            plan.exclusions.append(Exclusion.for_subject(label, reason, "activation"))
        else:
            selected.append(by_label[label])
    if not selected:
        raise DataError(f"No subject can be scored. The last: {reason}")
    return selected


def _list_targets(model: StoredModel) -> list[Target]:
    return [Target(**target) for target in model.details.targets]
