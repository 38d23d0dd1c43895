"""``participant --model``: select the stored models that apply, and add their jobs."""

import logging
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from bidsapp.core.grouping import group_by_key
from bidsapp.core.serialisation import encode
from bidsapp.engine.graph import Graph, JobSpec, bind_step
from bidsapp.errors import DataError, EmptySelectionError, StatecastError, UsageError, format_list
from bidsapp.io.datasets.discovery import InputFileSet
from bidsapp.io.datasets.records import Dataset, Target
from bidsapp.io.datasets.timing import read_timing
from bidsapp.io.datasets.variants import get_atlas
from bidsapp.io.files import to_json_value
from bidsapp.io.models import PARCEL_TABLE_NAME, StoredModel, find_attachments
from bidsapp.registry import STATE_MODELS
from bidsapp.settings import Design, Settings
from bidsapp.workflows.activation.contrasts import list_weighted_targets
from bidsapp.workflows.model_selection import (
    InputDescription,
    drop_mismatches,
    find_input_mismatch,
    find_requested_models,
    find_score_mismatch,
    find_timing_mismatch,
    is_named,
)
from bidsapp.workflows.participant import preprocessing, process_run, versions
from bidsapp.workflows.participant.records import ProcessMetadata

logger = logging.getLogger(__name__)


def adopt_models(inputs: InputFileSet, settings: Settings) -> tuple[list[StoredModel], Settings]:
    """Return the models under ``--model`` that apply to ``inputs``, and updated ``settings``.

    The settings take on the models' design and preprocessing. Raises if an explicit option
    contradicts a model, if the models contradict each other, or if none applies.
    """
    if settings.model is None:
        return [], settings
    models = _select_models(inputs, settings)
    for model in models:
        settings = replace(settings, design=_adopt_design(model, settings))
    _check_compatibility(models)
    check_training_options(models, settings)
    check_predicted_contrasts(models, settings)
    warn_of_other_versions(models)
    tasks = {file.entities.get("task", "") for file in inputs.files}
    _check_distinct_outputs(models, tasks, settings.design)
    if unspecified := [model.directory for model in models if model.preprocessing is None]:
        logger.warning(
            "%s was saved without its preprocessing, so this call's options apply. They must be "
            "those of its training data, and unnamed parcels must be in the same order.",
            format_list(unspecified),
        )
    if reference := next((model for model in models if model.preprocessing), None):
        settings = _adopt_preprocessing(reference, inputs.has_images, settings)
    if not (inputs.has_images or settings.parcel_table):
        tables = filter(None, (find_attachments(m).get(PARCEL_TABLE_NAME) for m in models))
        settings = replace(settings, parcel_table=next(tables, None))
    return models, settings


def select_by_timing(
    models: list[StoredModel], dataset: Dataset, settings: Settings
) -> list[StoredModel]:
    """Return the ``models`` that fit the repetition time of a run in ``dataset``.

    A model that ``settings`` name stays, and its jobs fail. Raises ``DataError`` if none fits.
    """

    def find_error(model: StoredModel) -> DataError | None:
        reasons = list(_find_timing_mismatches(model, dataset, settings).values())
        return DataError(reasons[0]) if reasons and all(reasons) else None

    return drop_mismatches(models, find_error)


def check_predicted_contrasts(models: list[StoredModel], settings: Settings) -> None:
    """Raise ``UsageError`` unless ``models`` can predict the contrasts in ``settings``."""
    map_models = [model for model in models if model.name not in STATE_MODELS]
    if settings.design.contrast and not map_models:
        raise UsageError("--contrast cannot apply: no selected model predicts maps. Leave it out.")
    for model in map_models if settings.design.contrast else ():
        targets = [Target(**target) for target in model.details.targets]
        list_weighted_targets(targets, settings.design.contrast)


def _adopt_preprocessing(model: StoredModel, has_images: bool, settings: Settings) -> Settings:
    """For images, a model of parcel series knows only its band-pass."""
    assert model.preprocessing
    if model.preprocessing.has_images == has_images:
        return preprocessing.adopt_model_settings(settings, model)
    requested = to_json_value({"bandpass": settings.preprocessing.bandpass})
    origin, band = f"the model {model.directory}", model.preprocessing.bandpass
    preprocessing.check_agreement(settings, requested, {"bandpass": band}, origin)
    logger.warning(
        "%s was trained on parcel series, so this call's options denoise the images. Choose those "
        "of its training data. Parcels with other names than its own are matched by their order.",
        model.directory,
    )
    options = replace(settings.preprocessing, bandpass=(band[0], band[1]) if band else None)
    return replace(settings, preprocessing=options)


def _adopt_design(model: StoredModel, settings: Settings) -> Design:
    """Take the model's condition column or rest tasks, unless an option sets them."""
    design = settings.design
    if model.name in STATE_MODELS:
        column = settings.resolve_condition_column(model.details.condition_column)
        return replace(design, condition_column=column)
    if design.rest_task or all(map(design.is_rest, model.details.rest_tasks)):
        return design
    return replace(design, rest_task=tuple(model.details.rest_tasks))


def _select_models(inputs: InputFileSet, settings: Settings) -> list[StoredModel]:
    models = find_requested_models(settings)
    tasks = sorted({file.entities.get("task", "") for file in inputs.files})
    description = InputDescription(inputs.has_images, {get_atlas(f.entities) for f in inputs.files})
    has_image_models = any(m.preprocessing and m.preprocessing.has_images for m in models)

    def find_task_mismatch(model: StoredModel) -> EmptySelectionError | None:
        if any(_is_applicable(model, task, _adopt_design(model, settings)) for task in tasks):
            return None
        return EmptySelectionError(
            f"{model.directory} needs runs of the task {getattr(model.details, 'task', 'rest')}, "
            f"and the selected tasks are {format_list(tasks)}."
        )

    return drop_mismatches(
        models,
        lambda model: (
            find_input_mismatch(model, description, settings, has_image_models)
            or find_task_mismatch(model)
            or find_score_mismatch(model, settings)
        ),
    )


def _find_timing_mismatches(
    model: StoredModel, dataset: Dataset, settings: Settings
) -> dict[str, str | None]:
    """Return the reason to skip each run of the model's task, or None, by run name."""
    runs = [run for run in dataset.runs if _is_applicable(model, run.task, settings.design)]
    reasons = dict.fromkeys(run.name for run in runs)
    for run in runs if model.name in STATE_MODELS and not is_named(model, settings) else ():
        with suppress(StatecastError):  # The run's own job reports an invalid sidecar.
            reasons[run.name] = find_timing_mismatch(model, read_timing(run).repetition_time)
    return reasons


def _check_compatibility(models: list[StoredModel]) -> None:
    """Raise if ``models`` differ in preprocessing."""
    records = [(model.directory, model.preprocessing) for model in models if model.preprocessing]
    for directory, record in records:
        if differences := records[0][1].list_differences(record):
            raise UsageError(
                f"{records[0][0]} and {directory} need different preprocessing "
                f"({'; '.join(differences)}). Apply them one at a time, to separate output "
                "directories."
            )


def check_training_options(models: list[StoredModel], settings: Settings) -> None:
    """Raise ``UsageError`` if a training option in ``settings`` contradicts ``models``."""
    for model in models:
        stored = encode(model.details) | model.details.parameters
        stored |= {"window": model.summary["window"]} if "window" in model.summary else {}
        origin = f"the model {model.directory}"
        preprocessing.check_agreement(settings, asdict(settings.training), stored, origin)


def _check_distinct_outputs(models: list[StoredModel], tasks: set[str], design: Design) -> None:
    """Raise if two ``models`` of one name apply to a task, as a shared model and its own can."""
    for task in sorted(tasks):
        applicable = (model for model in models if _is_applicable(model, task, design))
        for group in group_by_key(applicable, lambda model: model.name).values():
            if len(group) > 1:
                raise UsageError(
                    f"{format_list(model.directory for model in group)} would write the same files "
                    f"for the task {task}. Give --model one of them."
                )


def warn_of_other_versions(models: list[StoredModel]) -> None:
    """Warn of the ``models`` whose training runs had another version of the preprocessing."""
    version = versions.STEP_VERSIONS[process_run.STEP]
    if directories := [m.directory for m in models if m.details.step_version != version]:
        logger.warning(
            "%s learnt from runs that another release preprocessed, with other numbers than "
            "version %d gives. Its stored scores may not hold; train it again if you can.",
            *(format_list(directories), version),
        )


def _is_applicable(model: StoredModel, task: str, design: Design) -> bool:
    if model.name in STATE_MODELS:
        return bool(model.details.applies_to(task))
    return design.is_rest(task)


def add_model(
    graph: Graph,
    model: StoredModel,
    dataset: Dataset,
    run_jobs: dict[str, JobSpec[ProcessMetadata]],
    settings: Settings,
) -> None:
    """Add the jobs that apply ``model`` to the runs of ``dataset`` under ``settings`` to ``graph``.

    They use the group level's steps. ``run_jobs`` are the jobs that process the runs, by run name.
    """
    # These import scikit-learn, which a call without --model does not need.
    from bidsapp.workflows.activation.prediction import predict_maps
    from bidsapp.workflows.states.labelling import label_run

    reasons = _find_timing_mismatches(model, dataset, settings)
    for name in filter(reasons.get, reasons):
        logger.warning("Skipped for %s: %s", name, reasons[name])
    runs = [run for run in dataset.runs if run.name in reasons and not reasons[run.name]]
    if skipped := sorted(set(dataset.subjects) - {run.subject for run in runs}):
        logger.warning("%s has no run to work on for %s.", model.directory, format_list(skipped))
    add_job = partial(graph.add_job, stage="maps")
    if model.name in STATE_MODELS:
        for run in runs:
            call = bind_step(
                label_run, run_jobs[run.name].record, run.events, model.directory, settings
            )
            add_job(call, partition=run.subject, label=f"{model.name}_{run.name}")
    else:
        for subject, rest_runs in group_by_key(runs, lambda run: run.subject).items():
            jobs = [run_jobs[run.name] for run in rest_runs]
            mem_gb = 1 + sum(job.mem_gb for job in jobs) / 3  # The summaries are read together.
            predict = bind_step(predict_maps, [job.record for job in jobs], model, None, settings)
            add_job(predict, partition=subject, label=f"{model.name}_sub-{subject}", mem_gb=mem_gb)
