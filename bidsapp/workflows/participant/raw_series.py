"""Reading a raw run through its stored transforms, straight into a masked array."""

from dataclasses import replace

import numpy as np
from nibabel import affines

from bidsapp.core.space import Voxels
from bidsapp.io import images, raw_images, transform_files
from bidsapp.io.datasets.records import Run, RunTransforms
from bidsapp.io.raw_images import Acquisition
from bidsapp.workflows.participant import raw_outputs
from bidsapp.workflows.participant.raw_steps import check_registration
from bidsapp.workflows.participant.records import Registration


def attach_registration(run: Run, registrations: list[Registration]) -> Run:
    """Return the raw ``run`` with the mask, confounds and transforms of its ``registrations``.

    Those are the records of its T1w, if it has one, and then its own. Raises the error of a failed
    one. A run that is not raw has none, and is returned as it is.
    """
    if run.error or not registrations:
        return run
    check_registration(record := registrations[-1])
    transforms = RunTransforms(
        warp=registrations[0].get_path(raw_outputs.WARP),
        coregistration=next(iter(record.get_paths(raw_outputs.COREGISTRATION)), None),
        motion=record.get_path(raw_outputs.HEAD_MOTION),
        summary=record.metadata.summary or {},
    )
    mask, confounds = map(record.get_path, (raw_outputs.BRAIN_MASK, raw_outputs.CONFOUNDS))
    return replace(run, mask=mask, confounds=confounds, transforms=transforms)


def read_raw_run(run: Run, dummy_count: int) -> tuple[np.ndarray, Voxels]:
    """Return the preprocessed ``run`` as float32 ``(volumes, voxels)``, and its voxels.

    ``run`` is from ``attach_registration``. The result includes the ``dummy_count`` dummy scans.
    """
    assert run.transforms
    assert run.mask
    voxels, transforms = images.read_map(run.mask).space, run.transforms
    assert isinstance(voxels, Voxels)
    points = transform_files.read_warp(transforms.warp).map_points(voxels.coordinates)
    if path := transforms.coregistration:
        points = affines.apply_affine(transform_files.read_affines(path)[0], points)
    motion = transform_files.read_affines(transforms.motion)
    return resample_run(raw_images.read_acquisition(run), points, motion, dummy_count), voxels


def resample_run(
    acquisition: Acquisition, points: np.ndarray, motion: np.ndarray, dummy_count: int
) -> np.ndarray:
    """Return the run of ``acquisition`` as float32 ``(volumes, n)`` at ``(n, 3)`` ``points``.

    Those are in the reference, in mm, and ``motion`` maps them to each volume. Slice timing and the
    fit of T2* skip the first ``dummy_count`` volumes. Only a few raw volumes are held at a time.
    """
    from bidsapp.preprocess.resampling import combine_echoes, resample_volumes  # Imports numba.

    points = np.ascontiguousarray(points)
    echoes = [
        resample_volumes(acquisition.iterate_volumes(path, dummy_count), points, motion)
        for path in acquisition.paths
    ]
    rows = combine_echoes(echoes, acquisition.echo_times, dummy_count) if echoes[1:] else echoes[0]
    values = np.empty((acquisition.volume_count, len(points)), np.float32)
    for target, row in zip(values, rows, strict=True):
        target[:] = row
    return values
