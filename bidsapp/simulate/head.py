"""A simulated head in the scanner: the template with a scalp, a deformation and a bias field."""

from dataclasses import dataclass

import numpy as np
from nibabel import affines
from scipy import ndimage

from bidsapp.core.space import Voxels
from bidsapp.io.template import load_anatomy
from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.transforms import Warp, build_transform
from bidsapp.preprocess.volume import Volume

_BRAIN_CENTRE = np.array([0.0, -18, 5])
_FIELD_OF_VIEW_MM = np.array([184.0, 216, 176])
_WARP_SPACING_MM, _WARP_SMOOTHING_MM, _WARP_SD_MM = 8.0, 20.0, 2.0


@dataclass(frozen=True, eq=False)
class Head:
    """A subject's head. The ``(4, 4)`` ``pose`` maps the template to the scanner, in mm."""

    pose: np.ndarray
    deformation: Warp
    """Applied after the inverse of ``pose``, from the subject's shape to the template's."""
    bias_gradient: np.ndarray
    """``(3,)``, of the logarithm of the receive field, per mm."""

    @property
    def centre(self) -> np.ndarray:
        """The centre of the brain in the scanner, ``(3,)`` in mm."""
        return affines.apply_affine(self.pose, _BRAIN_CENTRE)

    def map_to_template(self, points: np.ndarray) -> np.ndarray:
        """Return the template's coordinates for the scanner's ``(n, 3)`` ``points``, in mm."""
        return self.deformation.map_points(affines.apply_affine(np.linalg.inv(self.pose), points))

    def create_grid(self, voxel_size: float, pitch: float = 0) -> Voxels:
        """Return a grid of ``voxel_size`` mm on the head, in LAS order, at ``pitch`` radians."""
        shape = np.ceil(_FIELD_OF_VIEW_MM / voxel_size).astype(int)
        steps = voxel_size * np.array([-1, 1, 1])
        affine = affines.from_matvec(np.diag(steps), self.centre - steps * (shape - 1) / 2)
        tilt = build_transform(np.array([0, 0, 0, pitch, 0, 0]), self.centre)
        return Voxels(np.ones(shape, bool), tilt @ affine)

    def render_image(self, contrast: Volume, grid: Voxels) -> Volume:
        """Return the template's image ``contrast`` as the scanner sees it on ``grid``."""
        values = evaluate_spline(contrast, self.map_to_template(grid.coordinates))
        values *= np.exp((grid.coordinates - self.centre) @ self.bias_gradient)
        return Volume(grid.unmask(values), grid.affine)


def draw_head(rng: np.random.Generator) -> Head:
    """Return a head whose size, shape, position and receive field ``rng`` draws."""
    strain = rng.normal(0, 0.025, 6) - 0.07 * np.array([1, 0, 0, 1, 0, 1])
    parameters = np.r_[rng.normal(0, 10, 3), rng.normal(0, [0.15, 0.05, 0.05]), strain]
    grid = load_anatomy().create_grid(_WARP_SPACING_MM)
    sigmas = [_WARP_SMOOTHING_MM / _WARP_SPACING_MM] * 3 + [0]
    field = ndimage.gaussian_filter(rng.normal(size=(*grid.mask.shape, 3)), sigmas, mode="wrap")
    deformation = Warp(field * _WARP_SD_MM / field.std(), grid.affine)
    return Head(build_transform(parameters, _BRAIN_CENTRE), deformation, rng.normal(0, 0.0015, 3))


def build_t1w_contrast() -> Volume:
    """Return the template's T1w with a bright scalp, in scanner units."""
    template = load_anatomy()
    return template.create_volume(1000 * template.t1w + 800 * template.scalp)


def build_bold_contrast() -> Volume:
    """Return the template with BOLD contrast: CSF is brightest, and the scalp is faint."""
    template = load_anatomy()
    brain = (1200 - 200 * template.gray - 400 * template.white) * template.brain.mask
    return template.create_volume(brain + 100 * template.scalp)
