"""Registration of a T1w or a BOLD reference to the template, and of a BOLD reference to a T1w."""

from dataclasses import dataclass

import numpy as np
from nibabel import affines

from bidsapp.core.arrays import compute_correlation
from bidsapp.core.space import Voxels
from bidsapp.preprocess.anatomy import Anatomy
from bidsapp.preprocess.bias import correct_bias, flatten_intensities
from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.linear import LinearProblem
from bidsapp.preprocess.motion import draw_head_points
from bidsapp.preprocess.nonlinear import DemonsLevel, fit_warp
from bidsapp.preprocess.scores import ScoredTransform
from bidsapp.preprocess.search import Level, Target
from bidsapp.preprocess.transforms import RIGID_PARAMETERS, Warp
from bidsapp.preprocess.volume import Volume

T1W_VOXEL_SIZE = 1.5
"""In mm. A finer T1w is averaged down to this before any other step."""

_T1W_DEMONS = DemonsLevel(6, 5, 4), DemonsLevel(3, 3, 4)
_BOLD_DEMONS = (DemonsLevel(6, 8, 3),)
_BIAS_VOXEL_SIZE = 8.0
_HEAD_HEIGHT_MM, _HEAD_MARGIN_MM = 150, 28
_MIN_SBREF_CORRELATION = 0.7
_INTENSITY_KNOTS = 0.4, 0.7, 1.1


@dataclass(frozen=True, eq=False)
class Normalisation:
    """A bias-``corrected`` image, the ``warp`` to it from the template, and its ``linear`` part."""

    corrected: Volume
    warp: Warp
    linear: ScoredTransform
    """It is scored before the nonlinear step, which could make a wrong alignment look right."""


def normalise_t1w(t1w: Volume, template: Anatomy) -> Normalisation:
    """Register the head or brain in ``t1w``, whose axes are in RAS order, to ``template``."""
    moving = _rescale_intensities(flatten_intensities(t1w))
    target = Target(template, [template.t1w], template.head_compartments)
    linear = target.search_transform(moving, _locate_head(moving), Level(2, 4, 15000))
    distance, to_template = (
        template.create_volume(template.distance),
        np.linalg.inv(linear.transform),
    )
    corrected = correct_bias(
        t1w, _BIAS_VOXEL_SIZE, lambda points: evaluate_spline(distance, points, to_template) < -2
    )
    brain_points = affines.apply_affine(linear.transform, template.brain.coordinates)
    moving = _rescale_intensities(corrected, brain_points)
    levels = _T1W_DEMONS if t1w.voxel_sizes.min() < _T1W_DEMONS[-1].voxel_size else _T1W_DEMONS[:1]
    features = template.t1w, template.gray, template.white  # Scanners differ in tissue contrast.
    warp = fit_warp(moving, linear.transform, template, features, levels)
    return Normalisation(corrected, warp, linear)


def normalise_bold(reference: Volume, template: Anatomy) -> tuple[Warp, ScoredTransform]:
    """Return the warp from ``template`` to the BOLD ``reference``, and its linear part."""
    moving = _rescale_intensities(flatten_intensities(reference.crop_padding()))
    tissues = [template.gray, template.white]
    target = Target(template, tissues, [template.brain.mask, template.scalp])
    fine = Level(2.5, 10, 20000, high_pass=10)
    linear = target.search_transform(moving, moving.compute_centre_of_mass(), fine)
    warp = fit_warp(
        moving, linear.transform, template, [*tissues, template.brain.mask], _BOLD_DEMONS
    )
    return warp, linear


def coregister_bold(
    reference: Volume, t1w: Volume, warp: Warp, template: Anatomy
) -> ScoredTransform:
    """Return the rigid transform from the bias-corrected ``t1w`` to the BOLD ``reference``.

    ``warp`` maps ``template`` to the T1w. Within the brain, the reference is modelled as a
    piecewise-linear function of the T1w's intensity.
    """
    region = Voxels(template.distance < _HEAD_MARGIN_MM, template.brain.affine)
    points, brain = warp.map_points(region.coordinates), template.brain.mask
    t1w = _rescale_intensities(t1w, points[brain[region.mask]])
    head = region.unmask(evaluate_spline(t1w, points))
    features = [brain * head.clip(0, knot) for knot in _INTENSITY_KNOTS]
    target, fine = (
        Target(template, features, [brain, head], warp),
        Level(1.5, 4, 30000, high_pass=6),
    )
    moving = _rescale_intensities(flatten_intensities(reference.crop_padding()))
    return target.search_transform(moving, moving.compute_centre_of_mass(), fine)


def align_sbref(sbref: Volume, reference: Volume) -> Volume | None:
    """Return ``sbref`` with the affine that aligns it with the ``reference`` of its run.

    Returns None if the aligned images correlate below 0.7.
    """
    fixed, moving = (_rescale_intensities(flatten_intensities(v)) for v in (sbref, reference))
    points, transform = draw_head_points(fixed, 20000), np.eye(4)
    for sigma in 6, 2:
        values = evaluate_spline(fixed.blur_to(sigma), points).astype(float)
        problem = LinearProblem(moving.blur_to(sigma), points, np.c_[values, values**2], sigma / 50)
        transform = problem.refine_transform(transform, RIGID_PARAMETERS, 20).transform
    aligned = evaluate_spline(problem.moving, points, transform)
    if not compute_correlation(values[:, None], aligned[:, None]).item() > _MIN_SBREF_CORRELATION:
        return None
    return Volume(sbref.values, transform @ sbref.affine)


def _locate_head(volume: Volume) -> np.ndarray:
    """Return the centre of the top of the foreground, as the image may include the neck."""
    coarse = volume.downsample(4)
    points = coarse.grid.coordinates[coarse.compute_foreground().ravel()]
    return points[points[:, 2] > np.quantile(points[:, 2], 0.995) - _HEAD_HEIGHT_MM].mean(axis=0)


def _rescale_intensities(volume: Volume, points: np.ndarray | None = None) -> Volume:
    """Scale bright tissue, at ``points`` or in the foreground, to 1. Clip fat and vessels."""
    if points is None:
        values = volume.values[volume.compute_foreground()]
    else:
        values = evaluate_spline(volume, points[::5])
    level = max(np.quantile(values, 0.85), 1e-3 * volume.values.max())
    return Volume((volume.values / np.float32(level)).clip(0, 1.5), volume.affine)
