"""The global search for a linear registration, from many starts and from coarse to fine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from operator import itemgetter

import numpy as np
from nibabel import affines
from scipy.spatial.transform import Rotation

from bidsapp.preprocess.anatomy import Anatomy
from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.linear import LinearProblem
from bidsapp.preprocess.scores import ScoredTransform, Scorer
from bidsapp.preprocess.transforms import (
    AFFINE_PARAMETERS,
    RIGID_PARAMETERS,
    Warp,
    build_transform,
    extract_rotation,
)
from bidsapp.preprocess.volume import Volume

_TYPICAL_SCALE = 0.92
"""The size of an adult's brain relative to the template, which is larger than most."""
_FINALIST_COUNT = 4
_MAX_SLAB_COVERAGE = 0.7
_PITCHES, _HEIGHTS = (-40, -20, 0, 20, 40), (-30, 0, 30)
_SHIFTS_MM = (-20, -10, 0, 10, 20)
_TILTS = (-25, 0), (25, 0), (0, -25), (0, 25)


@dataclass(frozen=True)
class Level:
    """Smooth by ``sigma`` mm, and sample ``point_count`` points up to ``margin`` mm from the brain.

    A positive ``high_pass`` is the sigma, in mm, of a background that is subtracted.
    """

    sigma: float
    margin: float
    point_count: int
    high_pass: float = 0.0

    def filter_volume(self, volume: Volume) -> Volume:
        """Return ``volume`` smoothed, and without its background."""
        background = volume.smooth(self.high_pass).values if self.high_pass else 0
        return Volume(volume.blur_to(self.sigma).values - background, volume.affine)


_COARSE, _MEDIUM, _INTERIOR = Level(6, 20, 1500), Level(3.5, 10, 5000), Level(3.5, -5, 5000, 10)


@dataclass(frozen=True, eq=False)
class Target:
    """A fixed image, as 3D ``brain_features`` and ``head_features`` on the grid of ``template``.

    With a ``warp`` from the template to a subject's T1w, the fixed space is that T1w's, and the
    registration is rigid. Otherwise it is the template's, and the registration is affine.
    """

    template: Anatomy
    brain_features: Sequence[np.ndarray]
    head_features: Sequence[np.ndarray]
    warp: Warp | None = None

    def search_transform(self, moving: Volume, centre: np.ndarray, fine: Level) -> ScoredTransform:
        """Register ``moving``, whose brain is near ``centre`` in mm, up to the level ``fine``."""
        coarse = self._build_problem(moving.downsample(4), _COARSE)
        medium, final = (self._build_problem(moving, level) for level in (_MEDIUM, fine))
        draft = replace(final, points=final.points[::4], features=final.features[::4])
        scorer = Scorer(self.template, self.brain_features, moving, self.warp)
        count = RIGID_PARAMETERS if self.warp else AFFINE_PARAMETERS

        def refine_best(
            starts: list[np.ndarray], problem: LinearProblem
        ) -> tuple[np.ndarray, float]:
            results = (problem.refine_transform(start, count, 20).transform for start in starts)
            return max(((t, scorer.score_transform(t)) for t in results), key=itemgetter(1))

        finalists = coarse.search_starts(list(self._list_starts(moving, centre)), _FINALIST_COUNT)
        best = refine_best(finalists + self._list_header_poses(), medium)[0]
        # The top of the head is round, so the outline leaves pitch and roll to the fine structure.
        candidates = [best @ self._build_turn(0, roll) for roll in (0, -15, 15)]
        candidates += self._align_with_grid(moving, best) + self._search_interior(moving, best)
        best = refine_best(candidates + self._list_header_poses(), draft)[0]
        transform, score = refine_best([best], final)
        reversed_score = refine_best([transform @ self._build_flip(-1, -1)], medium)[1]
        if not self.warp:
            return ScoredTransform(transform, score, reversed_score)
        mirrored = refine_best([transform @ self._build_flip(-1, 1)], medium)[0]
        return ScoredTransform(transform, score, reversed_score, refine_best([mirrored], draft)[1])

    def _align_with_grid(self, moving: Volume, transform: np.ndarray) -> list[np.ndarray]:
        """Return poses without roll or yaw in the grid of ``moving``, as slices are planned so."""
        centre = (transform @ self._frame)[:3, 3]
        pitches = Rotation.from_euler("x", [[-20], [0], [20]], degrees=True).as_matrix()
        return [self._build_pose(moving.axes @ pitch, centre) for pitch in pitches]

    def _build_pose(self, rotation: np.ndarray, centre: np.ndarray) -> np.ndarray:
        scale = 1 if self.warp else _TYPICAL_SCALE
        return affines.from_matvec(scale * rotation, centre) @ np.linalg.inv(self._frame)

    def _search_interior(self, moving: Volume, transform: np.ndarray) -> list[np.ndarray]:
        """Search around ``transform`` by the brain's interior alone, at the typical size.

        The outline hardly determines the height of a slab, and the scalp can pass for the cortex.
        """
        brain_pose, points = transform @ self._frame, self.template.brain.coordinates[::20]
        pose = self._build_pose(rotation := extract_rotation(brain_pose), brain_pose[:3, 3])
        starts = [pose @ self._build_turn(pitch, 0) for pitch in (-12, 0, 12)]
        starts += [*self._align_with_grid(moving, transform), *self._list_header_poses()]
        coverage = moving.contains_points(self._map_points(points), transform).mean()
        thinnest_axis = moving.axes[:, np.argmin(moving.voxel_sizes * moving.values.shape)]
        direction = thinnest_axis if coverage < _MAX_SLAB_COVERAGE else rotation[:, 2]
        shifts = [affines.from_matvec(np.eye(3), shift * direction) for shift in _SHIFTS_MM]
        starts = [shift @ start for start, shift in product(starts, shifts)]
        return self._build_problem(moving, _INTERIOR).search_starts(starts, 2)

    def _list_header_poses(self) -> list[np.ndarray]:
        """Only two scans of one subject can be aligned by their headers."""
        return [np.eye(4)] if self.warp else []

    @cached_property
    def _frame(self) -> np.ndarray:
        """The rigid transform whose origin and axes are those of the brain in the fixed space."""
        points = self.template.brain.coordinates[::20]
        mapped = self._map_points(points)
        covariance = (mapped - mapped.mean(axis=0)).T @ points
        return affines.from_matvec(extract_rotation(covariance), mapped.mean(axis=0))

    def _build_turn(self, pitch: float, roll: float) -> np.ndarray:
        rotation = self._frame[:3, :2] @ np.radians([pitch, roll])
        return build_transform(np.r_[0, 0, 0, rotation], self._frame[:3, 3])

    def _build_flip(self, x_sign: int, y_sign: int) -> np.ndarray:
        return self._frame @ np.diag([x_sign, y_sign, 1, 1]) @ np.linalg.inv(self._frame)

    def _map_points(self, points: np.ndarray) -> np.ndarray:
        return self.warp.map_points(points) if self.warp else points

    def _build_problem(self, moving: Volume, level: Level) -> LinearProblem:
        indices = np.argwhere(self.template.distance < level.margin)
        selected = np.random.default_rng(0).choice(len(indices), level.point_count, replace=False)
        points = affines.apply_affine(self.template.brain.affine, indices[np.sort(selected)])
        volumes = map(self.template.create_volume, [*self.brain_features, *self.head_features])
        features = np.column_stack(
            [evaluate_spline(level.filter_volume(v), points) for v in volumes]
        )
        moving, tolerance = level.filter_volume(moving), level.sigma / 20
        return LinearProblem(moving, self._map_points(points), features, tolerance, _TYPICAL_SCALE)

    def _list_starts(self, moving: Volume, centre: np.ndarray) -> Iterator[np.ndarray]:
        """Yield plausible poses of the head, and the 24 that follow the axes of ``moving``."""
        tilted = [(pitch, *tilt) for pitch, tilt in product(_PITCHES[1:-1], _TILTS)]
        upright = Rotation.from_euler(
            "xyz", [(p, 0, 0) for p in _PITCHES], degrees=True
        ).as_matrix()
        rotations = [*Rotation.from_euler("xyz", tilted, degrees=True).as_matrix()]
        rotations += [*moving.axes @ Rotation.create_group("O").as_matrix()]
        for rotation, height in [*product(upright, _HEIGHTS), *product(rotations, [0])]:
            yield self._build_pose(rotation, np.add(centre, [0, 0, height]))
