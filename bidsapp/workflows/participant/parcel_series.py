"""A scan's parcel time series, their correlations, and its quality metrics."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.core.arrays import compute_correlation, find_observed_masks
from bidsapp.core.data import Maps
from bidsapp.core.space import Parcels
from bidsapp.denoise.temporal import Cleaner, DegreesOfFreedom
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.errors import DataError, prefix_errors
from bidsapp.io import atlases, images
from bidsapp.io.derivatives import build_relation_table
from bidsapp.settings import Preprocessing, Settings
from bidsapp.workflows.participant import outputs
from bidsapp.workflows.participant.components import NoiseModel
from bidsapp.workflows.participant.run_metadata import RunMetadata
from bidsapp.workflows.participant.scan import Scan


@dataclass(frozen=True, eq=False)
class CleaningPlan:
    """A ``cleaner`` for a run, its ``degrees_of_freedom``, and the ``sidecar`` describing it."""

    cleaner: Cleaner
    degrees_of_freedom: DegreesOfFreedom
    sidecar: dict[str, Any]
    errors: list[str]
    """Why its outputs cannot be written. Empty if they can."""


@dataclass(frozen=True, eq=False)
class ParcelMeans:
    """The ``(volumes, parcels)`` mean ``values`` in ``parcels``, and each one's ``coverage``."""

    values: np.ndarray
    parcels: Parcels
    coverage: np.ndarray
    """The fraction of each parcel's locations that have a signal."""


def plan_cleaning(
    metadata: RunMetadata, noise: NoiseModel, options: Preprocessing, is_broadband: bool
) -> CleaningPlan:
    """Return how ``options`` clean the run in ``metadata``, starting with removal of ``noise``.

    The band-pass and the tissue means remove task signal, so ``is_broadband`` omits both.
    """
    repetition_time, filters = metadata.timing.repetition_time, metadata.timing.filters
    band = None if is_broadband else metadata.select_band(options.bandpass)
    table = metadata.build_regressors(options.confounds, not is_broadband, bool(band and band[0]))
    if band:
        edges = {"High-pass cutoff (Hz)": band[0], "Low-pass cutoff (Hz)": band[1]}
        filters = {"Bandpass filter": edges | {"Type": "Butterworth, order 5, zero phase"}}
    sidecar = {
        "RepetitionTime": repetition_time,
        "StartTime": round(float(metadata.times[0]), 9),
        "DummyScans": metadata.dummy_count,
        "Confounds": list(table.columns),
        "ConfoundsFromImage": [name for name in metadata.image_tissues if name in table],
        **({"SoftwareFilters": filters} if filters else {}),
    }
    regressors, sample_mask = table.to_numpy(float), metadata.sample_mask
    counts = int(np.count_nonzero(np.ptp(regressors, 0))), noise.aggressive_time_courses.shape[1]
    dof = DegreesOfFreedom.from_sample_mask(sample_mask, repetition_time, band, *counts)
    affected = (
        "broadband time series, rest summary and z-maps" if is_broadband else "cleaned time series"
    )
    error = (
        f"{metadata.run.data}: no degrees of freedom remain for the {affected} ({dof}). "
        "Choose fewer --confounds, a wider --bandpass or --no-bandpass, or less censoring."
    )
    cleaner = Cleaner(noise.projection, regressors, sample_mask, repetition_time, band)
    return CleaningPlan(cleaner, dof, sidecar, [error] if dof.remaining <= 0 else [])


def compute_parcel_means(scan: Scan, settings: Settings, atlas_digest: str | None) -> ParcelMeans:
    """Average ``scan`` in the atlas of ``settings``. Cleaning is linear in time, so it can follow.

    Parcels below ``--min-coverage`` are NaN. Raises ``DataError`` if all are, or if the atlas does
    not have the expected ``atlas_digest``.
    """
    values, space, path = scan.values, scan.space, scan.metadata.run.data
    if isinstance(space, Parcels):
        return ParcelMeans(values, space, np.isfinite(values[0]).astype(float))
    with prefix_errors(path):
        atlas = atlases.load_atlas(settings.preprocessing.atlas, settings.parcel_table, space)
        means, coverage = atlas.compute_means(values, space), atlas.compute_coverage(space)
    if atlases.compute_atlas_hash(atlas) != atlas_digest:
        raise DataError(
            f"The atlas {atlas.name} is not the same for {path} as for the other runs: its CIFTI "
            "layout differs, or the atlas file has just changed. Give all runs one --atlas file."
        )
    means[:, coverage < settings.preprocessing.min_coverage] = np.nan
    if np.isnan(means).all():
        raise DataError(
            f"{path} covers no parcel of the atlas {atlas.name} well enough. Give an "
            "--atlas in the run's space, or lower --min-coverage."
        )
    return ParcelMeans(means, atlas.parcels, coverage)


def write_broadband_series(job: DerivativeJob, means: ParcelMeans, cleaning: CleaningPlan) -> None:
    """Apply the broadband ``cleaning`` to ``means``, and write the series through ``job``."""
    series = cleaning.cleaner.clean_all_volumes(means.values)
    job.write_output(outputs.BROADBAND, Maps(series, means.parcels), cleaning.sidecar)


def write_connectivity(
    job: DerivativeJob, means: ParcelMeans, cleaning: CleaningPlan
) -> float | None:
    """Apply ``cleaning`` to ``means``, and write the series and correlations through ``job``.

    Returns the mean correlation between parcels, or None if fewer than two are covered.
    """
    series = cleaning.cleaner.clean_all_volumes(means.values)
    job.write_output(outputs.TIMESERIES, Maps(series, means.parcels), cleaning.sidecar)
    sample_mask, is_covered = find_observed_masks(series)
    matrix = compute_correlation(series[sample_mask], series[sample_mask])
    matrix = np.where(np.outer(is_covered, is_covered), matrix, np.nan)
    job.write_output(outputs.CORRELATION, build_relation_table(matrix, means.parcels))
    count = np.count_nonzero(is_covered)
    return float(np.nansum(matrix) - count) / (count * (count - 1)) if count > 1 else None


def write_denoised_image(job: DerivativeJob, scan: Scan, cleaning: CleaningPlan) -> None:
    """Apply ``cleaning`` to the image ``scan``, and write it through ``job``."""
    cleaned = Maps(cleaning.cleaner.clean_all_volumes(scan.values), scan.space)
    sidecar = cleaning.sidecar | {"SkullStripped": True}
    job.write_output(
        outputs.DENOISED, cleaned, sidecar, extension=images.get_extension(scan.space, True)
    )


def build_quality_row(
    metadata: RunMetadata, noise: NoiseModel, means: ParcelMeans, dof: DegreesOfFreedom
) -> pd.DataFrame:
    """Return the one-row quality table of the run in ``metadata``, without its mean correlation.

    It describes the motion, the ``noise`` components, the coverage of ``means``, and ``dof``.
    """
    displacement = metadata.displacement
    displacement = np.array([np.nan]) if displacement is None else displacement[1:]
    dof_counts = asdict(dof) | {"left": dof.remaining}
    if metadata.timing.is_band_passed:  # By another tool, at an unknown cost.
        dof_counts |= {"filter": None, "left": None}
    row = {
        "n_dummies": metadata.dummy_count,
        "mean_fd": displacement.mean(),
        "max_fd": displacement.max(),
        "n_components": noise.n_components,
        "n_noise_components": noise.n_noise_components,
        "n_parcels": means.parcels.size,
        "n_parcels_covered": np.isfinite(means.values[0]).sum(),
        "mean_coverage": means.coverage.mean(),
        **{f"dof_{name}": count for name, count in dof_counts.items()},
    }
    return pd.DataFrame([row])
