"""The time axis of parcel series from which another tool removed dummy or censored volumes."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np

from bidsapp.errors import DataError, StatecastError
from bidsapp.io import files, nifti, tables
from bidsapp.io.datasets.records import Run
from bidsapp.io.datasets.timing import read_metadata
from bidsapp.io.entities import remove_hash_suffix

logger = logging.getLogger(__name__)

_SIDECAR_DUMMY_KEYS = ("NumberOfVolumesDiscardedByNonsteadyStatesDetector", "DummyScans")
_QC_DUMMY_COLUMNS = ("num_dummy_volumes", "nVolsRemoved")
_SCRUBBED_COUNT_KEY = "NumberOfVolumesDiscardedByMotionScrubbing"


def restore_censored_volumes(values: np.ndarray, run: Run) -> np.ndarray:
    """Return ``values``, ``(volumes, parcels)``, with NaN rows at the censored volumes of ``run``.

    The other tool may have removed or interpolated them. Raises ``DataError`` if their indices are
    unknown.
    """
    if run.outliers is None:
        scrubbed_count = _parse_volume_count(read_metadata(run).get(_SCRUBBED_COUNT_KEY, 0), run)
        if scrubbed_count > np.isnan(values).all(axis=1).sum():
            raise DataError(
                f"{run.data} lacks {scrubbed_count} scrubbed volumes and nothing says which, so "
                "its time axis is unknown. Export it without scrubbing, or put rows of n/a in the "
                "gaps."
            )
        return values
    flags = tables.read_numbers(run.outliers)
    # XCP-D's exact_N columns mark random volumes for matrices of equal length, not outliers.
    is_censored = (flags.loc[:, ~flags.columns.str.startswith("exact_")] > 0).any(axis=1).to_numpy()
    if len(values) not in (len(is_censored), np.count_nonzero(~is_censored)):
        raise DataError(
            f"{run.data} has {len(values)} rows, which fits neither all nor the uncensored volumes "
            f"of {run.outliers}, so its time axis is unknown. Export both again."
        )
    restored = np.full((len(is_censored), values.shape[1]), np.nan)
    restored[~is_censored] = values[~is_censored] if len(values) == len(is_censored) else values
    return restored


def count_removed_dummies(run: Run, volume_count: int) -> int:
    """Return the number of volumes between ``StartTime`` and the first row of the series ``run``.

    ``volume_count`` is the series' length, including censored volumes.
    """
    series_sidecars = [path for path in run.sidecars if path.name.endswith("_timeseries.json")]
    if any(
        "StartTime" in files.read_json(path) for path in series_sidecars
    ):  # The time of its first row.
        return 0
    metadata, quality = read_metadata(run), _read_quality_row(run)
    counts = [metadata[key] for key in _SIDECAR_DUMMY_KEYS if key in metadata]
    counts += [quality[key] for key in _QC_DUMMY_COLUMNS if key in quality]
    if counts:
        return _parse_volume_count(counts[0], run)
    return _infer_dummy_count(run, volume_count) if run.events else 0


def _infer_dummy_count(run: Run, volume_count: int) -> int:
    """Compare with the raw image: any missing volume that is not censored is a leading dummy."""
    missing_count = None
    if run.raw is not None:
        with suppress(StatecastError):  # Raw images are often links without content.
            missing_count = max(0, nifti.count_volumes(run.raw) - volume_count)
    hint = "Give the time of its first row, in seconds, as StartTime in its sidecar."
    if missing_count and run.outliers is None:
        raise DataError(
            f"{run.data} is {missing_count} volumes shorter than {run.raw} and nothing says which "
            f"are missing, so its events cannot be aligned. {hint}"
        )
    if missing_count is None and run.outliers is not None:
        logger.warning(
            "Nothing says whether dummy scans were removed from %s; none are assumed. %s",
            *(run.data, hint),
        )
    return missing_count or 0


def _read_quality_row(run: Run) -> dict[str, str]:
    if not run.quality:
        return {}
    rows = tables.read_table(run.quality).rename(columns=remove_hash_suffix).to_dict("records")
    return rows[0] if rows else {}


def _parse_volume_count(value: Any, run: Run) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if float(value) == int(float(value)) >= 0:
            return int(float(value))
    raise DataError(
        f"The sidecar or the QC table of {run.data} counts {value!r} removed volumes. "
        "Give a whole number."
    )
