"""Open and write model directories from Python."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.estimator import MapModel
from bidsapp.core.space import Parcels, Space, create_unnamed_parcels
from bidsapp.derivative_jobs import read_analysis_records
from bidsapp.engine.job_records import decode_records
from bidsapp.errors import DataError, MissingInputError, format_list
from bidsapp.io import models
from bidsapp.io.datasets.records import Target
from bidsapp.io.entities import to_distinct_labels, to_label
from bidsapp.io.models import MapModelDetails, ModelDescription, StateModelDetails
from bidsapp.registry import ACTIVATION_MODELS, STATE_MODELS
from bidsapp.settings import DEFAULT_LAG_S, Design
from bidsapp.states.estimator import StateModel
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.prediction import load_map_estimator
from bidsapp.workflows.cohort.model_card import write_card
from bidsapp.workflows.cohort.models import list_attachments
from bidsapp.workflows.participant.outputs import BROADBAND
from bidsapp.workflows.participant.records import ProcessedRun, ProcessMetadata
from bidsapp.workflows.participant.results import load_series
from bidsapp.workflows.participant.versions import STEP_VERSIONS, get_step_version
from bidsapp.workflows.states.models import get_state_spec
from bidsapp.workflows.states.training import load_state_estimator

type PathLike = str | os.PathLike[str]


def load_model(path: PathLike) -> Any:
    """Return the fitted estimator in the model directory ``path``, of any format version.

    A state model has its parcel names in ``feature_names_in_``. A rest-to-task model has
    ``basis_``, ``space_``, and the task and contrast of each map in ``targets_``. Both have their
    description in ``stored_model_``. Raises ``ValueError`` unless ``path`` holds one valid model.
    """
    directory = Path(path).absolute()
    if not (directory / models.DESCRIPTION_NAME).is_file():
        choices = sorted(file.parent for file in directory.glob(f"*/{models.DESCRIPTION_NAME}"))
        raise DataError(
            f"path {directory} has no {models.DESCRIPTION_NAME}. Pass one model directory"
            + (f": {format_list(choices)}." if choices else ", such as group/models/stack.")
        )
    try:
        stored = models.open_model(directory)
    except MissingInputError as error:
        raise DataError(str(error)) from None
    estimator: Any
    if stored.name in STATE_MODELS:
        estimator, parcels = load_state_estimator(stored)
        if not stored.is_positional(parcels):
            estimator.feature_names_in_ = np.array(parcels.names, object)
    else:
        estimator, basis, space, targets = load_map_estimator(stored)
        estimator.basis_, estimator.targets_ = basis, targets
        estimator.space_ = basis.space_ = space
    estimator.stored_model_ = stored
    return estimator


def save_model(
    model: Any,
    path: PathLike,
    *,
    derivatives: PathLike | None = None,
    task: str | None = None,
    repetition_time: float | None = None,
    hemodynamic_lag: float | None = None,
    basis: GroupBasis | None = None,
    contrasts: Sequence[str] | None = None,
) -> None:
    """Write the fitted ``model`` into the new or empty directory ``path``, for ``--model``.

    ``derivatives`` is the statecast output whose series it was trained on. The model then carries
    their preprocessing and atlas; otherwise it is applied under the options of each call.

    A state model labels runs of ``task``, by default of any task. It needs the ``repetition_time``
    in seconds, unless it or ``derivatives`` has one. ``hemodynamic_lag`` is the delay in seconds
    of its labels after the events, by default that of the command line.

    A rest-to-task model needs its ``basis``, or is a pipeline of both. ``task`` and ``contrasts``
    name its maps. A loaded model keeps what it was stored with, until it is fitted again.
    Raises ``ValueError`` on bad input.
    """
    directory = Path(path).absolute()
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise DataError(f"path {directory} is not an empty directory. Remove it, or pass another.")
    if isinstance(model, Pipeline) and len(model) == 2:
        basis, model = model
    name, run = _find_registered_name(model), derivatives and _find_run(Path(derivatives), task)
    check_is_fitted(model)
    stored, arrays = getattr(model, "stored_model_", None), model.to_arrays()
    details: StateModelDetails | MapModelDetails
    if isinstance(model, StateModel):
        _reject_arguments(model, basis=basis, contrasts=contrasts)
        details = _describe_state_model(model, run or None, task, repetition_time, hemodynamic_lag)
        space = _get_parcels(model)
    else:
        _reject_arguments(model, repetition_time=repetition_time, hemodynamic_lag=hemodynamic_lag)
        basis = basis or getattr(model, "basis_", None)
        if not isinstance(basis, GroupBasis) or len(basis.maps_) != model.n_features_:
            raise DataError(f"basis is {basis}; expected the fitted GroupBasis of its features.")
        details, space = _describe_map_model(model, task, contrasts), basis.space_
        arrays |= basis.to_arrays("basis.")
    description = ModelDescription(
        name=name, preprocessing=None, training_sources=[], details=details
    )
    attachments: dict[str, Path] = {}
    if run:
        space, attachments = _match_space(space, run), list_attachments(run)
        details = replace(details, step_version=get_step_version(run))
        description = replace(
            description, preprocessing=run.metadata.preprocessing, details=details
        )
    elif stored:
        attachments = models.find_attachments(stored)
        description = replace(
            description,
            preprocessing=stored.preprocessing,
            training_sources=stored.training_sources,
            training_signatures=stored.training_signatures,
        )
    summary = stored.summary if stored and description.training_sources else model.summary()
    arrays |= stored.read_prefixed_arrays(models.RANGE_PREFIX) if stored else {}
    models.write_model(directory, description, summary, arrays, space, attachments)
    get_spec = get_state_spec if name in STATE_MODELS else get_map_spec
    write_card(directory, get_spec(name).methods_phrase)


def _find_registered_name(model: object) -> str:
    names, get_spec = (
        (ACTIVATION_MODELS, get_map_spec)
        if isinstance(model, MapModel)
        else (STATE_MODELS, get_state_spec)
    )
    location = f"{type(model).__module__}:{type(model).__name__}"
    for name in names:
        if get_spec(name).estimator == location:
            return name
    raise DataError(f"model is a {type(model).__name__}; expected one of statecast's estimators.")


def _reject_arguments(model: object, **arguments: object) -> None:
    if names := [name for name, value in arguments.items() if value is not None]:
        raise DataError(f"{format_list(names)} does not apply to {type(model).__name__}. Omit it.")


def _find_run(root: Path, task: str | None) -> ProcessedRun:
    """A processed run that stands for all those of ``task``, or else for all."""
    owners = sorted(path.parent.name for path in root.glob("sub-*/log"))
    records = (r for owner in owners for r in read_analysis_records(root.absolute(), owner))
    runs = decode_records(records, BROADBAND, ProcessMetadata)
    runs = [run for run in runs if run.metadata.entities["task"] == task] or runs
    variants = {(repr(r.metadata.preprocessing), r.metadata.repetition_time) for r in runs}
    if len(variants) != 1:
        raise DataError(
            f"derivatives {root} has {len(variants)} combinations of preprocessing and repetition "
            "time; expected 1. Pass the output of one participant level, and the task."
        )
    return runs[0]


def _describe_state_model(
    model: StateModel,
    run: ProcessedRun | None,
    task: str | None,
    repetition_time: float | None,
    hemodynamic_lag: float | None,
) -> StateModelDetails:
    stored = getattr(model, "stored_model_", None)
    candidates = [repetition_time, getattr(model, "repetition_time", None)]
    candidates += [run and run.metadata.repetition_time, stored and stored.details.repetition_time]
    values = [float(value) for value in candidates if value is not None]
    if not values or not min(values) > 0 or not np.allclose(values, values[0], rtol=0.01):
        raise DataError(
            f"repetition_time is {format_list(values)}; expected one positive value in seconds, "
            "that of the training runs."
        )
    defaults = (
        stored.details
        if stored
        else StateModelDetails(
            task=None,
            repetition_time=values[0],
            condition_column=run.metadata.condition_column if run else Design.condition_column,
            hemodynamic_lag=DEFAULT_LAG_S,
            parameters={},
            step_version=STEP_VERSIONS["process"],
        )
    )
    lag = defaults.hemodynamic_lag if hemodynamic_lag is None else hemodynamic_lag
    parameters = model.get_stored_parameters()
    return replace(defaults, task=task or defaults.task, hemodynamic_lag=lag, parameters=parameters)


def _describe_map_model(
    model: Any, task: str | None, contrasts: Sequence[str] | None
) -> MapModelDetails:
    stored, map_count = getattr(model, "stored_model_", None), len(model.group_mean_)
    targets = getattr(model, "targets_", None)
    if targets is None or contrasts is not None:
        names = (
            [f"map{index + 1}" for index in range(map_count)] if contrasts is None else contrasts
        )
        targets = [
            Target("unnamed", label, "z", n) for n, label in to_distinct_labels(names).items()
        ]
    if len(targets) != map_count:
        raise DataError(f"contrasts has {len(targets)} distinct names; expected {map_count}.")
    return MapModelDetails(
        parameters=model.get_stored_parameters(),
        rest_tasks=stored.details.rest_tasks if stored else [],
        targets=[asdict(replace(t, task=to_label(task or t.task))) for t in targets],
        step_version=stored.details.step_version if stored else STEP_VERSIONS["process"],
    )


def _get_parcels(model: StateModel) -> Space:
    if (names := getattr(model, "feature_names_in_", None)) is None:
        return create_unnamed_parcels(model.n_features_in_)
    return Parcels(tuple(map(str, names)))


def _match_space(space: Space, run: ProcessedRun) -> Space:
    """Unnamed columns are those of the run's series, in their order. Named ones must be those."""
    if not isinstance(space, Parcels):
        return space
    parcels = load_series(run, None, BROADBAND).space
    if space.size != parcels.size:
        raise DataError(f"model has {space.size} parcels, and derivatives has {parcels.size}.")
    if space.is_unnamed:
        return parcels
    space.find_indices(parcels)
    return space
