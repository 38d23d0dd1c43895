"""Rasterisation of the cortical surface."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bidsapp.core.space import NOT_FOUND, gather_values
from bidsapp.core.sphere import compute_left_sphere
from bidsapp.io.template import load_surface

_HEIGHT = 78
_HEMISPHERES = ("left", "right")
_FSAVERAGE_TO_FSLR = ((0.9, -34.8, 26.0), (-4.5, 21.5, -14.1))
"""Rotation vectors in degrees, fitted to Schaefer's atlas in both spaces. Error: a few mm."""


class SurfaceProjection(NamedTuple):
    """An orthographic projection of one inflated fsaverage5 hemisphere."""

    coordinates: np.ndarray
    """``(rows, columns, 3)`` mid-thickness coordinates in mm."""
    sphere_coordinates: np.ndarray
    """``(rows, columns, 3)`` unit vectors on the registration sphere."""
    shade: np.ndarray
    """``(rows, columns)`` grey levels from 0 to 1; NaN for background."""


@cache
def project_surface(hemisphere: int, camera_side: int) -> SurfaceProjection:
    """Return the projection of ``hemisphere``, which is 0 for the left and 1 for the right.

    ``camera_side`` is -1 for a view from the left, and 1 for one from the right.
    """
    surface_names = ("infl", "sulc", "white", "pial", "sphere")
    surfaces = (load_surface(name, _HEMISPHERES[hemisphere]) for name in surface_names)
    (points, faces), (depth,), *meshes = surfaces
    white, pial, sphere = (mesh[0][faces].mean(axis=1) for mesh in meshes)
    face_indices, illumination = _rasterise_faces(points[faces], camera_side)
    grey = (0.75 + 0.25 * illumination) * np.where(depth[faces].mean(axis=1) > 0, 0.78, 0.93)
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    midthickness, shade = (white + pial) / 2, gather_values(grey, face_indices, np.nan)
    return SurfaceProjection(midthickness[face_indices], sphere[face_indices], shade)


def _rasterise_faces(corners: np.ndarray, camera_side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the face index at each pixel, and the cosine of each face's angle to the camera."""
    from PIL import Image, ImageDraw

    projected = corners[..., 1:] * [camera_side, -1]
    projected = (projected - projected.min(axis=(0, 1))) * _HEIGHT / np.ptp(projected[..., 1])
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    illumination = camera_side * normals[:, 0] / np.linalg.norm(normals, axis=1)
    image = Image.new("I", tuple(projected.max(axis=(0, 1)).astype(int) + 1), NOT_FOUND)
    canvas, outlines = ImageDraw.Draw(image), projected.reshape(len(projected), -1).tolist()
    back_to_front = np.argsort(camera_side * corners[..., 0].mean(axis=1))
    for face in back_to_front[illumination[back_to_front] > 0].tolist():
        canvas.polygon(outlines[face], fill=face)
    return np.array(image), illumination


@cache
def find_nearest_vertices(n_vertices: int, hemisphere: int, camera_side: int) -> np.ndarray:
    """Return each pixel's nearest vertex on the fsLR mesh with ``n_vertices`` vertices.

    ``hemisphere`` and ``camera_side`` are as in ``project_surface``.
    """
    sphere = compute_left_sphere(n_vertices)
    assert sphere is not None
    rotation = Rotation.from_rotvec(_FSAVERAGE_TO_FSLR[hemisphere], degrees=True).as_matrix()
    tree = KDTree(sphere * [1 - 2 * hemisphere, 1, 1])
    projection = project_surface(hemisphere, camera_side)
    return tree.query(projection.sphere_coordinates @ rotation.T)[1]
