"""Store the range of a model's training runs, and check new runs against it."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from bidsapp.core.grouping import group_by_key
from bidsapp.core.space import Parcels, Space
from bidsapp.core.training_range import RunProfile, TrainingRange
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.errors import DataError
from bidsapp.io.models import RANGE_PREFIX, StoredModel
from bidsapp.registry import ACTIVATION_MODELS
from bidsapp.settings import Settings
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.outputs import BROADBAND
from bidsapp.workflows.participant.records import ProcessedRun

logger = logging.getLogger(__name__)

MODE_KEY, VIOLATIONS_KEY = "RangeCheck", "OutOfRange"
"""Sidecar keys. The mode is ``enforced`` or ``skipped``, and absent in the training study."""

_MAX_SUBJECTS, _MAX_RUNS_PER_SUBJECT = 40, 2
_MAX_VALUES = 80_000_000  # In all connectivity matrices: 40 subjects at 1000 parcels.
_GROUP_MAP_KEYS = ("members.group.features", "basis.maps")


def fit_range(name: str, runs: Sequence[ProcessedRun], parcels: Parcels) -> TrainingRange:
    """Return the range of the training ``runs`` of the model ``name``, which are in ``parcels``.

    It is measured on an even sample of the subjects, so that its cost does not grow with them.
    """
    by_subject = group_by_key(runs, lambda run: run.metadata.entities["sub"])
    max_count = min(_MAX_SUBJECTS, _MAX_VALUES // (_MAX_RUNS_PER_SUBJECT * parcels.size**2))
    sampled = list(by_subject.values())[:: -(-len(by_subject) // max(max_count, 1))]
    sample = [run for subject_runs in sampled for run in subject_runs[:_MAX_RUNS_PER_SUBJECT]]
    profiles = [_measure_run(run, parcels) for run in sample]
    durations = [profile.duration for profile in profiles]
    if name in ACTIVATION_MODELS:  # It pools a subject's runs.
        durations = list(map(compute_usable_duration, sampled))
    subjects = [run.metadata.entities["sub"] for run in sample]
    return TrainingRange().fit(profiles, subjects, parcels, float(np.median(durations)))


def load_range(model: StoredModel) -> TrainingRange:
    """Return the range of ``model`` or, if it stores none, the limits that its weights imply."""
    if arrays := model.read_prefixed_arrays(RANGE_PREFIX):
        return TrainingRange().set_arrays(arrays, RANGE_PREFIX)
    if not isinstance(space := model.load_space(), Parcels):
        return TrainingRange.from_group_maps(None, None)
    features, networks = map(model.read_arrays(*_GROUP_MAP_KEYS).get, _GROUP_MAP_KEYS)
    return TrainingRange.from_group_maps(networks if features is None else features.T, space)


def compute_usable_duration(runs: Sequence[ProcessedRun]) -> float:
    """Return the seconds in the uncensored volumes of ``runs``."""
    return sum(run.metadata.repetition_time * _count_usable_volumes(run) for run in runs)


def describe_mode(settings: Settings | None) -> dict[str, str]:
    """Return the job setting that makes ``check_range`` act as ``settings`` request."""
    if settings is None or settings.model is None:
        return {}
    return {MODE_KEY: "skipped" if settings.skip_range_check else "enforced"}


def list_violations(model: StoredModel, runs: Sequence[ProcessedRun]) -> list[str]:
    """Return a sentence for each limit of ``model`` that the pooled ``runs`` violate."""
    limits, space, sentences = load_range(model), model.load_space(), []
    if model.name in ACTIVATION_MODELS or np.isfinite(limits.duration):
        sentences += limits.list_duration_violations(compute_usable_duration(runs))
    if sentences:
        return sentences  # The other measures are unreliable in so few volumes.
    for run in runs:
        profile = _measure_run(run, select_series_space(model, space, run))
        prefix = f"{run.metadata.run_name}: " * (len(runs) > 1)
        sentences += [prefix + text for text in limits.list_run_violations(profile)]
    return sentences


def check_range(
    job: DerivativeJob, model: StoredModel, runs: Sequence[ProcessedRun]
) -> dict[str, Any] | None:
    """Return the sidecar entries of the check of ``runs`` against ``model``, or None to refuse.

    The settings of ``job`` have the mode. A refusal becomes its output error, so that the job
    finishes and removes its earlier outputs.
    """
    if not (mode := job.settings.get(MODE_KEY)) or not (violations := list_violations(model, runs)):
        return {}
    message = format_violations(model, runs, violations)
    if mode == "skipped":
        logger.warning("%s It is applied, as --skip-range-check requests.", message)
        return {VIOLATIONS_KEY: violations}
    job.output_errors.append(f"{message} The model is not applied; see --skip-range-check.")
    return None


def format_violations(
    model: StoredModel, runs: Sequence[ProcessedRun], violations: Sequence[str]
) -> str:
    """Return the message that ``runs`` are outside the range of ``model``, with ``violations``."""
    names = " + ".join(run.metadata.run_name for run in runs)
    return f"{names} is outside the training range of {model.directory}. {' '.join(violations)}"


def select_series_space(model: StoredModel, space: Space, run: ProcessedRun) -> Parcels | None:
    """Return the parcels to which the series of ``run`` are matched by name, or None by position.

    ``space`` is that of ``model``. Raises ``DataError`` if positions apply and the counts differ.
    """
    if not isinstance(space, Parcels):
        return None
    if not (model.is_positional(space) or is_series_model_on_images(model, run)):
        return space
    parcels = results.load_series(run, None, BROADBAND).space
    assert isinstance(parcels, Parcels)
    if parcels.size != space.size:
        raise DataError(
            f"{run.get_path(BROADBAND)} has {parcels.size} parcels, and {model.directory} was "
            f"fitted to {space.size}. Use the atlas of its training data."
        )
    is_named = set(parcels.names) == set(space.names) and not model.is_positional(space)
    return space if is_named else None


def is_series_model_on_images(model: StoredModel, run: ProcessedRun) -> bool:
    """Return whether ``model`` was trained on parcel series, and ``run`` came from an image."""
    is_series_model = model.preprocessing is not None and not model.preprocessing.has_images
    return is_series_model and run.metadata.preprocessing.has_images


def _measure_run(run: ProcessedRun, parcels: Parcels | None) -> RunProfile:
    series = results.load_series(run, parcels, BROADBAND)
    return RunProfile.from_series(series.values, series.repetition_time)


def _count_usable_volumes(run: ProcessedRun) -> int:
    """Records of earlier releases lack the count."""
    if (count := run.metadata.usable_volume_count) is not None:
        return count
    return int(np.isfinite(results.load_series(run, None, BROADBAND).values).any(axis=1).sum())
