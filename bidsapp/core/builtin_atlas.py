"""The built-in atlas: symmetric, contiguous grey-matter parcels of similar size."""

import numpy as np
from scipy import ndimage

from bidsapp.core import voronoi
from bidsapp.core.space import CORTICES, Grayordinates, Voxels
from bidsapp.errors import DataError

PARCELS_PER_HEMISPHERE = 134
_SUBCORTICAL_PARCEL_MM3 = 16_000  # Only the cerebellum is large enough to be subdivided.


def divide_gray_matter(gray: Voxels) -> np.ndarray:
    """Return a label volume for the grey-matter voxels ``gray``.

    Labels are 1-134 on the left and 135-268 on the right, from posterior to anterior; 0 is
    background. The grid must be in RAS order and symmetric about x = 0.
    """
    components, _ = ndimage.label(gray.unmask(gray.hemispheres == "L"))
    left_mask = components == 1 + np.bincount(components.ravel())[1:].argmax()
    points = np.argwhere(left_mask)
    centres = _compute_sorted_centres(points, PARCELS_PER_HEMISPHERE)
    seeds = voronoi.find_nearest_indices(points, centres)
    labels = np.zeros(left_mask.shape, np.int16)
    labels[left_mask] = 1 + voronoi.grow_cells(points, seeds, max_distance=1)
    mirrored = labels[::-1]
    return np.where(mirrored > 0, mirrored + PARCELS_PER_HEMISPHERE, labels)


def divide_grayordinates(space: Grayordinates) -> np.ndarray:
    """Return ``(space.size,)`` labels for a CIFTI ``space``, in the ranges of the volume atlas.

    Within a hemisphere, cortical labels precede subcortical ones. Raises ``DataError`` unless both
    cortices are on a sufficiently fine fsLR mesh.
    """
    hemisphere_masks = np.array([space.hemispheres == hemisphere for hemisphere in "LR"])
    if space.coordinates is None or set(space.layout.nvertices) != set(CORTICES):
        raise DataError(
            "The built-in atlas needs both hemispheres on an fsLR mesh. "
            "Give --atlas a .dlabel.nii file on this mesh."
        )
    # Integer coordinates are reproducible across platforms. The right is mirrored onto the left.
    points = (100 * space.coordinates).round()
    points[hemisphere_masks[1], 0] *= -1
    labels, n_remaining = np.zeros(space.size, np.int16), PARCELS_PER_HEMISPHERE
    structures = np.strings.replace(np.strings.replace(space.structures, "_LEFT", ""), "_RIGHT", "")
    for structure in np.unique(structures[space.vertices < 0])[::-1]:
        structure_masks = hemisphere_masks & (structures == structure)
        if structure_masks.any(axis=1).all():
            voxel_mm3 = abs(np.linalg.det(space.layout.affine))
            structure_mm3 = structure_masks.sum() * voxel_mm3 / 2
            n_parcels = max(1, round(structure_mm3 / _SUBCORTICAL_PARCEL_MM3))
            n_remaining -= n_parcels
            centres = _compute_sorted_centres(points[structure_masks.any(axis=0)], n_parcels)
            for mask in structure_masks:
                labels[mask] = n_remaining + 1 + voronoi.find_nearest_indices(centres, points[mask])
    cortex_masks = hemisphere_masks & (space.vertices >= 0)
    _divide_cortex(labels, points, cortex_masks, space.vertices, n_remaining)
    return labels + PARCELS_PER_HEMISPHERE * (hemisphere_masks[1] & (labels > 0))


def _divide_cortex(
    labels: np.ndarray,
    points: np.ndarray,
    cortex_masks: np.ndarray,
    vertices: np.ndarray,
    n_parcels: int,
) -> None:
    """Fill ``labels`` in place. Hemispheres share seeds, so only their medial walls differ."""
    common_points = points[cortex_masks[0] & np.isin(vertices, vertices[cortex_masks[1]])]
    if len(common_points) < 2 * n_parcels:
        raise DataError(
            f"The mesh is too coarse for the built-in atlas: {len(common_points)} vertices per "
            f"hemisphere, expected at least {2 * n_parcels}. Give --atlas a dlabel file."
        )
    centres = _compute_sorted_centres(common_points, n_parcels)
    seeds = common_points[voronoi.find_nearest_indices(common_points, centres)]
    max_distance = voronoi.estimate_neighbour_distance(common_points, seeds)
    for mask in cortex_masks:
        seed_indices = voronoi.find_nearest_indices(points[mask], seeds)
        labels[mask] = 1 + voronoi.grow_cells(points[mask], seed_indices, max_distance)


def _compute_sorted_centres(points: np.ndarray, n_cells: int) -> np.ndarray:
    centres = voronoi.compute_cell_centres(points, n_cells)
    return centres[centres[:, 1].argsort(kind="stable")]
