"""Atlases on voxels or grayordinates: the built-in one, a named one, or the user's file."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from bidsapp.core import builtin_atlas
from bidsapp.core.data import Maps, Parcellation
from bidsapp.core.space import Dense, Grayordinates, Parcels, Voxels
from bidsapp.errors import DataError, MissingInputError, format_list
from bidsapp.io import cifti, downloads, images, parcel_tables
from bidsapp.io.entities import get_space, parse_entities, to_label
from bidsapp.io.files import compute_digest
from bidsapp.io.images import MAX_PARCELS
from bidsapp.io.named_atlases import load_named_atlas
from bidsapp.io.spaces import space_to_arrays
from bidsapp.io.template import load_template
from bidsapp.settings import BUILTIN_ATLAS, NAMED_ATLASES


def load_atlas(
    atlas: str | None, table: Path | None = None, space: Dense | None = None
) -> Parcellation:
    """Load ``atlas`` for runs in ``space``, with its parcels described by ``table`` if given.

    ``atlas`` and ``table`` are the values of ``--atlas`` and ``--parcel-table``.
    """
    name, parcels = get_atlas_label(atlas), None
    if atlas in (None, BUILTIN_ATLAS):
        image, parcels = _build_builtin_atlas(space)
    elif atlas in NAMED_ATLASES:
        image, parcels = load_named_atlas(name, isinstance(space, Grayordinates))
    else:
        image = _read_labels(Path(str(atlas)))
    assert not isinstance(image.space, Parcels)
    label_values, labels = np.unique(image.values[0].astype(int), return_inverse=True)
    if atlas in NAMED_ATLASES:
        _check_named_atlas(name, label_values, parcels)
    if table is not None:
        parcels = parcel_tables.read_label_parcels(label_values, table)
    elif parcels is None or parcels.size != len(label_values):
        parcels = Parcels(_read_parcel_names(label_values, Path(str(atlas))))
    located_parcels = _locate_parcels(parcels, image.space, labels, table)
    return Parcellation(name, image.space, labels, located_parcels)


def is_atlas_file(atlas: str | None) -> bool:
    """Return whether ``atlas`` is a path, rather than the built-in or a named atlas."""
    return atlas not in (None, BUILTIN_ATLAS, *NAMED_ATLASES)


def check_atlas_exists(atlas: str | None) -> None:
    """Raise ``MissingInputError`` if ``atlas`` is neither an atlas name nor an existing path."""
    if is_atlas_file(atlas) and not os.path.lexists(str(atlas)):
        raise MissingInputError(
            f"The atlas {atlas} does not exist. --atlas takes a NIfTI or dlabel file, or one of "
            f"{format_list((BUILTIN_ATLAS, *NAMED_ATLASES))}."
        )


def get_atlas_label(atlas: str | None) -> str:
    """Return the label of ``atlas`` in output file names."""
    if not is_atlas_file(atlas):
        return atlas or BUILTIN_ATLAS
    path = Path(str(atlas))
    stem = path.name.removesuffix(cifti.LABELS).removesuffix(".gz").removesuffix(".nii")
    return to_label(parse_entities(path).get("atlas", stem))


def get_declared_space(atlas: str | None) -> str | None:
    """Return the template of ``atlas``, from its publication or its file name, or None."""
    if not is_atlas_file(atlas):
        return "MNI152NLin6Asym" if str(atlas).startswith("schaefer") else None
    entities = parse_entities(Path(str(atlas)))
    return get_space({"space": entities.get("tpl", ""), **entities}) or None


def supports_run_format(atlas: str | None, run_path: Path) -> bool:
    """Return whether ``atlas`` exists in the format, NIfTI or CIFTI, of ``run_path``."""
    if is_atlas_file(atlas):
        return images.get_space_type(Path(str(atlas))) is images.get_space_type(run_path)
    is_volume_only = atlas in downloads.REMOTES and downloads.REMOTES[atlas].surface is None
    return not is_volume_only or images.get_space_type(run_path) is Voxels


def write_atlas(path: Path, atlas: Parcellation) -> None:
    """Write ``atlas`` to ``path`` with label values from 1, as in ``parcel_tables.to_table``."""
    image = Maps(atlas.labels[None].astype(np.int16) + 1, atlas.locations)
    images.write_maps(path, image, labels=atlas.parcels.names)


def compute_atlas_hash(atlas: Parcellation) -> str:
    """Return a hash of the geometry and labels of ``atlas``. A written copy has the same hash."""
    space = atlas.locations
    if isinstance(space, Voxels):
        geometry = [space.affine.astype("<f4") + 0]  # Adding zero turns -0 into 0.
    else:
        geometry = list(space_to_arrays(space).values())
    parts = (*geometry, space.unmask(atlas.labels + 1).astype("<i2"))
    return compute_digest(b"".join(part.tobytes() for part in parts))


def _build_builtin_atlas(space: Dense | None) -> tuple[Maps, Parcels]:
    parcel_numbers = range(1, builtin_atlas.PARCELS_PER_HEMISPHERE + 1)
    parcels = Parcels(tuple(f"{hemisphere}{i:03d}" for hemisphere in "LR" for i in parcel_numbers))
    if not isinstance(space, Grayordinates):
        return _build_builtin_volume(), parcels
    labels = builtin_atlas.divide_grayordinates(space := space.get_full_space())
    return Maps(labels[None, labels > 0], space.select_locations(labels > 0)), parcels


@lru_cache(maxsize=1)
def _build_builtin_volume() -> Maps:
    template = load_template()
    volume = builtin_atlas.divide_gray_matter(template.brain.select_locations(template.gray > 0.4))
    return Maps(volume[None, volume > 0], Voxels(volume > 0, template.brain.affine))


def _read_labels(path: Path) -> Maps:
    check_atlas_exists(str(path))
    maps = images.read_map(path)
    values = np.round(maps.values[0])
    if isinstance(maps.space, Parcels) or not np.allclose(maps.values[0], values, 0, 1e-2):
        raise DataError(
            f"{path} is not an image of whole-number labels. If you resampled it, do so again "
            "with nearest-neighbour interpolation, or give the original: any grid will do."
        )
    is_labelled = values > 0
    if not 1 <= (parcel_count := len(np.unique(values[is_labelled]))) <= MAX_PARCELS:
        raise DataError(f"{path} has {parcel_count} labels. Give an atlas with 1 to {MAX_PARCELS}.")
    return Maps(values[None, is_labelled], maps.space.select_locations(is_labelled))


def _check_named_atlas(name: str, label_values: np.ndarray, parcels: Parcels | None) -> None:
    if parcels is None or not np.array_equal(label_values, 1 + np.arange(parcels.size)):
        raise DataError(
            f"The image and the table of {name} in {downloads.get_cache_directory()} do not match. "
            f"Delete them, and run `statecast-fetch {name}`."
        )


def _read_parcel_names(label_values: np.ndarray, path: Path) -> tuple[str, ...]:
    """Return the names in a dlabel file's label table if distinct, and else the label values."""
    names_by_value = (
        cifti.read_label_names(path) if images.get_space_type(path) is Grayordinates else {}
    )
    names = tuple(names_by_value.get(value, "").strip() for value in label_values)
    return names if len(set(names) - {""}) == len(names) else tuple(map(str, label_values))


def _locate_parcels(
    parcels: Parcels, space: Dense, labels: np.ndarray, table: Path | None
) -> Parcels:
    """Add centroids to parcels of voxels, and hemispheres to parcels of grayordinates.

    If ``parcels`` come from the user's ``table``, it must agree with ``space`` on left and right.
    """

    def average_by_parcel(values: np.ndarray) -> np.ndarray:
        return np.bincount(labels, values) / np.bincount(labels)

    if isinstance(space, Voxels):
        centroids = np.column_stack([average_by_parcel(axis) for axis in space.coordinates.T])
        if table:
            parcel_tables.check_hemispheres(parcels, centroids[:, 0], table)
        return parcel_tables.add_centroids(parcels, centroids)
    left_fractions = average_by_parcel(space.hemispheres == "L")
    if table:  # Put the hemispheres at x = -15 and 15 mm, so that bilateral parcels pass.
        parcel_tables.check_hemispheres(parcels, 15 - 30 * left_fractions, table)
    implied = np.where(left_fractions > 0.5, "L", "R")
    return parcels if parcels.hemispheres is not None else replace(parcels, hemispheres=implied)
