"""Affine transforms as ``(4, 4)`` matrices, their parameters, and dense displacement fields."""

from dataclasses import dataclass

import numpy as np
from nibabel import affines
from scipy import ndimage
from scipy.spatial.transform import Rotation

RIGID_PARAMETERS, AFFINE_PARAMETERS = 6, 12

_STRAIN_ROWS, _STRAIN_COLUMNS = np.triu_indices(3)


@dataclass(frozen=True, eq=False)
class Warp:
    """``(x, y, z, 3)`` ``displacements`` in mm on a fixed grid with ``affine``."""

    displacements: np.ndarray
    affine: np.ndarray

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Return the positions in the moving image of the fixed ``(n, 3)`` ``points``, in mm."""
        indices = affines.apply_affine(np.linalg.inv(self.affine), points).T
        shifts = [
            ndimage.map_coordinates(component, indices, order=1, mode="nearest")
            for component in np.moveaxis(self.displacements, -1, 0)
        ]
        return points + np.column_stack(shifts)


def build_transform(parameters: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the transform with 6 or 12 ``parameters`` about the ``(3,)`` ``centre``, in mm.

    They are a translation in mm, a rotation vector in radians, and the upper triangle of a
    symmetric strain.
    """
    linear = Rotation.from_rotvec(parameters[3:6]).as_matrix()
    if len(parameters) == AFFINE_PARAMETERS:
        strain = np.zeros((3, 3))
        strain[_STRAIN_ROWS, _STRAIN_COLUMNS] = parameters[6:]
        linear = linear @ (np.eye(3) + (strain + strain.T) / 2)
    return affines.from_matvec(linear, centre + parameters[:3] - linear @ centre)


def compute_jacobian(gradients: np.ndarray, offsets: np.ndarray, count: int) -> np.ndarray:
    """Return the ``(n, count)`` derivatives of intensities by ``build_transform``'s parameters.

    ``gradients`` are per mm, and ``offsets`` are mm from the centre. Both are ``(n, 3)``.
    """
    columns = [gradients, np.cross(offsets, gradients)]
    if count == AFFINE_PARAMETERS:
        upper = gradients[:, _STRAIN_ROWS] * offsets[:, _STRAIN_COLUMNS]
        columns.append((upper + gradients[:, _STRAIN_COLUMNS] * offsets[:, _STRAIN_ROWS]) / 2)
    return np.hstack(columns)


def measure_step(parameters: np.ndarray) -> float:
    """Return about how far, in mm, ``build_transform``'s ``parameters`` move the cortex."""
    return float(np.linalg.norm(parameters[:3]) + 70 * np.linalg.norm(parameters[3:]))


def extract_rotation(matrix: np.ndarray) -> np.ndarray:
    """Return the orthogonal ``(3, 3)`` matrix that is closest to the linear part of ``matrix``."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return left @ right


def compute_strain(transform: np.ndarray) -> np.ndarray:
    """Return the upper triangle, ``(6,)``, of the logarithm of the stretch of ``transform``."""
    _, scales, directions = np.linalg.svd(transform[:3, :3])
    return (directions.T * np.log(scales) @ directions)[_STRAIN_ROWS, _STRAIN_COLUMNS]


def compute_motion_parameters(
    transforms: np.ndarray, centre: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """Return ``(volumes, 6)`` translations in mm and Euler angles in radians.

    ``transforms`` is ``(volumes, 4, 4)`` and rigid. Rotations are about the ``(3,)`` ``centre``,
    and the directions are the columns of the rotation ``axes``.
    """
    frame = affines.from_matvec(axes, centre)
    local = np.linalg.inv(frame) @ transforms @ frame
    return np.hstack([local[:, :3, 3], Rotation.from_matrix(local[:, :3, :3]).as_euler("xyz")])
