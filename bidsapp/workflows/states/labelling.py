"""Labelling one run with a trained state model, and reading the labels back."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from bidsapp.core.data import Series
from bidsapp.core.serialisation import encode
from bidsapp.core.space import Parcels
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError, MissingInputError, prefix_errors
from bidsapp.io import models, tables
from bidsapp.io.derivatives import build_relation_table
from bidsapp.io.entities import to_distinct_labels
from bidsapp.settings import Resources, Settings
from bidsapp.states import labels
from bidsapp.states.estimator import StateModel
from bidsapp.workflows.cohort import range_checks
from bidsapp.workflows.cohort.models import describe_application
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.outputs import BROADBAND, TIMESERIES
from bidsapp.workflows.participant.records import ProcessedRun
from bidsapp.workflows.states import training
from bidsapp.workflows.states.events import EventSource
from bidsapp.workflows.states.models import StoredStateModel
from bidsapp.workflows.states.outputs import ATTENTION, SEGMENTS, STATES
from bidsapp.workflows.states.records import LabellingMetadata, LabellingRecord

if TYPE_CHECKING:
    from bidsapp.states.geometric import GeometricStates

logger = logging.getLogger(__name__)


def label_run(
    dataset: OutputDataset,
    run: ProcessedRun,
    events_path: Path | None,
    model_directory: Path,
    settings: Settings,
) -> Step[LabellingMetadata] | None:
    """Declare the labelling of ``run`` by the model in ``model_directory``, into ``dataset``.

    The events at ``events_path`` group the attention maps, and never affect the states.
    ``settings`` give the resources and the condition column. Returns None if the run failed.
    """
    if run.error:
        return None
    model: StoredStateModel = models.open_model(model_directory)
    if run.metadata.events_error and "condition_column" not in settings.explicit:
        events_path = None
    column = settings.resolve_condition_column(model.details.condition_column)
    lag = model.details.hemodynamic_lag
    events = EventSource(events_path, column, lag) if events_path else None
    inputs = [*run.get_paths(TIMESERIES), *run.get_paths(BROADBAND), model.description_path]
    inputs += filter(None, [events_path])
    application = describe_application(model, [run], settings)
    job_settings = application | encode(model.details)
    job_settings["condition_column"] = column
    fields = {**run.cache_key.fields, "model": model.name}
    job = DerivativeJob(dataset, model.name, run.metadata.entities, job_settings, inputs, **fields)
    write_labels = partial(_write_labels, job, run, events, model, application, settings.resources)
    return JobStep(job, write_labels, LabellingMetadata)


def read_states(labelling: LabellingRecord) -> np.ndarray:
    """Return the state of each input volume in ``labelling``; "" for dummy and censored ones."""
    return tables.read_table(labelling.get_path(STATES))["state"].to_numpy(str)


def _write_labels(
    job: DerivativeJob,
    run: ProcessedRun,
    events: EventSource | None,
    model: StoredStateModel,
    application: Mapping[str, object],
    resources: Resources,
) -> LabellingMetadata:
    estimator, parcels = training.load_state_estimator(model, resources)
    if not run.get_paths(series_spec := training.get_series_spec(estimator)):
        return LabellingMetadata()  # The run's record has the error.
    reference = f"the model {model.directory}"
    training.check_repetition_time(run, model.details.repetition_time, reference)
    if (range_entries := range_checks.check_range(job, model, [run])) is None:
        return LabellingMetadata()
    space = range_checks.select_series_space(model, parcels, run)
    series = results.load_series(run, space, series_spec)
    with prefix_errors(run.get_path(series_spec)):
        probabilities = estimator.predict_proba(series.values)
    predicted = _format_labels(estimator.decode_probabilities(probabilities))
    states = _format_labels(estimator.states_).tolist()
    conditions = dict(zip(states, _format_labels(estimator.conditions_).tolist(), strict=True))
    sidecar = {**application, **range_entries}
    sidecar["Conditions"] = {state: name or None for state, name in conditions.items()}
    table = pd.DataFrame(probabilities, columns=[f"probability_{state}" for state in states])
    table.insert(0, "state", [state or None for state in predicted])
    job.write_output(STATES, _add_time_column(table, series, run.metadata.dummy_count), sidecar)
    stimulus_times = series.times - model.details.hemodynamic_lag
    segments = labels.build_segment_table(predicted, stimulus_times, series.repetition_time)
    job.write_output(SEGMENTS, segments, sidecar)
    true_states, true_blocks = _try_read_true_states(events, series), None
    if true_states is not None:
        segments = labels.build_segment_table(true_states, series.times, series.repetition_time)
        true_blocks = segments.to_numpy().tolist()
    attention = _write_attention(job, estimator, series, predicted, true_states, sidecar)
    return LabellingMetadata(conditions, series_spec.role, true_blocks, *attention)


def _format_labels(values: np.ndarray) -> np.ndarray:
    """Convert to strings, as a model that was saved from Python can have numeric labels."""
    return np.where(labels.is_labelled(values), values.astype(str), labels.UNLABELLED)


def _add_time_column(table: pd.DataFrame, series: Series, dummy_count: int) -> pd.DataFrame:
    """Also prepends an empty row for each dummy volume."""
    table = table.reindex(range(-dummy_count, len(table)))
    times = series.start_time + series.repetition_time * table.index.to_numpy()
    table.insert(0, "time", times.round(6) + 0)  # Adding 0 turns -0.0 into 0.0.
    return table


def _try_read_true_states(events: EventSource | None, series: Series) -> np.ndarray | None:
    try:
        return events.read_states(series.times) if events else None
    except (DataError, MissingInputError) as error:
        logger.warning("The states are not set beside the events. %s", error)
        return None


def _write_attention(
    job: DerivativeJob,
    estimator: StateModel,
    series: Series,
    clusters: np.ndarray,
    true_states: np.ndarray | None,
    sidecar: Mapping[str, object],
) -> tuple[list[str], str | None]:
    """Write one map for each true state, or else for each cluster.

    Returns ``attention_states`` and ``grouped_by`` of the ``LabellingMetadata``.
    """
    assert isinstance(series.space, Parcels)
    if not hasattr(estimator, "attention"):
        return [], None
    groups, grouping = (clusters, "cluster") if true_states is None else (true_states, "condition")
    maps = cast("GeometricStates", estimator).attention(series.values, groups)
    with prefix_errors(job.inputs[-1]):
        state_labels = to_distinct_labels(maps)
    for state, matrix in maps.items():
        metadata = {**sidecar, "State": state, "GroupedBy": grouping}
        table = build_relation_table(matrix, series.space)
        job.write_output(ATTENTION, table, metadata, label=state_labels[state])
    return list(maps), grouping
