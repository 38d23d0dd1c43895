"""The template as a registration target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import affines
from scipy import ndimage

from bidsapp.core.space import Voxels
from bidsapp.preprocess.volume import Volume

_SCALP_MM = 8.0, 16.0
_SKULL_BASE_MM = -25.0


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A skull-stripped ``t1w``, and ``gray`` and ``white`` matter probabilities, as 3D arrays.

    They are on the grid of the mask ``brain``, whose affine is diagonal and positive.
    """

    t1w: np.ndarray
    gray: np.ndarray
    white: np.ndarray
    brain: Voxels

    @cached_property
    def distance(self) -> np.ndarray:
        """Each voxel's distance in mm from the brain's surface, negative inside the brain."""
        mask, spacing = self.brain.mask, affines.voxel_sizes(self.brain.affine)
        outside, inside = (ndimage.distance_transform_edt(m, spacing) for m in (~mask, mask))
        return (outside - inside).astype(np.float32)

    @property
    def scalp(self) -> np.ndarray:
        """A mask of the shell in which an adult's scalp typically lies."""
        return (self.distance > _SCALP_MM[0]) & (self.distance < _SCALP_MM[1])

    @property
    def head_compartments(self) -> list[np.ndarray]:
        """Masks of the skull, the scalp, and the face and neck, which the template lacks."""
        skull = (self.distance > 0) & (self.distance <= _SCALP_MM[0])
        heights = self.brain.affine[2, 3] + self.brain.affine[2, 2] * np.arange(skull.shape[2])
        return [skull, self.scalp, (self.distance > 0) & (heights < _SKULL_BASE_MM)]

    def create_volume(self, values: np.ndarray) -> Volume:
        """Return the 3D ``values``, which are on the template's grid, as a float32 image."""
        return Volume(values.astype(np.float32, copy=False), self.brain.affine)

    def create_grid(self, voxel_sizes: np.ndarray | float) -> Voxels:
        """Return all voxels of a grid with the template's origin, and ``voxel_sizes`` in mm."""
        factors = voxel_sizes / affines.voxel_sizes(self.brain.affine)
        shape = np.ceil((np.array(self.brain.mask.shape) - 1) / factors).astype(int) + 1
        return Voxels(np.ones(shape, bool), self.brain.affine * [*factors, 1])

    def select_brain(self, grid: Voxels) -> Voxels:
        """Return the voxels of ``grid`` that are in the brain."""
        return grid.select_locations(self.brain.find_indices(grid) >= 0)
