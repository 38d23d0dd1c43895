"""Detection of onsets and durations that are not in seconds."""

import numpy as np
import pandas as pd

from bidsapp.errors import DataError
from bidsapp.glm.zmaps import TaskModel, compute_fixed_effects_z

_MAX_RUN_LENGTHS = 20
"""The maximum median onset. Aborted runs give several run lengths, and milliseconds hundreds."""
_MAX_OVERLAP = 5
"""The maximum total duration of one condition, in run lengths."""
_EARLY_END_FRACTION, _MIN_EMPTY_SECONDS = 0.7, 60
_MIN_DECISIVE_Z = 3.0


def check_seconds(events: pd.DataFrame, run_seconds: float) -> None:
    """Raise a ``DataError`` if named ``events`` cannot be in seconds given ``run_seconds``."""
    named_events = events[events.condition != ""]
    hint = "Give onsets and durations in seconds from the first volume, not in milliseconds."
    if named_events.onset.abs().median() > _MAX_RUN_LENGTHS * run_seconds:
        raise DataError(
            f"The median onset is {named_events.onset.median():g}, and the run lasts "
            f"{run_seconds:g} s. " + hint
        )
    totals = named_events[named_events.onset < run_seconds].groupby("condition").duration.sum()
    if totals.max() > _MAX_OVERLAP * run_seconds:
        raise DataError(
            f"The durations of '{totals.idxmax()}' add up to {totals.max():g}, and the run lasts "
            f"{run_seconds:g} s. {hint}"
        )


def find_early_end(events: pd.DataFrame, run_seconds: float) -> float | None:
    """Return the end of the ``events`` in seconds if it is long before ``run_seconds``, or None."""
    end = float((events.onset + events.duration).max())
    is_early = end < min(_EARLY_END_FRACTION * run_seconds, run_seconds - _MIN_EMPTY_SECONDS)
    return end if is_early else None


def is_timed_in_volumes(
    events: pd.DataFrame, times: np.ndarray, sample_mask: np.ndarray, values: np.ndarray
) -> bool:
    """Return whether the response is far stronger if ``events`` are timed in volumes, not seconds.

    ``values`` is ``(volumes, parcels)``, sampled at ``times`` in seconds. ``sample_mask`` is true
    for the uncensored volumes.
    """
    repetition_time = times[1] - times[0]
    scaled = events.assign(
        **{name: events[name] * repetition_time for name in ("onset", "duration")}
    )
    z_in_seconds, z_in_volumes = (
        _measure_response(table, times, sample_mask, values) for table in (events, scaled)
    )
    return z_in_volumes > max(_MIN_DECISIVE_Z, 1.5 * z_in_seconds)


def _measure_response(
    events: pd.DataFrame, times: np.ndarray, sample_mask: np.ndarray, values: np.ndarray
) -> float:
    """Return the strongest condition's |z|, at the 95th percentile of the parcels."""
    contrasts = {name: {name: 1.0} for name in set(events.condition) - {""}}
    model = TaskModel(times, events, np.empty((len(times), 0)), sample_mask, contrasts)
    rows = zip(*model.estimate_effects(values), strict=True)
    z_maps = (compute_fixed_effects_z(*(np.array([array]) for array in row)) for row in rows)
    return max((float(np.nanquantile(np.abs(z), 0.95)) for z in z_maps), default=0)
