"""The steady state, the reference image and the rigid head motion of a BOLD run."""

from collections.abc import Iterable, Sequence

import numpy as np
from nibabel import affines
from scipy import ndimage

from bidsapp.core.mixture import MAD_TO_SD
from bidsapp.preprocess import transforms
from bidsapp.preprocess.interpolation import evaluate_spline, interpolate
from bidsapp.preprocess.volume import Volume, build_gaussian_matrices, filter_axes

STEADY_STATE_VOLUMES, REFERENCE_VOLUMES = 40, 12

_OUTLIER_SDS, _MIN_EXCESS = 3.5, 0.01
_LEVELS = (6.0, 2000, 0.1), (1.0, 30000, 0.003)
"""The smoothing's sigma in mm, the maximum number of sample points, and the tolerance in mm."""
_MAX_ITERATIONS, _MAX_JUMP_MM = 30, 20


def count_non_steady_volumes(means: np.ndarray) -> int:
    """Return the count of leading non-steady-state volumes, from the ``(volumes,)`` ``means``.

    Such a volume is brighter than the median by 3.5 robust SDs, and by 1%.
    """
    excess = means - (median := np.median(means))
    threshold = max(_OUTLIER_SDS * MAD_TO_SD * np.median(np.abs(excess)), _MIN_EXCESS * median)
    return int(np.argmin(excess > threshold))


def build_reference(volumes: Sequence[Volume]) -> Volume:
    """Return the median of ``volumes``, realigned to the one that is most like the others."""
    median = np.median([volume.values for volume in volumes], axis=0)
    anchor = min(volumes, key=lambda volume: np.abs(volume.values - median).sum())
    points, motion = anchor.grid.coordinates, estimate_motion(volumes, anchor)
    realigned = [interpolate(v, points, matrix) for v, matrix in zip(volumes, motion, strict=True)]
    return Volume(np.median(realigned, axis=0).clip(0).reshape(median.shape), anchor.affine)


def estimate_motion(volumes: Iterable[Volume], reference: Volume) -> np.ndarray:
    """Return the ``(volumes, 4, 4)`` rigid transforms from ``reference`` to each of ``volumes``.

    All share one grid. Each volume starts from the solution of the previous one, unless that
    jumped so far that it may have diverged, as on a corrupt volume.
    """
    levels, motion, start = [_Realigner(reference, *level) for level in _LEVELS], [], np.eye(4)
    centre = np.r_[reference.compute_centre_of_mass(), 1]
    for volume in volumes:
        transform = start
        for level in levels:
            transform = level.refine_transform(volume, transform)
        motion.append(transform)
        change = transform - start
        if np.linalg.norm(change @ centre) + 50 * np.linalg.norm(change[:3, :3]) < _MAX_JUMP_MM:
            start = transform
    return np.array(motion)


class _Realigner:
    """Inverse-compositional Gauss-Newton (Baker and Matthews 2004), whose Jacobian is constant.

    The intensity model has a gain that is linear in space, and an offset.
    """

    def __init__(self, reference: Volume, sigma: float, point_count: int, tolerance: float) -> None:
        sigmas = sigma / reference.voxel_sizes
        self._matrices = build_gaussian_matrices(reference.values.shape, sigmas)
        self._tolerance, self._centre = tolerance, reference.compute_centre_of_mass()
        # Smoothing is biased next to the boundary of the field of view.
        self._insets = np.minimum(sigmas, (np.array(reference.values.shape) - 1) / 4)
        smoothed, self._points = self._smooth(reference), draw_head_points(reference, point_count)
        depths = reference.measure_depth(self._points, np.eye(4), self._insets)
        self._reference_weights = depths.clip(0, 1)
        values = evaluate_spline(smoothed, self._points).astype(float)
        gradients = [
            evaluate_spline(smoothed, self._points + step)
            - evaluate_spline(smoothed, self._points - step)
            for step in np.eye(3) / 2
        ]
        offsets = self._points - self._centre
        jacobian = transforms.compute_jacobian(np.column_stack(gradients), offsets, 6)
        columns = jacobian, values, values[:, None] * offsets, np.ones(len(values))
        self._design = np.column_stack(columns)
        self._scales = np.linalg.norm(self._design, axis=0).clip(1e-30)
        self._design /= self._scales

    def refine_transform(self, volume: Volume, transform: np.ndarray) -> np.ndarray:
        smoothed, step_size = self._smooth(volume), np.inf
        for _ in range(_MAX_ITERATIONS):
            if step_size > 0.3:
                weighted = self._design.T * self._weigh_points(volume, transform)
                inverse = np.linalg.pinv(weighted @ self._design, hermitian=True)
            values = evaluate_spline(smoothed, self._points, transform)
            solution = inverse @ (weighted @ values) / self._scales
            if not solution[6] > 0.05:  # The volume is empty.
                break
            step = solution[:6] / solution[6]
            transform = transform @ np.linalg.inv(transforms.build_transform(step, self._centre))
            if (step_size := transforms.measure_step(step)) < self._tolerance:
                break
        return transform

    def _smooth(self, volume: Volume) -> Volume:
        return Volume(filter_axes(volume.values, self._matrices), volume.affine)

    def _weigh_points(self, volume: Volume, transform: np.ndarray) -> np.ndarray:
        """Points fade out towards the boundary of the field of view, in either image."""
        depths = volume.measure_depth(self._points, transform, self._insets)
        return self._reference_weights * depths.clip(0, 1)


def draw_head_points(reference: Volume, count: int) -> np.ndarray:
    """Return up to ``(count, 3)`` points, in mm, in and around the foreground of ``reference``.

    They are off the grid, so that it favours no shift.
    """
    rng = np.random.default_rng(0)
    indices = np.argwhere(ndimage.binary_dilation(reference.compute_foreground()))
    indices = indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)]
    return affines.apply_affine(reference.affine, indices + rng.uniform(-0.5, 0.5, indices.shape))
