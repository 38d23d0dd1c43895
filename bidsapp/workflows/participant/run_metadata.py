"""A run's timing, confounds and censoring, read and validated before its image data."""

import logging
import os
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bidsapp.denoise import confounds, respiration
from bidsapp.denoise.temporal import MIN_VOLUMES, Band, design_bandpass_filter
from bidsapp.errors import DataError, MissingInputError, prefix_errors
from bidsapp.io import hcp, images, tables
from bidsapp.io.compcor import select_compcor_columns
from bidsapp.io.datasets.records import Run
from bidsapp.io.datasets.timing import Timing, read_timing
from bidsapp.io.template import is_mni152_space
from bidsapp.settings import Preprocessing

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RunMetadata:
    """The time axis and the ``confounds`` of ``run``, after its ``dummy_count`` dummy scans."""

    run: Run
    timing: Timing
    dummy_count: int
    sample_mask: np.ndarray
    """``(volumes,)``, true for uncensored volumes."""
    confounds: pd.DataFrame
    displacement: np.ndarray | None = None
    """``(volumes,)`` framewise displacement in mm, if the motion is available."""
    image_tissues: tuple[str, ...] = ()
    """Tissue signals computed from the image. Until it is read, their columns are placeholders."""
    missing_tissues: tuple[str, ...] = ()
    """Tissue signals that neither the confounds file nor the image provides."""
    compcor_columns: tuple[str, ...] = ()
    """The columns of the preset ``acompcor``, if it was selected."""

    @property
    def times(self) -> np.ndarray:
        """The ``(volumes,)`` acquisition times in seconds."""
        indices = self.dummy_count + np.arange(len(self.sample_mask))
        return self.timing.start_time + self.timing.repetition_time * indices

    def build_regressors(
        self, names: tuple[str, ...], tissue_means: bool, is_high_passed: bool = True
    ) -> pd.DataFrame:
        """Return the confounds for the presets and columns in ``names``, a row per volume.

        Presets include tissue signals only with ``tissue_means``. Time series count as denoised,
        and get no regressors. A denoised image gets no preset columns that were measured before
        denoising, as they would reintroduce noise. CompCor is computed after a high-pass filter,
        so its cosines are added unless the data ``is_high_passed``.
        """
        excluded = self.missing_tissues if tissue_means else confounds.TISSUES
        excluded += confounds.MOTION * bool(self.run.denoised_by)
        names = names if self.run.is_image else ("none",)
        if not is_high_passed and any("comp_cor" in name for name in names + self.compcor_columns):
            names += tuple(self.confounds.filter(regex=r"^cosine_?\d+$"))
        with prefix_errors(self.run.confounds):
            return confounds.build_regressors(self.confounds, names, excluded, self.compcor_columns)

    def get_motion_parameters(self) -> np.ndarray:
        """Return the ``(volumes, 6)`` motion parameters. Raises ``DataError`` if any is missing."""
        with prefix_errors(self.run.confounds):
            return confounds.get_motion_parameters(self.confounds)

    def select_band(self, requested: Band | None) -> Band | None:
        """Return the ``requested`` pass band in Hz, or None if the input is already filtered."""
        return None if self.timing.is_band_passed else requested

    def check_options(self, options: Preprocessing) -> None:
        """Raise ``DataError`` if the run is too short, or is incompatible with ``options``."""
        if (usable_count := self.sample_mask.sum()) < MIN_VOLUMES:
            raise DataError(
                f"{self.run.data} has {usable_count} usable volumes ({self.dummy_count} dummies "
                f"and {(~self.sample_mask).sum()} censored ones are out), and {MIN_VOLUMES} are "
                "needed. Check --dummy-scans and --fd-thresh, or leave the run out with --exclude."
            )
        self.build_regressors(options.confounds, tissue_means=True)
        if needs_ica(self.run, options):
            self.get_motion_parameters()
        if band := self.select_band(options.bandpass):
            with prefix_errors(self.run.data):
                design_bandpass_filter(band, self.timing.repetition_time)

    def needs_volume(self, options: Preprocessing) -> bool:
        """Return whether ``options`` require a CIFTI run's volume, for ICA or tissue signals."""
        if self.run.volume is None or needs_ica(self.run, options):
            return self.run.volume is not None
        regressors = self.build_regressors(options.confounds, tissue_means=True)
        return bool(set(confounds.DEEP_TISSUES) & set(self.image_tissues) & set(regressors))


def needs_ica(run: Run, options: Preprocessing) -> bool:
    """Return whether ICA-AROMA applies to ``run`` under ``options``."""
    return run.is_image and not run.denoised_by and options.denoising_method != "none"


def read_image_metadata(
    run: Run, options: Preprocessing, placeholder: pd.DataFrame | None = None
) -> RunMetadata:
    """Read the header, sidecars and confounds of the image ``run``.

    A ``placeholder`` stands for the confounds of a raw run that has none yet.
    Raises ``DataError`` if they are inconsistent with each other or with ``options``.
    """
    n_volumes, timing = images.read_run_size(run.data).n_volumes, read_timing(run)
    table = _read_confounds(run, n_volumes, options) if placeholder is None else placeholder
    start = confounds.count_dummies(table) if options.dummy_scans is None else options.dummy_scans
    with prefix_errors(run.confounds):
        table = _filter_respiration(table, run, options.motion_filter, timing.repetition_time)
        displacement = _get_displacement(table, is_required=options.fd_thresh is not None)
    displacement = None if displacement is None else displacement[start:]
    sample_mask = np.ones(n_volumes, bool)[start:]
    if options.fd_thresh is not None and displacement is not None:
        sample_mask = displacement <= options.fd_thresh
    computed, missing = _classify_tissues(run, table)
    table = table.iloc[start:].drop(columns=list(missing), errors="ignore")
    table = table.copy().assign(**dict.fromkeys(computed, np.arange(len(table)) ** 3.0))
    metadata = RunMetadata(run, timing, start, sample_mask, table, displacement, computed, missing)
    if placeholder is not None:
        metadata = replace(metadata, compcor_columns=confounds.COMPCOR)
    elif run.confounds and "acompcor" in options.confounds and not run.denoised_by:
        metadata = replace(metadata, compcor_columns=select_compcor_columns(run.confounds, table))
    metadata.check_options(options)
    _check_volume(metadata, n_volumes, options)
    return metadata


def _classify_tissues(run: Run, table: pd.DataFrame) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the tissue signals to compute from the image, and those that are unavailable.

    The confounds ``table`` provides the others, unless ``run`` is already denoised: they would
    then reintroduce the noise that was removed.
    """
    provided = set() if run.denoised_by else set(table) - {confounds.GRAY_MATTER}
    required = [name for name in confounds.TISSUES if name not in provided]
    has_template = run.volume is not None or is_mni152_space(run.space)
    missing = [name for name in required if name in confounds.DEEP_TISSUES and not has_template]
    return tuple(name for name in required if name not in missing), tuple(missing)


def _read_confounds(run: Run, n_volumes: int, options: Preprocessing) -> pd.DataFrame:
    path = run.confounds
    is_hcp = path is not None and path.name == hcp.MOTION
    hint = "Restore it" + ("" if is_hcp else ", or rerun fMRIPrep for this run with --level full")
    if path is not None and os.path.lexists(path):
        table = (
            hcp.read_motion(path) if is_hcp else tables.read_numbers(path, skip_text_columns=True)
        )
        if len(table) != n_volumes:
            raise DataError(
                f"{path} has {len(table)} rows, but its run has {n_volumes} volumes. {hint}."
            )
        return table
    needs_motion = needs_ica(run, options) or options.fd_thresh or options.motion_filter
    if needs_motion or options.confounds != ("none",):
        raise MissingInputError(f"The confounds file {path} does not exist. {hint}.")
    if options.dummy_scans is None and not is_hcp:
        logger.warning("%s has no confounds file, so no dummy scans are dropped.", run.name)
    return pd.DataFrame(index=range(n_volumes))


def _has_motion(table: pd.DataFrame) -> bool:
    return bool(np.isfinite(table.reindex(columns=confounds.MOTION)).all(axis=None))


def _filter_respiration(
    table: pd.DataFrame, run: Run, rates: Band | None, repetition_time: float
) -> pd.DataFrame:
    """Filter ``rates`` out of the motion columns. Without ``rates``, warn of a respiratory peak."""
    if not rates and (len(table) < MIN_VOLUMES or not _has_motion(table)):
        return table
    motion = confounds.get_motion_parameters(table)
    if rates:
        motion = respiration.filter_motion(motion, rates, repetition_time)
        columns = dict(zip(confounds.MOTION, motion.T, strict=True))
        columns["framewise_displacement"] = confounds.compute_framewise_displacement(motion)
        return table.copy().assign(**columns)
    if band := respiration.find_respiration_band(motion, repetition_time):
        logger.warning(
            "%s: the motion spectrum has a peak like that of respiration, which inflates "
            "framewise displacement and any censoring. Remove it with --motion-filter %g %g.",
            *(run.name, *band),
        )
    return table


def _get_displacement(table: pd.DataFrame, is_required: bool) -> np.ndarray | None:
    """Return fMRIPrep's framewise displacement, or else compute it from the motion parameters."""
    if "framewise_displacement" in table and table.framewise_displacement[1:].notna().all():
        return table.framewise_displacement.fillna(0).to_numpy()
    if is_required or _has_motion(table):
        return confounds.compute_framewise_displacement(confounds.get_motion_parameters(table))
    return None


def _check_volume(metadata: RunMetadata, n_volumes: int, options: Preprocessing) -> None:
    run = metadata.run
    if run.volume and metadata.needs_volume(options):
        if (actual_count := images.read_run_size(run.volume).n_volumes) != n_volumes:
            raise DataError(
                f"{run.data} has {n_volumes} volumes, and {run.volume} has {actual_count}. "
                "Restore both from one run of the preprocessing."
            )
    elif set(options.confounds) & set(confounds.TISSUE_MEANS) and metadata.missing_tissues:
        logger.warning(
            "%s has no volume in an MNI152 space, so its confounds lack %s.",
            *(run.name, " and ".join(metadata.missing_tissues)),
        )
