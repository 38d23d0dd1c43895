"""The work of ``preprocess_run``. Importing it loads numba and SimpleITK."""

import logging
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from nibabel import affines

from bidsapp.core.data import Maps
from bidsapp.core.space import Voxels
from bidsapp.denoise.confounds import DEEP_TISSUES
from bidsapp.denoise.masks import compute_tissue_masks
from bidsapp.denoise.temporal import MIN_VOLUMES
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.errors import DataError
from bidsapp.io import raw_images, transform_files
from bidsapp.io.datasets.records import Run
from bidsapp.io.datasets.timing import read_timing
from bidsapp.io.raw_images import Acquisition
from bidsapp.io.template import load_anatomy, load_template
from bidsapp.preprocess import motion as realignment
from bidsapp.preprocess import registration
from bidsapp.preprocess.bias import correct_bias
from bidsapp.preprocess.confounds import COMPCOR_MASKS, compute_confounds
from bidsapp.preprocess.resampling import find_covered_points
from bidsapp.preprocess.scores import ScoredTransform
from bidsapp.preprocess.transforms import Warp, compute_motion_parameters
from bidsapp.preprocess.volume import Volume
from bidsapp.settings import Settings
from bidsapp.workflows.participant import raw_outputs
from bidsapp.workflows.participant.raw_series import resample_run
from bidsapp.workflows.participant.raw_steps import convert_to_maps, sample_volume
from bidsapp.workflows.participant.records import RawSummary, Registration, RegistrationMetadata

logger = logging.getLogger(__name__)

_BIAS_VOXEL_SIZE = 15.0
"""In mm. The corrected reference serves only the mask and the report."""


@dataclass(frozen=True, eq=False)
class _Realignment:
    dummy_count: int
    reference: Volume
    """The median of some volumes, on the run's grid."""
    motion: np.ndarray


@dataclass(frozen=True, eq=False)
class _Alignment:
    """The mapping from the template to the reference: a ``warp``, and then any ``rigid`` part."""

    warp: Warp
    rigid: np.ndarray | None
    linear: ScoredTransform

    def map_points(self, points: np.ndarray) -> np.ndarray:
        points = self.warp.map_points(points)
        return points if self.rigid is None else affines.apply_affine(self.rigid, points)


def write_run_outputs(
    job: DerivativeJob, run: Run, settings: Settings, anatomy: Registration | None
) -> RegistrationMetadata:
    """Preprocess the raw ``run`` under ``settings``, and write the outputs through ``job``.

    ``anatomy`` is the record of its T1w, if any. A registration that fails its score writes only
    the image for the report, and its reason is the result's ``error``.
    """
    acquisition = raw_images.read_acquisition(run)
    realigned = _realign_run(run, acquisition, settings.preprocessing.dummy_scans)
    sbref = _read_aligned_sbref(run, realigned.reference)
    alignment = _register_reference(sbref or realigned.reference, anatomy)
    corrected = correct_bias(sbref or realigned.reference, _BIAS_VOXEL_SIZE)
    grid = load_anatomy().create_grid(acquisition.voxel_sizes.round(2))
    score, failure = round(alignment.linear.score, 3), alignment.linear.describe_failure()
    sidecar = {"RegistrationScore": score, "RegistrationFailure": failure}
    normalised = sample_volume(corrected, alignment.map_points(grid.coordinates), grid)
    job.write_output(raw_outputs.NORMALISED_REFERENCE, normalised, sidecar)
    summary = RawSummary(
        score=score,
        has_t1w=anatomy is not None,
        has_sbref=sbref is not None,
        has_slice_timing=acquisition.slice_shifts is not None,
        has_field_maps=bool(run.raw_files and run.raw_files.has_field_maps),
        echo_count=len(acquisition.paths),
    )
    result = RegistrationMetadata(source=run.name, score=score, summary=summary)
    if failure:
        error = (
            f"{run.data} failed its registration to the {'T1w' if anatomy else 'template'}: "
            f"{failure}. See the subject's report. Correct the image, or use fMRIPrep."
        )
        return replace(result, error=error)
    job.write_output(raw_outputs.REFERENCE, convert_to_maps(corrected))
    _write_transforms(job, realigned.motion, alignment)
    run_reference = correct_bias(realigned.reference, _BIAS_VOXEL_SIZE) if sbref else corrected
    voxels = _select_brain_voxels(run, grid, alignment, replace(realigned, reference=run_reference))
    mask = Maps(np.ones((1, voxels.size), np.uint8), voxels)
    job.write_output(raw_outputs.BRAIN_MASK, mask, {"Type": "Brain"})
    points = alignment.map_points(voxels.coordinates)
    series = Maps(
        resample_run(acquisition, points, realigned.motion, realigned.dummy_count), voxels
    )
    _write_confounds(job, series, realigned, read_timing(run).repetition_time)
    if settings.write_preprocessed:
        _write_series(job, run, series, summary)
    return result


def _realign_run(run: Run, acquisition: Acquisition, dummy_count: int | None) -> _Realignment:
    """Motion is estimated on the first echo, before slice-timing correction."""
    if dummy_count is None:
        leading = islice(raw_images.iterate_volumes(run.data), realignment.STEADY_STATE_VOLUMES)
        means = np.array([volume.values.mean() for volume in leading])
        dummy_count = realignment.count_non_steady_volumes(means)
    if acquisition.volume_count - dummy_count < MIN_VOLUMES:
        raise DataError(
            f"{run.data} has {acquisition.volume_count} volumes, of which {dummy_count} are "
            f"dummies, and {MIN_VOLUMES} are needed. Check --dummy-scans, or use --exclude."
        )
    stop = dummy_count + realignment.REFERENCE_VOLUMES
    reference = realignment.build_reference(
        list(islice(raw_images.iterate_volumes(run.data), dummy_count, stop))
    )
    motion = realignment.estimate_motion(raw_images.iterate_volumes(run.data), reference)
    return _Realignment(dummy_count, reference, motion)


def _read_aligned_sbref(run: Run, reference: Volume) -> Volume | None:
    if not (path := run.raw_files and run.raw_files.sbref):
        return None
    if (sbref := registration.align_sbref(raw_images.read_mean_volume(path), reference)) is None:
        logger.warning("%s does not match its run, and is not used as the reference.", path)
    return sbref


def _register_reference(reference: Volume, anatomy: Registration | None) -> _Alignment:
    if anatomy is None:
        warp, linear = registration.normalise_bold(reference, load_anatomy())
        return _Alignment(transform_files.round_warp(warp), None, linear)
    t1w = raw_images.read_mean_volume(anatomy.get_path(raw_outputs.CORRECTED_T1W))
    warp = transform_files.read_warp(anatomy.get_path(raw_outputs.WARP))
    linear = registration.coregister_bold(reference, t1w, warp, load_anatomy())
    return _Alignment(warp, linear.transform, linear)


def _write_transforms(job: DerivativeJob, motion: np.ndarray, alignment: _Alignment) -> None:
    job.write_output(raw_outputs.HEAD_MOTION, transform_files.encode_affines(motion))
    if alignment.rigid is None:
        job.write_output(raw_outputs.WARP, transform_files.encode_warp(alignment.warp))
    else:
        content = transform_files.encode_affines(alignment.rigid[None])
        job.write_output(raw_outputs.COREGISTRATION, content)


def _select_brain_voxels(
    run: Run, grid: Voxels, alignment: _Alignment, realigned: _Realignment
) -> Voxels:
    brain = load_anatomy().select_brain(grid)
    points, motion = alignment.map_points(brain.coordinates), realigned.motion
    is_covered = find_covered_points(realigned.reference, points, motion[realigned.dummy_count :])
    if not is_covered.any():
        raise DataError(f"{run.data} moves so far that no voxel stays in view. Use --exclude.")
    return brain.select_locations(is_covered)


def _write_confounds(
    job: DerivativeJob, series: Maps, realigned: _Realignment, repetition_time: float
) -> None:
    assert isinstance(series.space, Voxels)
    reference, tissues = realigned.reference, load_template().resample_tissue_maps(series.space)
    masks = dict(zip(DEEP_TISSUES, compute_tissue_masks(*tissues)[1:], strict=True))
    motion = compute_motion_parameters(
        realigned.motion, reference.compute_centre_of_mass(), reference.axes
    )
    table = compute_confounds(series.values, motion, masks, repetition_time, realigned.dummy_count)
    sidecar = {name: {"Mask": COMPCOR_MASKS[name[0]]} for name in table.filter(like="_comp_cor_")}
    job.write_output(raw_outputs.CONFOUNDS, table, sidecar)


def _write_series(job: DerivativeJob, run: Run, series: Maps, summary: RawSummary) -> None:
    timing = read_timing(run)
    sidecar = {
        "RepetitionTime": timing.repetition_time,
        "StartTime": timing.start_time,
        "SliceTimingCorrected": summary["has_slice_timing"],
        "SkullStripped": True,
        "TaskName": run.task,
    }
    job.write_output(raw_outputs.PREPROCESSED, series, sidecar)
