"""Reading a run's data, once, into a ``Scan``."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.core import arrays
from bidsapp.core.space import Dense, Parcels, Space, Voxels
from bidsapp.denoise import confounds
from bidsapp.denoise.masks import compute_tissue_masks
from bidsapp.errors import DataError
from bidsapp.io import images
from bidsapp.io.datasets.records import Run
from bidsapp.io.datasets.removed_volumes import count_removed_dummies, restore_censored_volumes
from bidsapp.io.datasets.timing import read_timing
from bidsapp.io.files import compute_digest
from bidsapp.io.template import is_mni152_space, load_template
from bidsapp.settings import Preprocessing
from bidsapp.workflows.participant.raw_series import read_raw_run
from bidsapp.workflows.participant.run_metadata import RunMetadata

logger = logging.getLogger(__name__)

_SIGNATURE_VOLUMES = 24
_MIN_IMAGE_MAGNITUDE, _MIN_PARCEL_MAGNITUDE = 1e-2, 1e-4
"""Fractions of the 95th percentile of the locations' root mean squares. Interpolation leaves
smaller values where no data were acquired."""


@dataclass(frozen=True, eq=False)
class Scan:
    """The data in ``space`` of the run that ``metadata`` describes, without its dummy scans."""

    metadata: RunMetadata
    values: np.ndarray
    """``(volumes, locations)``, centred. Uncovered locations are omitted, or NaN for parcels."""
    space: Space
    baseline: np.ndarray
    """The ``(locations,)`` means that were subtracted from ``values``."""

    def compute_parcels_digest(self) -> str | None:
        """Return a digest of the sorted parcel names, or None for an image."""
        if not isinstance(self.space, Parcels):
            return None
        return compute_digest(repr(sorted(self.space.names)).encode())

    def compute_signature(self) -> str:
        """Return a digest that is equal for copies with any compression, units or offset.

        It hashes the ranks of a random projection's second differences, which drift cannot
        determine.
        """
        values = self.values[np.flatnonzero(self.metadata.sample_mask)[:_SIGNATURE_VOLUMES]]
        projection = np.nan_to_num(values) @ np.random.default_rng(0).normal(size=values.shape[1])
        ranks = np.argsort(np.diff(projection, 2), kind="stable")
        return compute_digest(f"{self.values.shape}{ranks.tolist()}".encode())


def load_image(metadata: RunMetadata, path: Path) -> Scan:
    """Load ``path``, which is the data of the run in ``metadata``, or a CIFTI run's volume.

    The result's confounds have the tissue signals that are computed from the image.
    """
    space: Dense
    if metadata.run.raw_files:
        values, space = read_raw_run(metadata.run, metadata.dummy_count)
    else:
        values, space = images.read_run(path, metadata.run.mask)
    values = values[metadata.dummy_count :]
    _check_no_empty_volume(values, metadata.dummy_count, path)
    baseline, is_covered = _centre_columns(values, _MIN_IMAGE_MAGNITUDE)
    if not is_covered.any():
        raise DataError(f"{path} has no signal inside the brain. Check the preprocessing's report.")
    values = arrays.select_columns_in_place(values, is_covered)
    space = space.select_locations(is_covered)
    is_mni = path == metadata.run.volume or is_mni152_space(metadata.run.space)
    signals = {
        name: values @ (mask / max(1, mask.sum())).astype(values.dtype)
        for name, mask in _build_tissue_masks(space, is_mni).items()
        if name in metadata.image_tissues
    }
    metadata = replace(metadata, confounds=metadata.confounds.assign(**signals))
    return Scan(metadata, values, space, baseline[is_covered])


def load_time_series(run: Run, options: Preprocessing) -> Scan:
    """Load the parcel time series of ``run``, and validate them against ``options``.

    Rows that are n/a or all zero are censored, and are filled with the mean of the others.
    """
    timing, dummy_count = read_timing(run), options.dummy_scans or 0
    values, parcels = images.read_parcels(run.data)
    is_empty = ~np.nan_to_num(values).any(axis=1) & np.isfinite(values).any(axis=1)
    if values.shape[1] > 1 and 0 < (empty_count := is_empty.sum()) < len(values):
        logger.warning("%s: %d rows are all zero, and count as censored.", run.data, empty_count)
        values[is_empty] = np.nan
    values = restore_censored_volumes(values, run)
    delay = timing.repetition_time * count_removed_dummies(run, len(values))
    timing, values = replace(timing, start_time=timing.start_time + delay), values[dummy_count:]
    sample_mask, is_covered = arrays.find_observed_masks(values)
    no_confounds = pd.DataFrame(index=range(len(values)))
    metadata = RunMetadata(run, timing, dummy_count, sample_mask, no_confounds)
    metadata.check_options(options)
    if not is_covered.any():
        raise DataError(
            f"{run.data} has no parcel that varies and has a value in every volume. "
            "Mark a censored volume with n/a in all of its columns."
        )
    is_missing = np.isnan(values[sample_mask])
    if partial_count := np.count_nonzero(is_missing.any(axis=0) & ~is_missing.all(axis=0)):
        logger.warning("%s: %d parcels lack some volumes, and become n/a.", run.data, partial_count)
    values[:, ~is_covered] = np.nan
    values[~sample_mask] = values[sample_mask].mean(axis=0)
    baseline, has_signal = _centre_columns(values, _MIN_PARCEL_MAGNITUDE)
    if near_zero_count := np.count_nonzero(is_covered & ~has_signal):
        logger.warning("%s: %d parcels are nearly zero, and become n/a.", run.data, near_zero_count)
    values[:, ~has_signal] = np.nan
    return Scan(metadata, values, parcels, baseline)


def _check_no_empty_volume(values: np.ndarray, dummy_count: int, path: Path) -> None:
    is_empty = ~np.nan_to_num(values[:, :: 1 + values.shape[1] // 2000]).any(axis=1)
    if is_empty.any() and not is_empty.all():
        raise DataError(
            f"{path} has {is_empty.sum()} volumes without any signal, the first at index "
            f"{dummy_count + is_empty.argmax()}, as after an interrupted reconstruction. Cut "
            "them from the image and its confounds, or leave the run out with --exclude."
        )


def _centre_columns(values: np.ndarray, min_magnitude: float) -> tuple[np.ndarray, np.ndarray]:
    """Subtract each column's mean in place. Return the means, and a mask of columns with signal.

    Those are finite, vary, and have a root mean square of at least ``min_magnitude`` times the
    95th percentile.
    """
    baseline, is_varying = np.empty_like(values[0]), np.empty(values.shape[1], bool)
    variances = np.empty(values.shape[1])
    with np.errstate(invalid="ignore"):  # Infinite values.
        for block in arrays.iterate_column_blocks(values.shape[1]):
            is_varying[block] = (values[:, block] != values[0, block]).any(axis=0)
            baseline[block] = values[:, block].mean(axis=0, dtype=float)
            values[:, block] -= baseline[block]
            variances[block] = arrays.compute_sums_of_squares(values[:, block]) / len(values)
    magnitudes = np.hypot(baseline, np.sqrt(variances))
    is_valid = is_varying & np.isfinite(baseline)
    reference = np.quantile(magnitudes[is_valid], 0.95, method="lower") if is_valid.any() else 0
    return baseline, is_valid & (magnitudes >= min_magnitude * reference)


def _build_tissue_masks(space: Dense, is_mni: bool) -> dict[str, np.ndarray]:
    """Return a mask for each tissue signal. Outside MNI space, all locations are grey matter."""
    full_mask = np.ones(space.size, bool)
    masks = dict.fromkeys((confounds.GRAY_MATTER, confounds.GLOBAL_SIGNAL), full_mask)
    if is_mni and isinstance(space, Voxels):
        gray, *deep = compute_tissue_masks(*load_template().resample_tissue_maps(space))
        masks |= dict(zip(confounds.DEEP_TISSUES, deep, strict=True))
        masks[confounds.GRAY_MATTER] = gray if gray.any() else full_mask
    return masks
