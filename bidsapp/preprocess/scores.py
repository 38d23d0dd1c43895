"""The score of a registration, and the criteria under which it counts as failed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from bidsapp.preprocess.anatomy import Anatomy
from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.transforms import Warp, extract_rotation
from bidsapp.preprocess.volume import Volume

MIN_SCORE = 0.37

_MIN_LEAD = 0.02
_MAX_DEGREES = 75
_SCALE_RANGE = 0.6, 1.3
_VOXEL_SIZE, _FINE_SIGMA, _COARSE_SIGMA, _BORDER_MM = 4.0, 2.5, 8.0, 5.0
_MIN_VOXELS = 500


@dataclass(frozen=True)
class ScoredTransform:
    """A ``(4, 4)`` ``transform`` from the fixed space to the moving image, and its ``score``."""

    transform: np.ndarray
    score: float
    reversed_score: float
    """The score of the best fit with anterior and posterior exchanged by a half turn."""
    mirrored_score: float = 0.0
    """The same with left and right exchanged. It is 0 where the fixed image is symmetric."""

    def describe_failure(self) -> str | None:
        """Return why the registration is not to be trusted, or None if it is."""
        scales = np.linalg.svdvals(self.transform[:3, :3])
        degrees = np.degrees(Rotation.from_matrix(extract_rotation(self.transform)).magnitude())
        if not self.score >= MIN_SCORE:
            return f"its score is {self.score:.2f}, and {MIN_SCORE} is needed"
        if self.score < self.reversed_score + _MIN_LEAD:
            return (
                f"it scores {self.score:.2f}, and {self.reversed_score:.2f} with anterior and "
                "posterior exchanged, so its orientation is undetermined"
            )
        if degrees > _MAX_DEGREES:
            return f"it needs a rotation of {degrees:.0f} degrees, as with a wrong header"
        if not _SCALE_RANGE[0] < scales[-1] <= scales[0] < _SCALE_RANGE[1]:
            return (
                f"it scales the brain by {scales[-1]:.2f} to {scales[0]:.2f}, which is implausible"
            )
        if self.mirrored_score > self.score + _MIN_LEAD:
            return (
                f"it scores {self.score:.2f}, but {self.mirrored_score:.2f} with left and right "
                "exchanged, so one of the two headers is mirrored"
            )
        return None


class Scorer:
    """Scores alignments of ``moving`` with 3D ``features`` on the grid of ``template``.

    ``warp`` maps the template to the fixed space, where that is not the template itself. The score
    is a multiple correlation after a band-pass of 2.5 to 8 mm, averaged over two regions: the
    brain with its outline, and the interior alone, which no ellipsoid fits.
    """

    def __init__(
        self, template: Anatomy, features: Sequence[np.ndarray], moving: Volume, warp: Warp | None
    ) -> None:
        grid = template.create_grid(_VOXEL_SIZE)
        distance = evaluate_spline(template.create_volume(template.distance), grid.coordinates)
        self._voxels = grid.select_locations(distance < _BORDER_MM)
        self._is_interior = distance[distance < _BORDER_MM] < -_BORDER_MM
        points = self._voxels.coordinates
        volumes = map(template.create_volume, [template.brain.mask, *features])
        self._outline, *self._features = (
            evaluate_spline(volume.blur_to(_FINE_SIGMA), points) for volume in volumes
        )
        self._moving = moving.blur_to(_FINE_SIGMA)
        self._points = warp.map_points(points) if warp else points

    def score_transform(self, transform: np.ndarray) -> float:
        """Return the score, from 0 to 1, of the ``(4, 4)`` ``transform`` to the moving image."""
        is_inside = self._moving.contains_points(self._points, transform, 0)
        if (is_inside & self._is_interior).sum() < _MIN_VOXELS:
            return 0.0
        values = evaluate_spline(self._moving, self._points, transform)
        overall = self._correlate([values, self._outline, *self._features], is_inside)
        interior = self._correlate([values, *self._features], is_inside & self._is_interior)
        return (overall + interior) / 2

    def _correlate(self, columns: Sequence[np.ndarray], region: np.ndarray) -> float:
        """Return the multiple correlation of the first of ``columns`` with the others."""

        def smooth(column: np.ndarray) -> np.ndarray:
            volume = Volume(self._voxels.unmask(column * region), self._voxels.affine)
            return volume.smooth(_COARSE_SIGMA).values[self._voxels.mask][region]

        weights = smooth(np.ones_like(columns[0]))
        values, *features = (v[region] - smooth(v) / weights for v in columns)
        design = np.column_stack(features).astype(float)
        predicted = design @ np.linalg.lstsq(design, values, rcond=1e-4)[0]
        return float(np.linalg.norm(predicted) / (np.linalg.norm(values) + 1e-2))
