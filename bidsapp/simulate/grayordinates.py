"""A CIFTI layout for a simulated brain, with 91,282 grayordinates at 2 mm as in HCP."""

from dataclasses import dataclass

import numpy as np
from nibabel.cifti2 import BrainModelAxis

from bidsapp.core import voronoi
from bidsapp.core.data import Maps
from bidsapp.core.space import Grayordinates
from bidsapp.core.sphere import compute_left_sphere, count_sphere_vertices
from bidsapp.simulate.brain import Brain

_CORTEX_FRACTIONS = {"LEFT": 29696 / 32492, "RIGHT": 29716 / 32492}  # The rest is medial wall.
_SUBCORTEX_MM3 = 31870 * 8
_HEMISPHERE_CENTRE, _HEMISPHERE_RADII = np.array([-32, -18, 18]), np.array([32, 80, 52])
_STRUCTURES = {  # The left structure's centre (x, y, z) and radius, in mm.
    "AMYGDALA": (-23, -4, -18, 8),
    "CAUDATE": (-13, 10, 10, 11),
    "CEREBELLUM": (-24, -62, -36, 26),
    "HIPPOCAMPUS": (-27, -24, -13, 11),
    "PUTAMEN": (-25, 1, 1, 12),
    "THALAMUS": (-11, -19, 7, 13),
}


@dataclass(frozen=True, eq=False)
class Projection:
    """Maps voxel data to ``space``. ``voxels`` is the source voxel index of each grayordinate."""

    space: Grayordinates
    voxels: np.ndarray

    def __call__(self, values: np.ndarray) -> Maps:
        """Return ``(n, brain voxels)`` ``values`` as maps on the grayordinates."""
        return Maps(values.take(self.voxels, axis=1), self.space)


def make_projection(brain: Brain, voxel_size: float) -> Projection:
    """Return a projection from ``brain``, at the CIFTI density that matches ``voxel_size`` mm."""
    parts = [*_build_cortices(brain, voxel_size), *_build_subcortex(brain, voxel_size)]
    layout = sum((axis for axis, _ in parts[1:]), start=parts[0][0])
    return Projection(
        Grayordinates.from_layout(layout), np.concatenate([voxels for _, voxels in parts])
    )


def _build_cortices(brain: Brain, voxel_size: float) -> list[tuple[BrainModelAxis, np.ndarray]]:
    """Scale each sphere to a hemisphere, and assign each vertex its nearest grey-matter voxel."""
    sphere = compute_left_sphere(count_sphere_vertices(round(57 * 2 / voxel_size)))
    assert sphere is not None
    medial_distances = np.linalg.norm(sphere - [1, 0, 0], axis=1).round(9)
    lateral_first = np.argsort(medial_distances, kind="stable")[::-1]
    parts = []
    for (side, fraction), mirror in zip(_CORTEX_FRACTIONS.items(), (1, -1), strict=True):
        vertices = np.sort(lateral_first[: round(fraction * len(sphere))])
        points = (_HEMISPHERE_CENTRE + _HEMISPHERE_RADII * sphere[vertices]) * [mirror, 1, 1]
        gray = np.flatnonzero((brain.gray > 0.5) & (brain.voxels.hemispheres == side[0]))
        nearest = gray[voronoi.find_nearest_indices(brain.voxels.coordinates[gray], points)]
        axis = BrainModelAxis.from_surface(vertices, len(sphere), f"CORTEX_{side}")
        parts.append((axis, nearest))
    return parts


def _build_subcortex(brain: Brain, voxel_size: float) -> list[tuple[BrainModelAxis, np.ndarray]]:
    """Grow spheres around the structures until they have the volume of HCP's subcortex."""
    points = brain.voxels.coordinates
    mirrored = np.column_stack([-np.abs(points[:, 0]), points[:, 1:]])
    distances = np.array(
        [
            np.linalg.norm(mirrored - centre, axis=1) / radius
            for *centre, radius in _STRUCTURES.values()
        ]
    )
    n_voxels = round(_SUBCORTEX_MM3 / voxel_size**3)
    is_subcortical = np.zeros(len(points), bool)
    is_subcortical[np.argsort(distances.min(axis=0), kind="stable")[:n_voxels]] = True
    parts = []
    for index, structure in enumerate(_STRUCTURES):
        in_structure = is_subcortical & (distances.argmin(axis=0) == index)
        for side in _CORTEX_FRACTIONS:
            mask, name = in_structure & (brain.voxels.hemispheres == side[0]), f"{structure}_{side}"
            axis = BrainModelAxis.from_mask(brain.voxels.unmask(mask), name, brain.voxels.affine)
            parts.append((axis, np.flatnonzero(mask)))
    return parts
