"""The symmetric ICBM 152 (2009) brain and fsaverage5, which nilearn bundles."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata

import nibabel
import numpy as np
from isal import igzip
from scipy import ndimage

from bidsapp.core.space import Voxels, gather_values, resample_values
from bidsapp.denoise.aroma import AromaMasks
from bidsapp.denoise.masks import compute_depth, derive_masks
from bidsapp.preprocess.anatomy import Anatomy
from bidsapp.preprocess.volume import Volume

TEMPLATE_SPACE = "MNI152NLin2009aSym"
"""The BIDS label of this template. It is close to fMRIPrep's MNI152NLin2009cAsym."""

_DATA_DIRECTORY = "nilearn/datasets/data/"
_FILE_TEMPLATE = "mni_icbm152_{}_tal_nlin_sym_09a_converted.nii.gz"
_MAP_NAMES = ("t1", "gm", "wm")
_BRAIN_THRESHOLD = 0.2


@dataclass(frozen=True, eq=False)
class Template:
    """A brain mask at 2 mm, and the tissue probabilities of its voxels."""

    brain: Voxels
    gray: np.ndarray
    white: np.ndarray

    @cached_property
    def depth(self) -> np.ndarray:
        """Each voxel's distance in mm from the brain's surface."""
        return compute_depth(self.brain)

    @cached_property
    def _aroma_masks(self) -> AromaMasks:
        return derive_masks(self.brain, self.gray + self.white)

    def resample_aroma_masks(self, voxels: Voxels) -> AromaMasks:
        """Return AROMA's masks at ``voxels``. Those beyond the template's grid count as outside."""
        indices, (csf, edge, outside) = (
            self.brain.get_full_space().find_indices(voxels),
            self._aroma_masks,
        )
        return AromaMasks(
            gather_values(csf, indices, 0),
            gather_values(edge, indices, 0),
            gather_values(outside, indices, 1),
        )

    def resample_tissue_maps(self, voxels: Voxels) -> np.ndarray:
        """Return grey matter, white matter and depth as ``(3, voxels)`` at ``voxels``.

        All are zero outside the brain.
        """
        return resample_values(
            np.array([self.gray, self.white, self.depth]), self.brain, voxels, fill=0
        )


def is_mni152_space(space: str | None) -> bool:
    """Return whether the label ``space`` names one of the adult MNI152 templates."""
    return space is not None and space.startswith("MNI152")


@cache
def load_template() -> Template:
    """Load the template, subsampled to every second voxel.

    It keeps odd x, so that no voxel lies on the midline and the hemispheres are mirror images.
    """
    subsampling = np.diag([2.0, 2, 2, 1])
    subsampling[0, 3] = 1
    anatomy, gray, white = (
        Volume(volume.values[1::2, ::2, ::2].copy(), volume.affine @ subsampling)
        for volume in map(_read_template_map, _MAP_NAMES)
    )
    brain = Voxels(ndimage.binary_fill_holes(anatomy.values > _BRAIN_THRESHOLD), anatomy.affine)
    return Template(brain, gray.values[brain.mask], white.values[brain.mask])


@cache
def load_anatomy() -> Anatomy:
    """Load the template as a registration target: smoothed, on nilearn's grid of 2 mm."""
    t1w, gray, white = (
        Volume(volume.smooth(0.6).values[::2, ::2, ::2].copy(), volume.affine * [2, 2, 2, 1])
        for volume in map(_read_template_map, _MAP_NAMES)
    )
    brain = ndimage.binary_fill_holes(t1w.values > _BRAIN_THRESHOLD)
    return Anatomy(t1w.values, gray.values, white.values, Voxels(brain, t1w.affine))


def _read_template_map(map_name: str) -> Volume:
    """Return a map scaled to [0, 1]. nilearn's loader and imports take a second."""
    image = nibabel.Nifti1Image.from_bytes(_read_bundled_file(_FILE_TEMPLATE.format(map_name)))
    values = np.asarray(image.dataobj).astype(np.float32)
    values /= values.max()
    return Volume(values, image.affine)


@cache
def load_surface(surface_name: str, hemisphere: str) -> tuple[np.ndarray, ...]:
    """Return the arrays of fsaverage5's ``surface_name`` in ``hemisphere``, left or right.

    They are a mesh's vertices and faces, or one value per vertex.
    """
    image = nibabel.GiftiImage.from_bytes(
        _read_bundled_file(f"fsaverage5/{surface_name}_{hemisphere}.gii.gz")
    )
    return tuple(array.data for array in image.darrays)


def _read_bundled_file(name: str) -> bytes:
    with igzip.open(
        str(metadata.distribution("nilearn").locate_file(_DATA_DIRECTORY + name))
    ) as file:
        return bytes(file.read())
