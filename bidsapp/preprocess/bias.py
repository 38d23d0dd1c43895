"""Correction of the receive coil's bias field."""

from collections.abc import Callable

import numpy as np
from nibabel import affines

from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.itk_filters import estimate_log_bias
from bidsapp.preprocess.volume import Volume

_MIN_EXTENT_MM = 240
"""N4's spline has a fixed number of knots along each axis, which would be too dense in a slab."""
_MIN_VOXELS = 100
_FLATTENING_SIGMA = 20.0


def correct_bias(
    volume: Volume, voxel_size: float, is_tissue: Callable[[np.ndarray], np.ndarray] | None = None
) -> Volume:
    """Return ``volume`` divided by its bias field, fitted by N4 at ``voxel_size`` mm.

    ``is_tissue`` restricts the foreground: it maps ``(n, 3)`` points in mm to a boolean mask.
    """
    coarse = _pad_volume(volume.downsample(voxel_size))
    mask = coarse.compute_foreground()
    if is_tissue:
        mask &= is_tissue(coarse.grid.coordinates).reshape(mask.shape)
    if mask.sum() < _MIN_VOXELS or not np.ptp(coarse.values[mask]):
        return volume
    log_bias = estimate_log_bias(coarse, mask)
    field = evaluate_spline(log_bias, volume.grid.coordinates).reshape(volume.values.shape)
    limits = log_bias.values[mask].min(), log_bias.values[mask].max()  # No extrapolation.
    return Volume(volume.values / np.exp(field.clip(*limits)), volume.affine)


def flatten_intensities(volume: Volume) -> Volume:
    """Return ``volume`` divided by the local mean of its foreground.

    Unlike N4, this also removes broad anatomical contrast, so it serves linear registration only.
    """
    flattened = volume
    for _ in range(2):  # The first pass adds dark regions to the foreground.
        mask = flattened.compute_foreground()
        total, weight = (
            Volume(values, volume.affine).smooth(_FLATTENING_SIGMA).values
            for values in (flattened.values * mask, mask)
        )
        local_mean = (total + 0.01 * flattened.values[mask].mean()) / (weight + 0.01)
        flattened = Volume(flattened.values / local_mean, volume.affine)
    return flattened


def _pad_volume(volume: Volume) -> Volume:
    missing_counts = (_MIN_EXTENT_MM / volume.voxel_sizes - volume.values.shape).clip(0)
    widths = (missing_counts / 2).round().astype(int)
    shift = affines.from_matvec(np.eye(3), -widths)
    return Volume(np.pad(volume.values, np.c_[widths, widths]), volume.affine @ shift)
