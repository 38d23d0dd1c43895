"""Spaces, which describe the columns of an array: voxels, grayordinates or parcels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import affines, orientations
from nibabel.cifti2 import BrainModelAxis

from bidsapp.core.sphere import compute_left_sphere
from bidsapp.errors import DataError, format_list

NOT_FOUND = -1
"""The sentinel index of a location that is absent from a space."""

CORTICES = ("CIFTI_STRUCTURE_CORTEX_LEFT", "CIFTI_STRUCTURE_CORTEX_RIGHT")


@dataclass(frozen=True, eq=False)
class Voxels:
    """The voxels of a 3D boolean ``mask``, in the order of ``volume[mask]``.

    ``affine`` is the ``(4, 4)`` transform from voxel indices to world coordinates in mm.
    """

    mask: np.ndarray
    affine: np.ndarray

    @cached_property
    def size(self) -> int:
        """The number of locations."""
        return int(np.count_nonzero(self.mask))

    @cached_property
    def coordinates(self) -> np.ndarray:
        """World coordinates in mm, ``(size, 3)``."""
        return affines.apply_affine(self.affine, np.argwhere(self.mask))

    @property
    def hemispheres(self) -> np.ndarray:
        """``L`` or ``R`` for each location, by the sign of x."""
        return np.where(self.coordinates[:, 0] < 0, "L", "R")

    def select_locations(self, location_mask: np.ndarray) -> Voxels:
        """Return the space of the locations in the boolean ``(size,)`` ``location_mask``."""
        return Voxels(self.unmask(location_mask), self.affine)

    def get_full_space(self) -> Voxels:
        """Return the space of all voxels of the grid."""
        return Voxels(np.ones_like(self.mask), self.affine)

    def unmask(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Return ``(size,)`` ``values`` as a 3D volume, with ``fill`` outside the mask."""
        volume = np.full(self.mask.shape, fill, dtype=values.dtype)
        volume[self.mask] = values
        return volume

    def find_indices(self, other: Space) -> np.ndarray:
        """Return the index of the nearest voxel for each location of ``other``, or ``NOT_FOUND``.

        Raises ``DataError`` if ``other`` is not a ``Voxels``.
        """
        if not isinstance(other, Voxels):
            raise _create_type_mismatch_error(self, other)
        return self.find_nearest_indices(other.coordinates)

    def find_nearest_indices(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the index of the voxel that contains each point, or ``NOT_FOUND``.

        ``coordinates`` is ``(n, 3)``, in mm.
        """
        # In RAS order, a point half-way between two voxels rounds alike for any axis order.
        to_ras = orientations.io_orientation(self.affine)
        index_volume = self.unmask(np.arange(self.size), NOT_FOUND)
        index_volume = orientations.apply_orientation(index_volume, to_ras)
        affine = self.affine @ orientations.inv_ornt_aff(to_ras, self.mask.shape)
        positions = affines.apply_affine(np.linalg.inv(affine), coordinates)
        nearest = np.floor(positions + 0.5001).astype(int)
        is_inside = ((nearest >= 0) & (nearest < index_volume.shape)).all(axis=1)
        indices = np.full(len(coordinates), NOT_FOUND)
        indices[is_inside] = index_volume[tuple(nearest[is_inside].T)]
        return indices


@dataclass(frozen=True, eq=False)
class Grayordinates:
    """The vertices and subcortical voxels of a CIFTI ``layout`` within a boolean ``mask``."""

    layout: BrainModelAxis
    mask: np.ndarray

    @classmethod
    def from_layout(cls, layout: BrainModelAxis) -> Grayordinates:
        """Return the space of all grayordinates of ``layout``."""
        return cls(layout, np.ones(len(layout), bool))

    @cached_property
    def size(self) -> int:
        """The number of locations."""
        return int(np.count_nonzero(self.mask))

    @cached_property
    def structures(self) -> np.ndarray:
        """Each location's CIFTI structure name."""
        return self.layout.name[self.mask]

    @cached_property
    def vertices(self) -> np.ndarray:
        """Each location's vertex number; negative for a voxel."""
        return self.layout.vertex[self.mask]

    @cached_property
    def coordinates(self) -> np.ndarray | None:
        """``(size, 3)`` coordinates, or None if a mesh is not fsLR.

        Voxels are in mm, and each cortex is a sphere lateral to them. The coordinates define
        neighbourhoods only, and are not anatomical.
        """
        points = np.zeros((self.size, 3))
        points[self.vertices < 0] = self._compute_voxel_coordinates()
        for structure, n_vertices in self.layout.nvertices.items():
            if structure not in CORTICES or (sphere := compute_left_sphere(n_vertices)) is None:
                return None
            mask, mirror = self.structures == structure, [1 - 2 * CORTICES.index(structure), 1, 1]
            points[mask] = (100 * sphere[self.vertices[mask]] - [300, 0, 0]) * mirror
        return points

    @cached_property
    def hemispheres(self) -> np.ndarray:
        """``L`` or ``R`` for each location, by structure name. The brain stem is split at x = 0."""
        left, right = (np.strings.endswith(self.structures, side) for side in ("LEFT", "RIGHT"))
        is_voxel = self.vertices < 0
        left[is_voxel] |= ~right[is_voxel] & (self._compute_voxel_coordinates()[:, 0] < 0)
        return np.where(left, "L", "R")

    def select_locations(self, location_mask: np.ndarray) -> Grayordinates:
        """Return the space of the locations in the boolean ``(size,)`` ``location_mask``."""
        return Grayordinates(self.layout, self.unmask(location_mask))

    def get_full_space(self) -> Grayordinates:
        """Return the space of all grayordinates of the layout."""
        return Grayordinates.from_layout(self.layout)

    def unmask(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Expand ``(..., size)`` ``values`` to the full layout, with ``fill`` outside the mask."""
        unmasked = np.full((*values.shape[:-1], len(self.mask)), fill, values.dtype)
        unmasked[..., self.mask] = values
        return unmasked

    def find_indices(self, other: Space) -> np.ndarray:
        """Return the index of each vertex or voxel of ``other`` in this space, or ``NOT_FOUND``.

        Raises ``DataError`` if ``other`` is not a ``Grayordinates``, or if the meshes differ.
        """
        if not isinstance(other, Grayordinates):
            raise _create_type_mismatch_error(self, other)
        if is_same_layout(self.layout, other.layout):
            return self.unmask(np.arange(self.size), NOT_FOUND)[other.mask]
        indices = np.full(other.size, NOT_FOUND)
        for structure, n_vertices in self.layout.nvertices.items():
            n_other_vertices = other.layout.nvertices.get(structure, n_vertices)
            if n_other_vertices != n_vertices:
                raise DataError(
                    f"The meshes differ ({n_vertices} and {n_other_vertices} vertices). "
                    "Give both on one mesh, such as fsLR 32k."
                )
            source_mask, target_mask = self.structures == structure, other.structures == structure
            lookup = np.full(n_vertices, NOT_FOUND)
            lookup[self.vertices[source_mask]] = np.flatnonzero(source_mask)
            indices[target_mask] = lookup[other.vertices[target_mask]]
        if len(voxel_indices := np.flatnonzero(self.vertices < 0)):
            lookup = np.full(self.layout.volume_shape, NOT_FOUND)
            lookup[tuple(self.layout.voxel[self.mask][voxel_indices].T)] = voxel_indices
            voxels = Voxels(lookup >= 0, self.layout.affine)
            nearest = voxels.find_nearest_indices(other._compute_voxel_coordinates())
            indices[other.vertices < 0] = np.append(lookup[lookup >= 0], NOT_FOUND)[nearest]
        return indices

    def _compute_voxel_coordinates(self) -> np.ndarray:
        voxels = self.layout.voxel[self.mask][self.vertices < 0]
        return affines.apply_affine(self.layout.affine, voxels) if len(voxels) else voxels


@dataclass(frozen=True, eq=False)
class Parcels:
    """The parcels with the given ``names``.

    ``hemispheres`` (``L`` or ``R``), ``coordinates`` (centroids in mm, ``(size, 3)``) and
    ``networks`` have an entry for each parcel, or are None if unknown.
    """

    names: tuple[str, ...]
    hemispheres: np.ndarray | None = None
    coordinates: np.ndarray | None = None
    networks: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of parcels."""
        return len(self.names)

    @property
    def is_unnamed(self) -> bool:
        """Whether the names are the indices that ``create_unnamed_parcels`` gives."""
        return self.names == create_unnamed_parcels(self.size).names

    def select_locations(self, location_mask: np.ndarray) -> Parcels:
        """Return this space, ignoring ``location_mask``.

        Parcels are never dropped: a table always has the whole atlas, with ``n/a`` where uncovered.
        """
        return self

    def get_full_space(self) -> Parcels:
        """Return this space, which always has all parcels."""
        return self

    def find_indices(self, other: Space) -> np.ndarray:
        """Return the index in this space of each parcel of ``other``.

        Raises ``DataError`` unless ``other`` is a ``Parcels`` with the same set of names.
        """
        if not isinstance(other, Parcels):
            raise _create_type_mismatch_error(self, other)
        if unmatched := sorted(set(self.names) ^ set(other.names)):
            raise DataError(
                f"The parcels differ ({format_list(unmatched, 4)}). Use the same atlas throughout."
            )
        lookup = {name: i for i, name in enumerate(self.names)}
        return np.array([lookup[name] for name in other.names])


type Dense = Voxels | Grayordinates
type Space = Dense | Parcels


def is_same_layout(first: BrainModelAxis, second: BrainModelAxis) -> bool:
    """Return whether ``first`` equals ``second``. nibabel's comparison takes 0.1 s at 91k."""
    attributes = "nvertices", "affine", "vertex", "voxel", "name"
    pairs = ((getattr(first, name), getattr(second, name)) for name in attributes)
    return first is second or all(np.array_equal(*pair) for pair in pairs)


def _create_type_mismatch_error(*spaces: Space) -> DataError:
    first, second = (type(space).__name__ for space in spaces)
    return DataError(f"{first} cannot be matched to {second.lower()}. Give both in one format.")


def get_hemisphere_masks(space: Space) -> np.ndarray:
    """Return a boolean mask for each non-empty hemisphere of ``space``, ``(n, space.size)``.

    If hemispheres are unknown, a single mask has all locations.
    """
    if space.hemispheres is None:
        return np.ones((1, space.size), bool)
    left = space.hemispheres == "L"
    return np.array([mask for mask in (left, ~left) if mask.any()])


def resample_values(
    values: np.ndarray, source: Space, target: Space, fill: float = np.nan
) -> np.ndarray:
    """Resample ``(..., source.size)`` ``values`` from ``source`` to ``(..., target.size)``.

    Locations are matched by nearest voxel, vertex number or parcel name. Those of ``target`` that
    are absent from ``source`` get ``fill``.
    """
    return gather_values(values, source.find_indices(target), fill)


def gather_values(values: np.ndarray, indices: np.ndarray, fill: float) -> np.ndarray:
    """Return ``values[..., indices]``, with ``fill`` where ``indices`` is ``NOT_FOUND``."""
    if not values.shape[-1]:
        return np.full((*values.shape[:-1], len(indices)), fill, values.dtype)
    gathered = np.take(values, indices, axis=-1)
    gathered[..., indices == NOT_FOUND] = fill
    return gathered


def create_unnamed_parcels(n_parcels: int) -> Parcels:
    """Return a space of ``n_parcels`` parcels whose names are their indices."""
    return Parcels(tuple(map(str, range(n_parcels))))
