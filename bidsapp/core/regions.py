"""The hemispheres of a space and, for CIFTI, its subcortex."""

import numpy as np

from bidsapp.core import voronoi
from bidsapp.core.space import Grayordinates, Space, get_hemisphere_masks


def get_subcortex_mask(space: Space) -> np.ndarray:
    """Return a ``(space.size,)`` mask of the subcortical locations of ``space``.

    These are the voxels of a CIFTI layout that also has a cortex. For any other space the mask is
    all false, as the subcortex is unknown.
    """
    if isinstance(space, Grayordinates) and (space.vertices >= 0).any():
        return space.vertices < 0
    return np.zeros(space.size, bool)


def split_by_hemisphere(space: Space, mask: np.ndarray) -> list[np.ndarray]:
    """Return the indices in ``space`` of the boolean ``mask``, as an array for each hemisphere.

    Empty hemispheres are omitted. If hemispheres are unknown, there is a single array.
    """
    return [
        np.flatnonzero(hemisphere)
        for hemisphere in get_hemisphere_masks(space) & mask
        if hemisphere.any()
    ]


def find_contralateral_indices(
    coordinates: np.ndarray, source_indices: np.ndarray, target_indices: np.ndarray
) -> np.ndarray:
    """For each of ``source_indices``, return the index into ``target_indices`` of its homologue.

    Both index the ``(locations, 3)`` ``coordinates``. The homologue is the target nearest to the
    source's mirror image in x. On fsLR, it is the vertex with the same number.
    """
    return voronoi.find_nearest_indices(
        coordinates[target_indices], coordinates[source_indices] * [-1, 1, 1]
    )
