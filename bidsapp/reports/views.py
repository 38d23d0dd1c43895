"""Views of a space: images of location indices, which reduce rendering a map to a look-up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from nibabel import affines
from scipy.spatial import KDTree

from bidsapp.core.space import (
    CORTICES,
    NOT_FOUND,
    Grayordinates,
    Parcels,
    Space,
    Voxels,
    gather_values,
)
from bidsapp.io.template import load_template
from bidsapp.reports import cortex

_MNI_BOX = np.array([[-74, -108, -62], [74, 76, 86]])
_MNI_SLICES = ((0, -4), (1, -18), (2, -28), (2, -10), (2, 6), (2, 22), (2, 40), (2, 56))
_SUBCORTEX_SLICES = ((2, -30), (2, -14), (2, 6))
_HEIGHT = 92
_VIEWPOINTS = (0, -1, "L lateral"), (0, 1, "L medial"), (1, -1, "R medial"), (1, 1, "R lateral")
"""The hemisphere (0 is left), the sign of the camera's x coordinate, and the panel's label."""


@dataclass(frozen=True, eq=False)
class View:
    """An image whose ``index`` has the location shown at each pixel, or ``NOT_FOUND``."""

    index: np.ndarray
    shade: np.ndarray
    """The grey level of the anatomy at each pixel, from 0 to 1; NaN for background."""
    labels: tuple[tuple[float, str], ...] = ()
    """Each panel's centre in pixels, and its name."""

    def render_values(self, values: np.ndarray) -> np.ndarray:
        """Return ``(locations,)`` ``values`` as a float32 image, with NaN where no location is."""
        return gather_values(values.astype(np.float32), self.index, np.nan)


def create_view(space: Space, is_mni: bool, with_surface: bool = False) -> View:
    """Return the view that suits ``space``.

    Voxels give slices, vertices surfaces, parcels dots at their centroids, and locations without
    coordinates a strip. For voxels, ``is_mni`` selects standard slices over the template's anatomy,
    and ``with_surface`` then replaces some of those with surface projections.
    """
    if isinstance(space, Voxels):
        viewpoints = _VIEWPOINTS if is_mni and with_surface else ()
        surfaces = [_project_voxels(space, *viewpoint) for viewpoint in viewpoints]
        slices = _create_slice_views(space, is_mni)
        return _concatenate_views([slices[0], *slices[3:7], *surfaces] if surfaces else slices)
    if space.coordinates is None:
        index = np.linspace(0, space.size, 8 * _HEIGHT, endpoint=False).astype(int)
        index = np.tile(index, (_HEIGHT // 3, 1))
        return View(index, np.full(index.shape, 0.9), ((4 * _HEIGHT, "In the atlas's order"),))
    if isinstance(space, Parcels):
        return _concatenate_views(_project_centroids(space.coordinates))
    surfaces = [_project_vertices(space, *viewpoint) for viewpoint in _VIEWPOINTS]
    return _concatenate_views([*surfaces, *_create_subcortex_views(space)])


def _concatenate_views(views: Sequence[View]) -> View:
    height = max(len(view.index) for view in views)

    def pad_image(image: np.ndarray, fill: float) -> np.ndarray:
        padding = height - len(image)
        return np.pad(image, ((padding // 2, padding - padding // 2), (1, 1)), constant_values=fill)

    starts = np.cumsum([0, *(view.index.shape[1] + 2 for view in views)])
    labels = [
        (start + centre, text)
        for start, view in zip(starts, views, strict=False)
        for centre, text in view.labels
    ]
    index = np.hstack([pad_image(view.index, NOT_FOUND) for view in views])
    return View(index, np.hstack([pad_image(view.shade, np.nan) for view in views]), tuple(labels))


def _create_panel(index: np.ndarray, shade: np.ndarray, name: str) -> View:
    return View(index, shade, ((index.shape[1] / 2, name),))


def _compute_plane_coordinates(box: np.ndarray, axis: int, position: float) -> np.ndarray:
    """Return ``(rows, columns, 3)`` coordinates in mm. Left or posterior is on the image's left."""
    plane_axes = [other for other in range(3) if other != axis]
    step = np.ptp(box, axis=0).max() / _HEIGHT
    columns, rows = (np.arange(box[0, i], box[1, i] + step / 2, step) for i in plane_axes)
    points = np.full((len(rows), len(columns), 3), float(position))
    points[..., plane_axes[0]], points[..., plane_axes[1]] = columns, rows[::-1, None]
    return points


def _find_voxel_indices(voxels: Voxels, planes: Sequence[np.ndarray]) -> list[np.ndarray]:
    indices = voxels.find_nearest_indices(np.vstack([plane.reshape(-1, 3) for plane in planes]))
    parts = np.split(indices, np.cumsum([plane[..., 0].size for plane in planes])[:-1])
    return [part.reshape(plane.shape[:2]) for part, plane in zip(parts, planes, strict=True)]


@cache
def _render_anatomy(cuts: tuple[tuple[int, int], ...]) -> list[np.ndarray]:
    template = load_template()
    grey = (0.5 + 0.27 * template.gray + 0.45 * template.white).clip(0, 1)
    planes = [_compute_plane_coordinates(_MNI_BOX, *cut) for cut in cuts]
    return [
        gather_values(grey, index, np.nan) for index in _find_voxel_indices(template.brain, planes)
    ]


def _create_slice_views(
    space: Voxels, is_mni: bool, cuts: Sequence[tuple] = _MNI_SLICES
) -> list[View]:
    box = _MNI_BOX
    if not is_mni:
        corners = (np.indices((2, 2, 2)).reshape(3, -1).T * space.mask.shape) - 0.5
        points = affines.apply_affine(space.affine, corners)
        box = np.array([points.min(axis=0), points.max(axis=0)])
        fractions = ((0, 0.5), (1, 0.5), *((2, n / 7) for n in range(1, 7)))
        cuts = [
            (axis, box[0, axis] + fraction * np.ptp(box[:, axis])) for axis, fraction in fractions
        ]
    indices = _find_voxel_indices(space, [_compute_plane_coordinates(box, *cut) for cut in cuts])
    shades = (
        _render_anatomy(tuple(cuts)) if is_mni else [np.where(i < 0, np.nan, 0.9) for i in indices]
    )
    names = [f"{'xyz'[axis]} = {position:.0f}" for axis, position in cuts]
    names[-3] = f"L   {names[-3]}   R"
    return list(map(_create_panel, indices, shades, names, strict=True))


def _project_voxels(space: Voxels, hemisphere: int, camera_side: int, name: str) -> View:
    coordinates, _, shade = cortex.project_surface(hemisphere, camera_side)
    (index,) = _find_voxel_indices(space, [coordinates])
    return _create_panel(np.where(np.isnan(shade), NOT_FOUND, index), shade, name)


def _project_vertices(space: Grayordinates, hemisphere: int, camera_side: int, name: str) -> View:
    """CIFTI contains no anatomy, so its vertices are shown on the fsaverage surface."""
    shade = cortex.project_surface(hemisphere, camera_side).shade
    index = np.full(shade.shape, NOT_FOUND)
    cortex_indices = np.flatnonzero(space.structures == CORTICES[hemisphere])
    if len(cortex_indices):
        n_vertices = space.layout.nvertices[CORTICES[hemisphere]]
        vertices = cortex.find_nearest_vertices(n_vertices, hemisphere, camera_side)
        lookup = np.full(n_vertices, NOT_FOUND)
        lookup[space.vertices[cortex_indices]] = cortex_indices
        index = np.where(np.isnan(shade), NOT_FOUND, lookup[vertices])
    return _create_panel(index, shade, name)


def _create_subcortex_views(space: Grayordinates) -> list[View]:
    if not len(voxel_indices := np.flatnonzero(space.vertices < 0)):
        return []
    lookup = np.full(space.layout.volume_shape, NOT_FOUND)
    lookup[tuple(space.layout.voxel[space.mask][voxel_indices].T)] = voxel_indices
    voxels, ordered_indices = Voxels(lookup >= 0, space.layout.affine), lookup[lookup >= 0]
    views = _create_slice_views(voxels, True, _SUBCORTEX_SLICES)
    return [
        View(gather_values(ordered_indices, view.index, NOT_FOUND), view.shade, view.labels)
        for view in views
    ]


def _project_centroids(centroids: np.ndarray) -> list[View]:
    """Return lateral, superior and posterior views of ``centroids`` over the brain's outline."""
    x, all_parcels = centroids[:, 0], np.ones(len(centroids), bool)
    viewpoints = {
        "Left": (0, x < 0),
        "From above": (2, all_parcels),
        "From behind": (1, all_parcels),
        "Right": (0, x >= 0),
    }
    radius, views = np.clip(70 / np.sqrt(len(centroids)), 3, 8), []
    for name, (axis, is_visible) in viewpoints.items():
        plane, plane_axes = _compute_plane_coordinates(_MNI_BOX, axis, 0), np.arange(3) != axis
        tree = KDTree(centroids[is_visible][:, plane_axes])
        nearest = tree.query(plane[..., plane_axes], distance_upper_bound=radius)[1]
        index = np.append(np.flatnonzero(is_visible), NOT_FOUND)[nearest]
        cuts = tuple((axis, position) for position in range(-60, 61, 10))
        shade = np.where(np.isfinite(_render_anatomy(cuts)).any(axis=0), 0.92, np.nan)
        order = slice(None, None, -1 if name == "Left" else 1)
        shade = np.where(index < 0, shade, 0.8)
        views.append(_create_panel(index[:, order], shade[:, order], name))
    return views
