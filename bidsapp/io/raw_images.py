"""Raw images and their acquisition metadata. Arrays are returned with their axes in RAS order."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import affines, orientations

from bidsapp.denoise.temporal import MIN_VOLUMES
from bidsapp.errors import DataError, format_list
from bidsapp.io import images, nifti
from bidsapp.io.datasets.records import Echo, Run
from bidsapp.io.datasets.timing import (
    compute_acquisition_midpoint,
    is_number,
    needs_slice_timing,
    read_metadata,
    read_timing,
)
from bidsapp.io.files import read_json
from bidsapp.preprocess.slice_timing import shift_slices
from bidsapp.preprocess.volume import Volume

_VOXEL_SIZE_RANGE = 0.1, 12.0
_MIN_EXTENT_MM, _MAX_EXTENT_MM = 20, 600
_MAX_ECHO_SECONDS = 0.5
_SLICE_DIRECTIONS = ("i", "j", "k", "i-", "j-", "k-")
_LEGACY_AXES = str.maketrans("xyz", "ijk")
"""Drafts of BIDS named the array's axes x, y and z."""


@dataclass(frozen=True, eq=False)
class Acquisition:
    """The validated headers and sidecars of a raw run, which has one of ``paths`` for each echo."""

    paths: tuple[Path, ...]
    volume_count: int
    voxel_sizes: np.ndarray
    """``(3,)`` in mm, in RAS order."""
    echo_times: tuple[float, ...]
    """In seconds. Empty for a single echo."""
    slice_shifts: np.ndarray | None
    """From each slice's time to the middle of the acquisition, in repetition times."""

    def iterate_volumes(self, path: Path, dummy_count: int) -> Iterator[Volume]:
        """Yield the volumes at ``path``, slice-timing corrected after ``dummy_count``."""
        if self.slice_shifts is None:
            return iterate_volumes(path)
        arrays, affine = (
            (volume.values for volume in iterate_volumes(path)),
            _read_geometry(path)[1],
        )
        return (Volume(v, affine) for v in shift_slices(arrays, self.slice_shifts, dummy_count))


def read_acquisition(run: Run) -> Acquisition:
    """Read the headers and sidecars of the raw ``run``. Raises ``DataError`` if any is invalid."""
    assert run.raw_files
    echoes, volume_count = run.raw_files.echoes, images.read_run_size(run.data).n_volumes
    if volume_count < MIN_VOLUMES:
        raise DataError(
            f"{run.data} has {volume_count} volumes, and {MIN_VOLUMES} are needed. Leave the run "
            "out with --exclude."
        )
    voxel_sizes = affines.voxel_sizes(_read_geometry(run.data)[1])
    paths, echo_times = tuple(echo.path for echo in echoes), _read_echo_times(echoes)
    return Acquisition(paths, volume_count, voxel_sizes, echo_times, _read_slice_shifts(run))


def check_t1w(path: Path) -> None:
    """Raise ``DataError`` unless the header at ``path`` is that of one valid volume."""
    _read_geometry(path)
    if (count := nifti.count_volumes(path)) != 1:
        raise DataError(f"{path} has {count} volumes, but a T1w has one. Combine or split them.")


def read_mean_volume(path: Path, needs_signal: bool = True) -> Volume:
    """Return the mean of the volumes at ``path``. ``needs_signal`` is as in ``iterate_volumes``."""
    volumes = iterate_volumes(path, needs_signal)
    mean = next(volumes)
    for count, volume in enumerate(volumes, 2):
        mean.values[:] += (volume.values - mean.values) / count
    return mean


def iterate_volumes(path: Path, needs_signal: bool = True) -> Iterator[Volume]:
    """Yield each volume at ``path`` as float32. With ``needs_signal``, an empty one is an error."""
    orientation, affine = _read_geometry(path)
    for index, values in enumerate(nifti.iterate_volumes(path)):
        if not np.isfinite(values.sum()):
            np.nan_to_num(values, copy=False, posinf=0, neginf=0)
        if needs_signal and not values.max() > max(0, values.min()):
            raise DataError(
                f"{path} has no signal in the volume at index {index}, as after an interrupted "
                "reconstruction. Restore the file, or cut that volume."
            )
        yield Volume(
            np.ascontiguousarray(orientations.apply_orientation(values, orientation)), affine
        )


def _read_geometry(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the orientation that puts the axes in RAS order, and the affine after that."""
    grid = nifti.read_space(path)
    sizes, shape = affines.voxel_sizes(grid.affine), np.array(grid.mask.shape)
    is_valid = (sizes >= _VOXEL_SIZE_RANGE[0]) & (sizes <= _VOXEL_SIZE_RANGE[1]) & (shape > 3)
    is_valid &= (sizes * shape >= _MIN_EXTENT_MM) & (sizes * shape <= _MAX_EXTENT_MM)
    is_finite = np.isfinite(grid.affine).all()
    if not (is_valid.all() and is_finite and abs(np.linalg.det(grid.affine)) > sizes.prod() / 2):
        raise DataError(
            f"{path} has {grid.mask.shape} voxels of {format_list(sizes.round(3))} mm. "
            f"Registration needs a valid affine, and at least 4 voxels and {_MIN_EXTENT_MM} to "
            f"{_MAX_EXTENT_MM} mm along each axis. Correct the header, or leave the scan out."
        )
    orientation = orientations.io_orientation(grid.affine)
    return orientation, grid.affine @ orientations.inv_ornt_aff(orientation, shape)


def _read_echo_times(echoes: tuple[Echo, ...]) -> tuple[float, ...]:
    if len(echoes) == 1:
        return ()
    times, (volume_count, grid) = [], nifti.read_grid(echoes[0].path)
    for echo in echoes:
        count, other = nifti.read_grid(echo.path)
        has_same_shape = (count, other.mask.shape) == (volume_count, grid.mask.shape)
        if not (has_same_shape and np.allclose(other.affine, grid.affine, atol=0.01)):
            raise DataError(
                f"{echo.path} differs from {echoes[0].path.name} in its grid or volume count. "
                "Restore both."
            )
        time = _find_value(echo.sidecars, "EchoTime")[0]
        if not (is_number(time) and 0 < time < _MAX_ECHO_SECONDS) or time in times:
            raise DataError(
                f"{echo.path} has the EchoTime {time!r}. Give each echo its own, in seconds, in "
                "its JSON sidecar."
            )
        times.append(time)
    return tuple(times)


def _read_slice_shifts(run: Run) -> np.ndarray | None:
    metadata, repetition_time = read_metadata(run), read_timing(run).repetition_time
    if not needs_slice_timing(run, metadata):
        return None
    default = _SLICE_DIRECTIONS[nifti.read_slice_axis(run.data)]
    direction = metadata.get("SliceEncodingDirection", default)
    if (direction := str(direction).translate(_LEGACY_AXES)) not in _SLICE_DIRECTIONS:
        raise DataError(
            f"{_find_value(run.sidecars, 'SliceEncodingDirection')[1]} has the "
            f"SliceEncodingDirection {direction!r}. Give one of {format_list(_SLICE_DIRECTIONS)}."
        )
    axis = "ijk".index(direction[0])
    times = _read_slice_times(run, nifti.read_space(run.data).mask.shape[axis], repetition_time)
    if not np.ptp(times):
        return None
    shifts = (compute_acquisition_midpoint(metadata, repetition_time) - times) / repetition_time
    shifts = np.moveaxis(shifts[:: -1 if direction.endswith("-") else 1, None, None], 0, axis)
    return orientations.apply_orientation(shifts, _read_geometry(run.data)[0])


def _read_slice_times(run: Run, slice_count: int, repetition_time: float) -> np.ndarray:
    times, sidecar = _find_value(run.sidecars, "SliceTiming")
    if not (isinstance(times, list) and all(map(is_number, times))):
        raise DataError(f"{sidecar} has a SliceTiming that is no list of numbers. Correct it.")
    if len(times) != slice_count:
        raise DataError(
            f"{sidecar} has {len(times)} values of SliceTiming, but {run.data} has {slice_count} "
            "slices. Give one for each slice, and check SliceEncodingDirection."
        )
    if min(times) < 0 or max(times) > repetition_time or 0 < max(times) < repetition_time / 100:
        raise DataError(
            f"{sidecar} has a SliceTiming from {min(times):g} to {max(times):g}, but {run.data} "
            f"has a RepetitionTime of {repetition_time:g} s. Give the slices' times in seconds, "
            "not in milliseconds or as an order."
        )
    return np.array(times, float)


def _find_value(sidecars: tuple[Path, ...], key: str) -> tuple[Any, Path | None]:
    """Return the value of ``key`` in the most specific sidecar that has it, and that sidecar."""
    for path in reversed(sidecars):
        if key in (content := read_json(path)):
            return content[key], path
    return None, None
