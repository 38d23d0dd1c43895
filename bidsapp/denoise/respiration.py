"""Respiration in the motion parameters: breathing shifts the B0 field, which mimics motion."""

import math

import numpy as np
from scipy import signal

from bidsapp.denoise.confounds import compute_framewise_displacement
from bidsapp.denoise.temporal import Band, filter_zero_phase
from bidsapp.errors import DataError

_MIN_STOP_HZ = 0.02  # Real head motion and drift lie below this.
_PEAK_RANGE_HZ = 0.15, 0.75
_PEAK_HALF_WIDTH_HZ = 0.07
_MIN_PEAK_RATIO = 8.0
_MIN_DISPLACEMENT_REDUCTION = 0.25


def design_motion_filter(rates: Band, repetition_time: float) -> np.ndarray:
    """Return a Butterworth band-stop for ``rates`` (breaths per minute), as second-order sections.

    ``repetition_time`` is in seconds. Rates above the Nyquist frequency are stopped at their
    aliases. Raises ``DataError`` if the band aliases to the frequencies of real head motion.
    """
    low, high = (rate / 60 * repetition_time for rate in rates)  # Cycles per volume.
    aliases = sorted(abs(edge - round(edge)) for edge in (low, high))
    if math.floor(high) >= low or aliases[0] < _MIN_STOP_HZ * repetition_time:
        raise DataError(
            f"At a repetition time of {repetition_time:g} s, --motion-filter {rates[0]:g} "
            f"{rates[1]:g} aliases to below {_MIN_STOP_HZ:g} Hz, where it would remove real "
            "motion. Narrow the band, or omit the option."
        )
    if math.floor(high - 0.5 + 1e-9) >= low - 0.5:  # The band contains the Nyquist frequency.
        return signal.butter(3, aliases[0], "lowpass", output="sos", fs=1)
    return signal.butter(3, aliases, "bandstop", output="sos", fs=1)


def filter_motion(motion: np.ndarray, rates: Band, repetition_time: float) -> np.ndarray:
    """Return ``(volumes, 6)`` ``motion`` without the band ``rates``, in breaths per minute.

    ``repetition_time`` is in seconds.
    """
    return filter_zero_phase(design_motion_filter(rates, repetition_time), motion)


def find_respiration_band(motion: np.ndarray, repetition_time: float) -> Band | None:
    """Return the band around a respiratory peak in the translations, in breaths per minute.

    ``motion`` is ``(volumes, 6)``, and ``repetition_time`` is in seconds. Returns None unless there
    is a spectral peak that inflates framewise displacement.
    """
    frequencies, power = signal.welch(
        np.diff(motion[:, :3], axis=0),
        1 / repetition_time,
        nperseg=min(len(motion) // 4, max(8, round(40 / repetition_time))),
        axis=0,
    )
    power = power.sum(axis=1)
    in_range = (frequencies >= _PEAK_RANGE_HZ[0]) & (frequencies <= _PEAK_RANGE_HZ[1])
    if not in_range.any() or power[in_range].max() <= _MIN_PEAK_RATIO * np.median(power):
        return None
    peak = frequencies[in_range][power[in_range].argmax()]
    rates = round(60 * (peak - _PEAK_HALF_WIDTH_HZ)), round(60 * (peak + _PEAK_HALF_WIDTH_HZ))
    filtered = filter_motion(motion, rates, repetition_time)
    before, after = (compute_framewise_displacement(values).mean() for values in (motion, filtered))
    return rates if after < (1 - _MIN_DISPLACEMENT_REDUCTION) * before else None
