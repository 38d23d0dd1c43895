"""Reject options that cannot apply, given the other options and the input data."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress

from bidsapp.errors import StatecastError, UsageError, format_list
from bidsapp.glm.contrasts import parse_contrast
from bidsapp.io import files
from bidsapp.io.datasets.records import Dataset, Run
from bidsapp.io.datasets.timing import read_timing
from bidsapp.io.datasets.variants import matches_run_space
from bidsapp.io.entities import to_distinct_labels
from bidsapp.io.events import read_events
from bidsapp.registry import STATE_MODELS
from bidsapp.settings import Design, Settings
from bidsapp.workflows.participant.records import ProcessedRun
from bidsapp.workflows.states.models import get_state_spec

logger = logging.getLogger(__name__)

_IMAGE_OPTIONS = ("fd_thresh", "motion_filter", "write_denoised", "min_coverage")
_ICA_OPTIONS = ("ica_dimensionality", "aroma_masks")
_SPLIT_OPTIONS = ("cv", "test_fraction", "test_label", "family_column")
_TRAINING_OPTIONS = ("effect", *_SPLIT_OPTIONS, "activation_search", "activation_curves")
_MAP_OPTIONS = ("activation_model", "activation_preset", "activation_search", "activation_curves")
_OPTIONS_BY_ANALYSIS = {"states": ("state_model", "effect"), "activation": _MAP_OPTIONS}


def check_options(settings: Settings, has_images: bool) -> None:
    """Raise ``UsageError`` if an explicit option in ``settings`` cannot apply.

    Other options can rule it out, and so can time-series input, where ``has_images`` is false.
    """
    for options, reason in _list_conflicts(settings, has_images):
        if explicit := [name for name in options if name in settings.explicit]:
            flags = (f"--{'no-' * (name in ('attention', 'cnn'))}{name}" for name in explicit)
            raise UsageError(
                f"{format_list(flags).replace('_', '-')} cannot apply: {reason}. Leave it out."
            )


def _list_conflicts(settings: Settings, has_images: bool) -> Iterator[tuple[Iterable[str], str]]:
    """Yield groups of option names, each with the reason why they cannot apply."""
    training, options = settings.training, settings.preprocessing
    if not has_images:
        yield _IMAGE_OPTIONS, "the input is parcel time series, not images"
    elif options.denoising_method == "none":
        yield [key for key in _ICA_OPTIONS if getattr(options, key)], "--denoising-method is none"
    if settings.model:
        yield _TRAINING_OPTIONS, "--model applies stored models, and trains none"
    else:
        yield ["skip_range_check"], "there is no --model"
    if not training.effect:
        yield ["covariates", "permutations"], "there is no --effect to test"
    for analysis, names in _OPTIONS_BY_ANALYSIS.items():
        if training.analysis and analysis not in training.analysis:
            yield names, f"--analysis does not include {analysis}"
    for model in STATE_MODELS if training.state_model else ():
        if model not in training.state_model:
            yield get_state_spec(model).options, f"--state-model does not include {model}"


def check_contrasts(dataset: Dataset, settings: Settings) -> None:
    """Raise ``UsageError`` unless each contrast in ``settings`` yields z-maps from some run.

    ``dataset`` must include its ready-made task maps, which replace computed ones.
    """
    design = settings.design
    contrasts = {name: set(parse_contrast(expression)) for name, expression in design.contrast}
    if len(to_distinct_labels(contrasts)) < len(design.contrast):
        raise UsageError("Two --contrast options have the same name. Rename one.")
    if runs := [run for run in dataset.runs if run.events and not design.is_rest(run.task)]:
        statmaps = (m for m in dataset.statmaps if matches_run_space(m, dataset.runs[0]))
        return _check_estimable(contrasts, runs, {m.entities["task"] for m in statmaps}, design)
    message = "--contrast cannot apply: no selected task run has events; see --raw-dir."
    if not settings.selection.participant_label:
        raise UsageError(message)
    logger.warning("%s", message)  # Other jobs of an array may have runs with events.


def _check_estimable(
    contrasts: dict[str, set[str]], runs: list[Run], tasks_with_maps: set[str], design: Design
) -> None:
    """Raise unless each contrast has a run with all of its conditions, and which gets z-maps."""
    pending, all_conditions, skip_reasons = list(contrasts), set[str](), dict[str, str]()
    for run in runs:
        if pending and run.events:
            with suppress(StatecastError):  # The run's own job reports an invalid file.
                conditions = set(read_events(run.events, design.condition_column).condition)
                all_conditions |= conditions
                if matches := [name for name in pending if contrasts[name] <= conditions]:
                    reason = _find_skip_reason(run, tasks_with_maps)
                    skip_reasons |= dict.fromkeys(matches, reason)
                    pending = [name for name in pending if reason or name not in matches]
    for name in pending:
        if name in skip_reasons:
            raise UsageError(f"--contrast {name} cannot apply: {skip_reasons[name]}. Leave it out.")
    if pending and all_conditions:
        raise UsageError(
            f"No selected run has all the conditions of the contrast {format_list(pending)}. "
            f"The events name {format_list(sorted(all_conditions - {''}), 40)}."
        )


def _find_skip_reason(run: Run, tasks_with_maps: set[str]) -> str:
    """Return why no z-maps are computed for ``run``, or "" if they are."""
    if run.task in tasks_with_maps:
        return f"the dataset has ready maps of the task {run.task}, which replace statecast's own"
    is_band_passed = read_timing(run).is_band_passed
    return f"the task {run.task} is already band-passed, and gets no z-maps" * is_band_passed


def check_group_contrasts(task_runs: Iterable[ProcessedRun], settings: Settings) -> None:
    """Raise ``UsageError`` if ``settings`` has contrasts that differ from those of ``task_runs``.

    Only the participant level computes z-maps.
    """
    if not (contrasts := files.to_json_value(settings.design.contrast)):
        return
    stored = [run.metadata.requested_contrasts for run in task_runs]
    if not stored or any(sorted(requested or ()) != sorted(contrasts) for requested in stored):
        raise UsageError(
            "--contrast differs from that of the participant level, which computes the z-maps. "
            "Leave it out, or run `participant` again with it."
        )
