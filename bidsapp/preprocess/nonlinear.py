"""Nonlinear registration to the template, by SimpleITK's demons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nibabel import affines

from bidsapp.core.space import Voxels
from bidsapp.preprocess.anatomy import Anatomy
from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.itk_filters import run_demons
from bidsapp.preprocess.transforms import Warp
from bidsapp.preprocess.volume import Volume

_MARGIN_MM = 10.0
_ITERATIONS_PER_ROUND = 8


class DemonsLevel(NamedTuple):
    """A grid of ``voxel_size`` mm, the field's smoothing ``sigma`` in mm, and a ``round_count``."""

    voxel_size: float
    sigma: float
    round_count: int


def fit_warp(
    moving: Volume,
    transform: np.ndarray,
    template: Anatomy,
    features: Sequence[np.ndarray],
    levels: Sequence[DemonsLevel],
) -> Warp:
    """Return the warp from ``template`` to ``moving``, which includes the affine ``transform``.

    Demons need equal intensities. So in each round of the ``levels``, the fixed image is the
    regression of the warped image on the template's 3D ``features``.
    """
    field = Warp(np.zeros((1, 1, 1, 3)), np.eye(4))
    for level in levels:
        field = _fit_level(moving, transform, template, features, level, field)
    grid = template.create_grid(levels[-1].voxel_size)
    positions = affines.apply_affine(transform, field.map_points(grid.coordinates))
    return Warp((positions - grid.coordinates).reshape(*grid.mask.shape, 3), grid.affine)


def _fit_level(
    moving: Volume,
    transform: np.ndarray,
    template: Anatomy,
    features: Sequence[np.ndarray],
    level: DemonsLevel,
    initial: Warp,
) -> Warp:
    grid = _crop_to_brain(template.create_grid(level.voxel_size), template)
    points, shape, sigma = grid.coordinates, grid.mask.shape, 0.45 * level.voxel_size
    design = np.column_stack(
        [evaluate_spline(template.create_volume(f).blur_to(sigma), points) for f in features]
    )
    design = np.column_stack([design, np.ones(len(points))])
    distance = evaluate_spline(template.create_volume(template.distance), points)
    moving, displacements = moving.blur_to(sigma), initial.map_points(points) - points
    aligned = evaluate_spline(moving, points, transform).reshape(shape)
    for _ in range(level.round_count):
        positions = points + displacements
        warped = evaluate_spline(moving, positions, transform)
        # No force arises in the skull, which the template lacks, or beyond the field of view.
        weights = ((5 - distance) / 2).clip(0, 1) * moving.contains_points(positions, transform, 0)
        predicted = design @ np.linalg.lstsq(design * weights[:, None], warped * weights)[0]
        fixed = Volume((warped + weights * (predicted - warped)).reshape(shape), grid.affine)
        field = displacements.reshape(*shape, 3)
        field = run_demons(fixed, aligned, field, _ITERATIONS_PER_ROUND, level.sigma)
        displacements = field.reshape(-1, 3)
    return Warp(field, grid.affine)


def _crop_to_brain(grid: Voxels, template: Anatomy) -> Voxels:
    brain = template.brain.coordinates
    corners = [brain.min(axis=0) - _MARGIN_MM, brain.max(axis=0) + _MARGIN_MM]
    start, stop = affines.apply_affine(np.linalg.inv(grid.affine), corners).round().astype(int)
    affine = grid.affine @ affines.from_matvec(np.eye(3), start)
    return Voxels(np.ones(stop - start + 1, bool), affine)
