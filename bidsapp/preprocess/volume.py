"""A 3D image with its affine, and the separable filters that apply to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import affines
from scipy import ndimage

from bidsapp.core.space import Voxels
from bidsapp.preprocess.transforms import extract_rotation


@dataclass(frozen=True, eq=False)
class Volume:
    """3D ``values``, and the ``(4, 4)`` ``affine`` from their indices to coordinates in mm."""

    values: np.ndarray
    affine: np.ndarray

    @cached_property
    def voxel_sizes(self) -> np.ndarray:
        """The ``(3,)`` voxel sizes in mm."""
        return affines.voxel_sizes(self.affine)

    @property
    def grid(self) -> Voxels:
        """All voxels of the image."""
        return Voxels(np.ones(self.values.shape, bool), self.affine)

    @property
    def axes(self) -> np.ndarray:
        """The ``(3, 3)`` rotation whose columns are closest to the directions of the array axes."""
        return extract_rotation(self.affine[:3, :3] / self.voxel_sizes)

    def smooth(self, sigma: np.ndarray | float) -> Volume:
        """Return the image filtered by a Gaussian of ``sigma`` mm, which may differ by axis."""
        matrices = build_gaussian_matrices(self.values.shape, sigma / self.voxel_sizes)
        return Volume(filter_axes(self.values, matrices), self.affine)

    def blur_to(self, sigma: float) -> Volume:
        """Return the image smoothed so that ``evaluate_spline`` blurs it to ``sigma`` mm."""
        return self.smooth(np.sqrt((sigma**2 - self.voxel_sizes**2 / 3).clip(0)))

    def limit_resolution(self, voxel_size: float) -> Volume:
        """Return the image smoothed against aliasing, for sampling at ``voxel_size`` mm.

        The Gaussian's full width at half maximum is ``voxel_size``, less that of its own voxels.
        """
        return self.smooth(np.sqrt((voxel_size**2 - self.voxel_sizes**2).clip(0) / (8 * np.log(2))))

    def downsample(self, voxel_size: float) -> Volume:
        """Return the image averaged into voxels of about ``voxel_size`` mm. Coarser axes stay."""
        shape = np.array(self.values.shape)
        counts = np.clip(np.round(shape * self.voxel_sizes / voxel_size), 1, shape).astype(int)
        matrices = list(map(_build_averaging_matrix, shape, counts, strict=True))
        scaling = affines.from_matvec(np.diag(shape / counts), (shape / counts - 1) / 2)
        return Volume(filter_axes(self.values, matrices), self.affine @ scaling)

    def crop_padding(self) -> Volume:
        """Return the image without its outer slices that have no positive value."""
        (box,) = ndimage.find_objects((self.values > 0).view(np.uint8))
        shift = affines.from_matvec(np.eye(3), [axis.start for axis in box])
        return Volume(self.values[box], self.affine @ shift)

    def compute_foreground(self) -> np.ndarray:
        """Return a mask of the voxels above a fifth of the range from noise to bright tissue."""
        bright = np.quantile(self.values[self.values >= self.values.mean()], 0.75)
        noise = min(np.quantile(self.values[self.values > 0], 0.15), bright / 4)
        return self.values > noise + 0.2 * (bright - noise)

    def compute_centre_of_mass(self) -> np.ndarray:
        """Return the ``(3,)`` intensity-weighted centre in mm."""
        return affines.apply_affine(self.affine, ndimage.center_of_mass(self.values.clip(0)))

    def contains_points(
        self, points: np.ndarray, transform: np.ndarray, margin: float = 0.5
    ) -> np.ndarray:
        """Return which ``(n, 3)`` ``points`` in mm ``transform`` maps into the field of view.

        That extends ``margin`` voxels beyond the centres of the outer voxels.
        """
        return self.measure_depth(points, transform, -margin) >= 0

    def measure_depth(
        self, points: np.ndarray, transform: np.ndarray, insets: np.ndarray | float
    ) -> np.ndarray:
        """Return how many voxels inside the image ``transform`` maps ``(n, 3)`` ``points``, in mm.

        The boundary is ``insets`` voxels inside the centres of the outer voxels, for each axis.
        """
        matrix, half = np.linalg.inv(self.affine) @ transform, (np.array(self.values.shape) - 1) / 2
        offsets = matrix[:3, :3] @ points.T + (matrix[:3, 3] - half)[:, None]
        return ((half - insets)[:, None] - np.abs(offsets)).min(axis=0)


def filter_axes(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Return 3D ``values`` as float32, with each axis multiplied by its one of ``matrices``.

    A matrix is ``(output length, input length)``. BLAS is several times faster than ``ndimage``.
    """
    first, second, third = matrices
    values = second @ (np.ascontiguousarray(values, np.float32) @ third.T)
    return (first @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def build_gaussian_matrices(shape: Sequence[int], sigmas: np.ndarray) -> list[np.ndarray]:
    """Return the matrices for ``filter_axes`` that smooth ``shape`` by ``sigmas``, in voxels."""
    return [
        ndimage.gaussian_filter(np.eye(length, dtype=np.float32), (sigma, 0), mode="nearest")
        for length, sigma in zip(shape, sigmas, strict=True)
    ]


def _build_averaging_matrix(input_length: int, output_length: int) -> np.ndarray:
    edges, starts = np.linspace(0, input_length, output_length + 1), np.arange(input_length)
    overlap = np.minimum(edges[1:, None], starts + 1) - np.maximum(edges[:-1, None], starts)
    return (overlap.clip(0) * output_length / input_length).astype(np.float32)
