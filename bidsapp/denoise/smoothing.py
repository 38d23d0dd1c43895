"""Gaussian smoothing of masked runs, as three matrix products per volume."""

from collections.abc import Sequence

import numpy as np
from nibabel import affines
from scipy import ndimage

from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.space import Voxels

SAMPLES_PER_FWHM = 1.5
"""A sampling density that loses little after smoothing: 4 mm spacing at 6 mm FWHM."""

_MAX_FULL_RESOLUTION_VOXELS = 40_000  # A brain at 3.6 mm. Larger masks are downsampled.


class Smoother:
    """Smooths data on ``voxels`` with a Gaussian of ``fwhm`` mm, with zeros outside the mask.

    A fine grid can be downsampled. At 2 mm, that makes the copy for ICA 8 times smaller, and faster
    to compute.
    """

    def __init__(self, voxels: Voxels, fwhm: float) -> None:
        self._mask = voxels.mask[ndimage.find_objects(voxels.mask.astype(np.uint8))[0]]
        self._fwhm_voxels = fwhm / affines.voxel_sizes(voxels.affine)
        is_downsampled = voxels.size > _MAX_FULL_RESOLUTION_VOXELS
        steps = self._fwhm_voxels / SAMPLES_PER_FWHM if is_downsampled else np.ones(3)
        self._offsets = list(map(_compute_offsets, self._mask.shape, steps, strict=True))
        weights = [(1 - np.abs(offsets)).clip(0) for offsets in self._offsets]
        self._sample_mask = _apply_separable(weights, self._mask) > 0.3

    def smooth_voxels(self, values: np.ndarray) -> np.ndarray:
        """Return ``(rows, voxels)`` ``values`` smoothed, at full resolution."""
        offsets = [_compute_offsets(n_voxels, 1) for n_voxels in self._mask.shape]
        return self._smooth_rows(values, offsets, self._mask)

    def smooth_and_downsample(self, values: np.ndarray) -> np.ndarray:
        """Return ``(rows, voxels)`` ``values`` smoothed and downsampled to ``(rows, samples)``."""
        return self._smooth_rows(values, self._offsets, self._sample_mask)

    def interpolate_samples(self, samples: np.ndarray) -> np.ndarray:
        """Interpolate 1D ``samples`` linearly to ``(voxels,)``; zero where no sample is near."""
        kernels = [_compute_linear_weights(offsets.T) for offsets in self._offsets]
        volume = np.zeros(self._sample_mask.shape)
        volume[self._sample_mask] = samples
        total = _apply_separable(kernels, volume)[self._mask]
        weight = _apply_separable(kernels, self._sample_mask)[self._mask]
        return divide_or_zero(total, weight)

    def _smooth_rows(
        self, values: np.ndarray, offsets: Sequence[np.ndarray], output_mask: np.ndarray
    ) -> np.ndarray:
        kernels = [
            _compute_gaussian_weights(axis_offsets, fwhm).astype(values.dtype)
            for axis_offsets, fwhm in zip(offsets, self._fwhm_voxels, strict=True)
        ]
        volume = np.zeros(self._mask.shape, values.dtype)
        results = np.empty((len(values), np.count_nonzero(output_mask)), values.dtype)
        for row, result in zip(values, results, strict=True):
            volume[self._mask] = row
            result[:] = _apply_separable(kernels, volume)[output_mask]
        return results


def _compute_offsets(n_voxels: int, step: float) -> np.ndarray:
    """Return ``(samples, voxels)`` offsets along an axis, for samples at most ``step`` apart."""
    n_samples = min(n_voxels, int(np.ceil((n_voxels - 1) / step)) + 1)
    return np.arange(n_voxels) - np.linspace(0, n_voxels - 1, n_samples)[:, None]


def _compute_gaussian_weights(offsets: np.ndarray, fwhm: float) -> np.ndarray:
    """Return weights with a peak of 1. The tails are truncated, as denormal numbers are slow."""
    return np.where(np.abs(offsets) < 2 * fwhm, 0.5 ** ((2 * offsets / fwhm) ** 2), 0)


def _compute_linear_weights(offsets: np.ndarray) -> np.ndarray:
    """Return the interpolation weights for ``(voxels, samples)`` ``offsets``."""
    n_voxels, n_samples = offsets.shape
    return (1 - np.abs(offsets) * (n_samples - 1) / max(1, n_voxels - 1)).clip(0)


def _apply_separable(matrices: Sequence[np.ndarray], volume: np.ndarray) -> np.ndarray:
    x_matrix, y_matrix, z_matrix = matrices
    rows = (x_matrix @ volume.reshape(len(volume), -1)).reshape(-1, volume.shape[2]) @ z_matrix.T
    return y_matrix @ rows.reshape(len(x_matrix), volume.shape[1], -1)
