"""A run's events, validated against its time axis and its data."""

import logging

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, prefix_errors
from bidsapp.glm.design import select_events
from bidsapp.glm.event_units import check_seconds, find_early_end, is_timed_in_volumes
from bidsapp.io.events import read_events
from bidsapp.settings import Design
from bidsapp.workflows.participant.run_metadata import RunMetadata

logger = logging.getLogger(__name__)


def read_run_events(
    metadata: RunMetadata, design: Design, series: np.ndarray | None = None
) -> pd.DataFrame | None:
    """Return the events of the run in ``metadata``, as ``design`` reads them, or None if absent.

    The ``(volumes, parcels)`` ``series``, if given, help to detect onsets that count volumes.
    Raises ``DataError`` if the events do not fit the run.
    """
    path, times = metadata.run.events, metadata.times
    if path is None:
        return None
    events = read_events(path, design.condition_column, with_modulation=True)
    for message in events.attrs.pop("warnings", ()):
        logger.warning("%s", message)
    run_seconds = times[-1] + metadata.timing.repetition_time
    with prefix_errors(path):
        check_seconds(events, run_seconds)
        select_events(events, times)
        if (end := find_early_end(events, run_seconds)) is not None:
            message = f"The events end at {end:g} of {run_seconds:g} s"
            _report_early_end(metadata, events, series, message)
    if late_count := np.count_nonzero(events.onset >= run_seconds):
        logger.warning(
            "%s: %d events start after the end of %s at %g s, and are left out. Check that the "
            "file belongs to this run, and that its onsets are in seconds.",
            *(path, late_count, metadata.run.name, times[-1]),
        )
    return events


def _report_early_end(
    metadata: RunMetadata, events: pd.DataFrame, series: np.ndarray | None, message: str
) -> None:
    if (
        series is not None
        and metadata.timing.repetition_time > 1
        and is_timed_in_volumes(events, metadata.times, metadata.sample_mask, series)
    ):
        raise DataError(
            f"{message}, and the data fit them far better if they count volumes. Give onsets and "
            f"durations in seconds: multiply them by {metadata.timing.repetition_time:g}."
        )
    logger.warning("%s: %s. Check that they are in seconds.", metadata.run.events, message)
