"""A run's timing, from its sidecars."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from bidsapp.errors import DataError
from bidsapp.io.datasets.records import Run
from bidsapp.io.files import read_json

SLICE_TIMING_CORRECTED = "SliceTimingCorrected"

_MAX_REPETITION_SECONDS = 30


@dataclass(frozen=True)
class Timing:
    """A run's repetition time and the time of its first volume, in seconds, and its filters."""

    repetition_time: float
    start_time: float
    filters: Any
    """The sidecar's ``SoftwareFilters``, or None."""

    @property
    def is_band_passed(self) -> bool:
        """Whether ``filters`` mention a low-pass or band-pass filter."""
        return re.search(r"(low|band)[\W_]?pass", json.dumps(self.filters), re.I) is not None


def read_metadata(run: Run) -> dict[str, Any]:
    """Return the metadata of ``run``, overridden by its sidecars from general to specific."""
    metadata = dict(run.metadata)
    for sidecar in run.sidecars:
        metadata |= read_json(sidecar)
    return metadata


def read_timing(run: Run) -> Timing:
    """Return the timing of ``run``, or raise ``DataError`` if it is missing or invalid.

    Only sidecars are read, since image headers often have a wrong repetition time.
    """
    metadata = read_metadata(run)
    if "VolumeTiming" in metadata:
        raise DataError(
            f"{run.data} has VolumeTiming in its sidecar. Filters and windows need evenly spaced "
            "volumes, so sparse designs cannot be used. Leave the run out."
        )
    repetition_time = metadata.get("RepetitionTime")
    frequency = metadata.get("SamplingFrequency")
    if repetition_time is None and is_number(frequency) and frequency:
        repetition_time = 1 / frequency
    if repetition_time is None:
        hint = " If fMRIPrep wrote no sidecars, name the raw dataset with --raw-dir."
        raise DataError(
            f"{run.data} has no JSON sidecar with a RepetitionTime. Add it, in seconds."
            + ("" if run.raw_files else hint)
        )
    start_time = metadata.get("StartTime", 0.0)
    is_plausible = is_number(repetition_time) and 0 < repetition_time <= _MAX_REPETITION_SECONDS
    if not (is_plausible and is_number(start_time)):
        raise DataError(
            f"{run.sidecars[-1]} gives RepetitionTime {repetition_time!r} and StartTime "
            f"{start_time!r}. Both must be numbers, in seconds."
        )
    if "StartTime" not in metadata and metadata.get(SLICE_TIMING_CORRECTED) is True:
        start_time = compute_acquisition_midpoint(metadata, repetition_time)
    elif needs_slice_timing(run, metadata):
        start_time += compute_acquisition_midpoint(metadata, repetition_time)
    return Timing(float(repetition_time), float(start_time), _get_software_filters(metadata))


def needs_slice_timing(run: Run, metadata: dict[str, Any]) -> bool:
    """Return whether ``run`` is raw, and its ``metadata`` has slice times that are uncorrected."""
    is_corrected = metadata.get(SLICE_TIMING_CORRECTED) is True
    return run.raw_files is not None and "SliceTiming" in metadata and not is_corrected


def compute_acquisition_midpoint(metadata: dict[str, Any], repetition_time: float) -> float:
    """Return fMRIPrep's slice-timing reference for ``metadata`` and ``repetition_time``.

    All times are in seconds. Before 20.2.4, fMRIPrep wrote no ``StartTime``.
    """

    def is_within_volume(value: Any) -> bool:
        return is_number(value) and 0 <= value <= repetition_time

    match metadata:
        case {"SliceTiming": [_, *_] as times} if all(map(is_within_volume, times)):
            return float(min(times) + max(times)) / 2
        case {"DelayTime": delay} if is_within_volume(delay):
            return float(repetition_time - delay) / 2
    return repetition_time / 2


def _get_software_filters(metadata: dict[str, Any]) -> Any:
    """Early XCP-D gives the band as ``Freq Band``, with 0 for an open edge."""
    match metadata.get("Freq Band"):
        case [low, high] if high and "SoftwareFilters" not in metadata:
            return {"Bandpass filter": {"High-pass cutoff (Hz)": low, "Low-pass cutoff (Hz)": high}}
    return metadata.get("SoftwareFilters")


def is_number(value: Any) -> bool:
    """Return whether the JSON ``value`` is a finite number."""
    return isinstance(value, int | float) and math.isfinite(value)
