"""The columns of a first-level GLM: responses to the events, and drifts."""

import numpy as np
import pandas as pd
from scipy import special

from bidsapp.core.arrays import compute_sums_of_squares, divide_or_zero
from bidsapp.errors import DataError

HRF_MODEL = "glover"
MAX_HIGH_PASS_HZ = 0.01
MAX_VARIANCE_LOSS = 0.2
"""The fraction of any condition's regressor that the cosine drifts may remove."""

_RESPONSE_SECONDS = 32.0
_GAMMA_SCALE = 0.9
_GAMMA_SHAPES, _GAMMA_WEIGHTS = np.array([6, 12]) / _GAMMA_SCALE, np.array([1, -0.48]) / 0.52
"""Glover's response as nilearn parameterises it, with an integral of 1."""
_IMPULSE_SECONDS = 1.0


def select_events(events: pd.DataFrame, times: np.ndarray) -> pd.DataFrame:
    """Return the ``events`` whose response overlaps the volume ``times``, in seconds.

    Raises a ``DataError`` if none of them has a condition.
    """
    response_ends = events.onset + events.duration + _RESPONSE_SECONDS
    events = events[(events.onset < times[-1]) & (response_ends > times[0])]
    if not any(events.condition):
        raise DataError(
            f"No named event falls within the run ({times[0]:g} to {times[-1]:g} s). "
            "Onsets must be in seconds from the first volume."
        )
    return events


def compute_regressor(events: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Return the ``(volumes,)`` response to ``events`` at the volume ``times``, in seconds.

    ``events`` has the columns ``onset``, ``duration`` and optionally ``modulation``. An event of
    zero duration is an impulse with the area of a 1 s event, as in SPM.
    """
    regressor = np.zeros(len(times))
    amplitudes = events.get("modulation", np.ones(len(events)))
    for onset, duration, amplitude in zip(events.onset, events.duration, amplitudes, strict=True):
        rows = slice(*times.searchsorted([onset, onset + duration + _RESPONSE_SECONDS]))
        regressor[rows] += amplitude * _compute_response(times[rows] - onset, duration)
    return regressor


def _compute_response(delays: np.ndarray, duration: float) -> np.ndarray:
    """Return the exact convolution, as a difference of two step responses."""

    def compute_step_response(seconds: np.ndarray) -> np.ndarray:
        scaled = seconds.clip(0, _RESPONSE_SECONDS)[:, None] / _GAMMA_SCALE
        return special.gammainc(_GAMMA_SHAPES, scaled) @ _GAMMA_WEIGHTS

    width = duration or 1e-4
    response = compute_step_response(delays) - compute_step_response(delays - width)
    return response if duration else response * _IMPULSE_SECONDS / width


def compute_drifts(regressors: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, float]:
    """Return orthonormal ``(volumes, drifts)`` columns, and their cut-off frequency in Hz.

    ``regressors`` is ``(volumes, conditions)``, sampled at ``times`` in seconds. The drifts are a
    constant, a linear trend, and the cosines up to ``MAX_HIGH_PASS_HZ`` that together remove at
    most ``MAX_VARIANCE_LOSS`` of any regressor's variance. The cut-off is the last cosine's
    frequency.
    """
    volume_count = len(times)
    frequency_step = (volume_count - 1) / (2 * volume_count * (times[-1] - times[0]))
    phases = np.pi * (np.arange(volume_count) + 0.5) / volume_count
    cosines = np.cos(np.outer(phases, 1 + np.arange(int(MAX_HIGH_PASS_HZ / frequency_step))))
    drifts = np.linalg.qr(np.column_stack([np.ones(volume_count), phases, cosines])).Q
    detrended = regressors - drifts[:, :2] @ (drifts[:, :2].T @ regressors)
    removed = np.cumsum((drifts[:, 2:].T @ detrended) ** 2, axis=0)
    losses = divide_or_zero(removed, compute_sums_of_squares(detrended)).max(axis=1, initial=0)
    cosine_count = int(np.count_nonzero(losses <= MAX_VARIANCE_LOSS))
    return drifts[:, : 2 + cosine_count], float(cosine_count * frequency_step)
