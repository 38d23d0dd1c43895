"""Spaces as plain arrays, for the ``.npz`` files that store them."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from nibabel.cifti2 import BrainModelAxis

from bidsapp.core.space import Grayordinates, Parcels, Space, Voxels


def space_to_arrays(space: Space) -> dict[str, np.ndarray]:
    """Convert ``space`` to arrays whose keys start with ``space_``."""
    if isinstance(space, Voxels):
        return {"space_mask": space.mask, "space_affine": space.affine}
    if isinstance(space, Grayordinates):
        return {"space_covered": space.mask, **_layout_to_arrays(space.layout)}
    fields = {name: values for name, values in vars(space).items() if values is not None}
    return {f"space_{name}": np.array(values) for name, values in fields.items()}


def space_from_arrays(arrays: Mapping[str, np.ndarray]) -> Space:
    """Rebuild the space that ``space_to_arrays`` stored among ``arrays``."""
    if "space_mask" in arrays:
        return Voxels(arrays["space_mask"], arrays["space_affine"])
    if "space_covered" in arrays:
        space_arrays = {
            name: values for name, values in arrays.items() if name.startswith("space_")
        }
        covered = space_arrays.pop("space_covered")
        return Grayordinates(_layout_from_arrays(_LayoutArrays(space_arrays)), covered)
    annotations = (
        arrays.get(f"space_{name}") for name in ("hemispheres", "coordinates", "networks")
    )
    return Parcels(tuple(arrays["space_names"].tolist()), *annotations)


def _layout_to_arrays(layout: BrainModelAxis) -> dict[str, np.ndarray]:
    starts = np.flatnonzero(np.r_[True, layout.name[1:] != layout.name[:-1]])
    structures = layout.name[starts].tolist()
    arrays = {
        "space_structures": np.array(structures),
        "space_counts": np.diff(starts, append=len(layout)).astype("<i4"),
        "space_meshes": np.array([layout.nvertices.get(name, 0) for name in structures], "<i4"),
        "space_vertices": layout.vertex.astype("<i4"),
        "space_voxels": layout.voxel.astype("<i2"),
    }
    if layout.affine is not None:
        arrays["space_affine"] = layout.affine.round(4) + 0  # Adding zero turns -0 into 0.
        arrays["space_shape"] = np.array(layout.volume_shape, "<i4")
    return arrays


class _LayoutArrays(dict[str, np.ndarray]):
    """A cache key that compares by content. Building a 91k layout takes a tenth of a second."""

    def _to_tuple(self) -> tuple[object, ...]:
        return tuple((name, values.tobytes()) for name, values in self.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LayoutArrays) and self._to_tuple() == other._to_tuple()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._to_tuple())


@lru_cache(maxsize=4)
def _layout_from_arrays(arrays: _LayoutArrays) -> BrainModelAxis:
    structures, meshes = arrays["space_structures"], arrays["space_meshes"].tolist()
    return BrainModelAxis(
        structures.repeat(arrays["space_counts"]),
        arrays["space_voxels"],
        arrays["space_vertices"],
        arrays.get("space_affine"),
        tuple(arrays["space_shape"].tolist()) if "space_shape" in arrays else None,
        {name: size for name, size in zip(structures.tolist(), meshes, strict=True) if size},
    )
