"""AROMA's masks and the masks of the tissue signals, derived from a template's tissue maps."""

import numpy as np
from nibabel import affines
from scipy import ndimage

from bidsapp.core.space import Voxels
from bidsapp.denoise.aroma import AromaMasks

DEEP_TISSUE_MM = 18.0

_CSF_REGIONS = (
    ((0, 12, 10), (20, -42, 12), 14),  # The lateral and third ventricles.
    ((0, -2, -14), (0, -34, -46), 18),  # The cisterns below the hypothalamus, around the pons.
    ((0, -40, 4), (0, -46, -36), 16),  # The quadrigeminal cistern and the fourth ventricle.
)
"""Line segments and radii in MNI mm, mirrored in x. They exclude sulci from the CSF mask."""
_CSF_RIM_MM = 8.0


def derive_masks(brain: Voxels, tissue_probability: np.ndarray) -> AromaMasks:
    """Return flat boolean masks over the full grid of a template ``brain`` with isotropic voxels.

    ``tissue_probability`` is grey plus white matter, ``(brain.size,)``. CSF is the ventricles, the
    cisterns and the anterior sagittal sinus. The edge is the brain's outer shell and the rim of the
    ventricles and cisterns.
    """
    voxel_size = affines.voxel_sizes(brain.affine)[0]
    volume = np.zeros(brain.mask.shape, np.float32)
    volume[brain.mask] = tissue_probability
    interior = ndimage.gaussian_filter(brain.mask.astype(np.float32), 4 / voxel_size)
    x, y, z = _compute_axis_coordinates(brain)
    csf = ndimage.gaussian_filter(volume, 2 / voxel_size) < 0.6
    csf &= np.any([_is_near_segment((abs(x), y, z), *region) for region in _CSF_REGIONS], axis=0)
    rim = ndimage.binary_dilation(csf, iterations=round(_CSF_RIM_MM / voxel_size))
    csf |= (abs(x) <= 5) & (y > -20) & (y < 56) & (z > 42) & (abs(interior - 0.5) < 0.3)
    outside = (interior < 0.55) & ~csf
    edge = ((interior < 0.95) | rim) & ~csf & ~outside
    return AromaMasks(csf.ravel(), edge.ravel(), outside.ravel())


def _compute_axis_coordinates(grid: Voxels) -> list[np.ndarray]:
    """Return broadcastable x, y and z coordinates in mm for a ``grid`` with a diagonal affine."""
    indices = np.indices(grid.mask.shape, sparse=True)
    return [(grid.affine[i, i] * indices[i] + grid.affine[i, 3]).astype("f4") for i in range(3)]


def _is_near_segment(
    axes: tuple[np.ndarray, ...], start: tuple[int, ...], end: tuple[int, ...], radius: float
) -> np.ndarray:
    offsets = [axis - origin for axis, origin in zip(axes, start, strict=True)]
    direction = np.subtract(end, start).tolist()
    squared_length = sum(component**2 for component in direction)
    projection = sum(map(np.multiply, offsets, direction, strict=True))
    position = np.clip(projection / squared_length, 0, 1)
    squared_distance = sum(offset**2 for offset in offsets)
    return squared_distance - position * (2 * projection - position * squared_length) < radius**2


def compute_tissue_masks(
    gray: np.ndarray, white: np.ndarray, depth: np.ndarray
) -> list[np.ndarray]:
    """Return masks of grey matter, deep white matter and the ventricles, for their mean signals.

    ``gray`` and ``white`` are tissue probabilities, and ``depth`` is the distance below the brain's
    surface in mm. All are ``(locations,)``.
    """
    is_deep = depth > DEEP_TISSUE_MM
    return [gray > 0.5, is_deep & (white > 0.9), is_deep & (gray + white < 0.3)]


def compute_depth(brain: Voxels) -> np.ndarray:
    """Return the distance in mm from each voxel of ``brain`` to the nearest voxel outside it."""
    spacing = affines.voxel_sizes(brain.affine)
    depths = ndimage.distance_transform_edt(np.pad(brain.mask, 1), sampling=spacing)
    return depths[1:-1, 1:-1, 1:-1][brain.mask]
