"""Arrays with their spaces on disk. This module dispatches between NIfTI, CIFTI and TSV."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsapp.core.data import Maps
from bidsapp.core.space import Dense, Grayordinates, Parcels, Space, Voxels, resample_values
from bidsapp.errors import DataError, prefix_errors
from bidsapp.io import cifti, nifti
from bidsapp.io.entities import remove_hash_suffix
from bidsapp.io.tables import read_numbers, write_table
from bidsapp.io.template import load_template

MAX_VOLUMES = 8000
"""Over 90 minutes at HCP's repetition time, and 7 GB at 2 mm."""
MAX_PARCELS = 2000

_BRAIN_MM3 = 2e6  # An upper estimate of a brain mask's volume in MNI152 space.


class RunSize(NamedTuple):
    """The size of a run. For NIfTI, ``n_locations`` is an estimate of its mask's voxel count."""

    n_volumes: int
    n_locations: int


def get_space_type(path: Path) -> type[Space]:
    """Return the type of space that the file ``path`` holds, from its extension."""
    if path.suffix == ".tsv":
        return Parcels
    is_cifti = path.name.endswith((cifti.SERIES, cifti.SCALARS, cifti.LABELS))
    return Grayordinates if is_cifti else Voxels


def get_extension(space: Space, is_series: bool = False) -> str:
    """Return the file extension for maps in ``space``, or for a time series if ``is_series``."""
    if isinstance(space, Grayordinates):
        return cifti.SERIES if is_series else cifti.SCALARS
    return ".nii.gz" if isinstance(space, Voxels) else ".tsv"


def read_run_size(path: Path) -> RunSize:
    """Return the size of the run at ``path``, from its header. Raises above ``MAX_VOLUMES``."""
    if get_space_type(path) is Grayordinates:
        run_size = RunSize(*cifti.read_shape(path))
    else:
        volume_count, grid = nifti.read_grid(path)
        if not abs(voxel_mm3 := np.linalg.det(grid.affine)) > 0:
            raise DataError(f"{path} has no valid affine in its header. Restore the file.")
        run_size = RunSize(volume_count, int(min(grid.mask.size, _BRAIN_MM3 / abs(voxel_mm3))))
    if (count := run_size.n_volumes) > MAX_VOLUMES:
        raise DataError(
            f"{path} has {count} volumes, and the limit is {MAX_VOLUMES}. Split it into runs."
        )
    return run_size


def check_not_truncated(path: Path) -> None:
    """Raise if the image at ``path`` is missing or truncated. Intact data is not read."""
    check = cifti.read_shape if get_space_type(path) is Grayordinates else nifti.check_not_truncated
    check(path)


def read_space(path: Path, space_type: type[Space] | None = None) -> Dense:
    """Return the space of all locations of the image at ``path``, from its header.

    Raises ``DataError`` unless the image is of ``space_type``, by default that of its extension.
    """
    is_cifti = (space_type or get_space_type(path)) is Grayordinates
    return cifti.read_space(path) if is_cifti else nifti.read_space(path)


def read_values(path: Path, space: Dense) -> np.ndarray:
    """Return the image at ``path`` as float32 ``(rows, locations)`` values in ``space``.

    ``space`` is ``read_space(path)`` or a selection from it. Other voxels are not held in memory.
    """
    if isinstance(space, Voxels):
        return nifti.read_run(path, space)
    values = cifti.read_image(path)[0]
    return values if space.mask.all() else values[:, space.mask]


def read_run(path: Path, mask: Path | None) -> tuple[np.ndarray, Dense]:
    """Return the BOLD image at ``path`` as float32 ``(volumes, locations)``, and its space.

    NIfTI is restricted to the image ``mask``, or to the template's brain if that is None.
    """
    read_run_size(path)
    if get_space_type(path) is Grayordinates:
        return cifti.read_image(path)
    grid = nifti.read_grid(path)[1]
    is_brain = read_mask(mask, grid) if mask else load_template().brain.find_indices(grid) >= 0
    if not is_brain.any():
        raise DataError(f"{mask or path} has no voxel of brain. Check the preprocessing's report.")
    voxels = grid.select_locations(is_brain)
    return nifti.read_run(path, voxels), voxels


def read_mask(path: Path, target: Voxels) -> np.ndarray:
    """Return which voxels of ``target`` lie in the mask image at ``path``, which has any grid."""
    maps = read_map(path)
    with prefix_errors(path):
        return resample_values(maps.values[0], maps.space, target, fill=0) > 0


def read_map(path: Path) -> Maps:
    """Read the single map at ``path``: a one-row table, or an image without its 0s and NaNs."""
    space: Space
    if get_space_type(path) is Parcels:
        values, space = read_parcels(path)
    elif get_space_type(path) is Voxels:
        _check_single_map(nifti.count_volumes(path), path)
        values = nifti.read_run(path, space := nifti.read_space(path))
    else:
        values, space = cifti.read_image(path)
    _check_single_map(len(values), path)
    if isinstance(space, Parcels):
        return Maps(values, space)
    is_covered = np.isfinite(values[0]) & (values[0] != 0)
    return Maps(values[:, is_covered], space.select_locations(is_covered))


def write_maps(
    path: Path, maps: Maps, repetition_time: float | None = None, labels: Sequence[str] = ()
) -> None:
    """Write ``maps`` to ``path`` in the format of their space. In images, NaN becomes 0.

    A series takes ``repetition_time``, in seconds, and an atlas takes the names of its ``labels``.
    """
    if isinstance(maps.space, Parcels):
        write_table(path, pd.DataFrame(maps.values, columns=list(maps.space.names), dtype=float))
    elif isinstance(maps.space, Voxels):
        nifti.write_image(path, maps, repetition_time)
    else:
        cifti.write_image(path, maps, repetition_time, labels)


def read_parcels(path: Path) -> tuple[np.ndarray, Parcels]:
    """Return the ``(rows, parcels)`` values in the table at ``path``, and its parcels.

    Infinite values become NaN.
    """
    table = read_numbers(path, limits=(MAX_VOLUMES, MAX_PARCELS))
    table = table.rename(columns=remove_hash_suffix)
    header = pd.to_numeric(table.columns, errors="coerce")
    if np.isfinite(header).all() and (header % 1).any():
        raise DataError(f"{path} starts with data. Add a first line that names the parcels.")
    values = table.to_numpy(copy=True)
    values[np.isinf(values)] = np.nan
    return values, Parcels(tuple(table.columns))


def _check_single_map(map_count: int, path: Path) -> None:
    if map_count != 1:
        raise DataError(f"{path} holds {map_count} maps. Give a file with exactly one.")
