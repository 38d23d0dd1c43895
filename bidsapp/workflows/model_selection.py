"""Select the models under ``--model`` that fit the input, and say why the others are skipped."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from bidsapp.errors import DataError, EmptySelectionError, StatecastError, UsageError, format_list
from bidsapp.io.models import StoredModel, find_models
from bidsapp.registry import STATE_MODELS
from bidsapp.settings import BUILTIN_ATLAS, Settings
from bidsapp.workflows.cohort.model_card import has_lost_to_group_mean

logger = logging.getLogger(__name__)

type FindMismatch = Callable[[StoredModel], StatecastError | None]


class InputDescription(NamedTuple):
    """Whether the input ``has_images``, and the ``atlases`` of its time series."""

    has_images: bool
    atlases: Collection[str | None]


def find_requested_models(settings: Settings) -> list[StoredModel]:
    """Open the models under ``--model`` that the options in ``settings`` name, by default all.

    Raises ``EmptySelectionError`` if a named model is absent.
    """
    assert settings.model
    models, training = find_models(settings.model), settings.training
    names = {*training.state_model, *training.activation_model}
    available = format_list(model.name for model in models)
    models = [m for m in models if m.name in names or not names]
    models = [m for m in models if get_analysis(m) in training.analysis or not training.analysis]
    missing = sorted(names - {model.name for model in models})
    if missing := missing or sorted(set(training.analysis) - set(map(get_analysis, models))):
        raise EmptySelectionError(
            f"{settings.model} has no {format_list(missing)} model, only {available}."
        )
    return models


def get_analysis(model: StoredModel) -> str:
    """Return the value of ``--analysis`` that ``model`` belongs to."""
    return "states" if model.name in STATE_MODELS else "activation"


def is_named(model: StoredModel, settings: Settings) -> bool:
    """Return whether ``settings`` name ``model``, by its own directory or by a model option."""
    names = (*settings.training.state_model, *settings.training.activation_model)
    return model.directory == settings.model or model.name in names


def drop_mismatches(models: Sequence[StoredModel], find_error: FindMismatch) -> list[StoredModel]:
    """Return the ``models`` for which ``find_error`` returns None, and log the others' errors.

    If none remains, raises an error of the first one's type, with all messages.
    """
    outcomes = [(model, find_error(model)) for model in models]
    errors = [error for _, error in outcomes if error]
    if errors and len(errors) == len(models):
        raise type(errors[0])(" ".join(map(str, errors)))
    for error in errors:
        level = logging.INFO if isinstance(error, EmptySelectionError) else logging.WARNING
        logger.log(level, "Skipped: %s", error)
    return [model for model, error in outcomes if not error]


def find_score_mismatch(model: StoredModel, settings: Settings) -> StatecastError | None:
    """Return an error if ``model`` lost to the group mean, and ``settings`` do not name it."""
    if is_named(model, settings) or not has_lost_to_group_mean(model):
        return None
    scores = model.summary["held_out"]
    return DataError(
        f"{model.directory} is worse than the group mean in held-out subjects (r = "
        f"{scores['model']:.3f} against {scores['group_mean']:.3f}). To apply it all the same, "
        f"give --model that directory, or add --activation-model {model.name}."
    )


def find_input_mismatch(
    model: StoredModel, inputs: InputDescription, settings: Settings, has_image_models: bool
) -> StatecastError | None:
    """Return an error if ``model`` cannot read ``inputs`` under ``settings``.

    With ``has_image_models``, those set the atlas, so that models of parcel series do not apply.
    """
    if (record := model.preprocessing) is None:
        return None
    if not inputs.has_images:
        if record.has_images:
            return DataError(
                f"{model.directory} was trained on images, and the input holds time series. Give "
                "the model the kind of input that it was trained on."
            )
        if record.atlas not in inputs.atlases:
            return DataError(
                f"{model.directory} needs time series of the atlas {record.atlas}, and the input "
                f"has {format_list(sorted(map(str, inputs.atlases)))}."
            )
    elif not record.has_images:
        text = f"{model.directory} was trained on time series of the atlas {record.atlas}"
        if has_image_models:
            return DataError(f"{text}, unlike the other models. Apply it in a call of its own.")
        if settings.preprocessing.atlas is None and record.atlas != BUILTIN_ATLAS:
            return UsageError(f"{text}, and the input holds images. Pass that atlas as --atlas.")
    return None


def find_timing_mismatch(model: StoredModel, repetition_time: float) -> str | None:
    """Return why ``model`` does not fit a run with ``repetition_time`` in seconds, or None."""
    if model.name not in STATE_MODELS:
        return None
    if math.isclose(repetition_time, expected := model.details.repetition_time, rel_tol=0.01):
        return None
    return (
        f"{model.directory} needs a repetition time of {expected:g} s, and the run has a "
        f"repetition time of {repetition_time:g} s."
    )
