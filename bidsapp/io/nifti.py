"""NIfTI volumes, streamed so that only the masked voxels are held in memory."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from bidsapp.core.data import Maps
from bidsapp.core.space import Voxels
from bidsapp.errors import DataError
from bidsapp.io.files import translate_read_errors, write_atomically

MAX_GRID_VOXELS = 2**27
"""512 voxels along each axis."""
COMPRESSION_LEVEL = 0
"""isal's levels 1 and 2 are nondeterministic, in about one file in 2000."""

_MAX_HEADER_BYTES = _MAX_TAIL_BYTES = 2**26
_MAX_GZIP_RATIO = 1032  # Deflate's own limit.

CORRUPT_FILE_ERRORS: tuple[Any, ...] = (
    ImageFileError,
    HeaderDataError,
    WrapStructError,
    isal_zlib.error,
    zlib.error,
)


def read_grid(path: Path) -> tuple[int, Voxels]:
    """Return the volume count and the grid of the 4D image at ``path``, from its header."""
    with _open_image(path) as image:
        if len(image.shape) != 4:
            raise DataError(f"{path} has shape {image.shape}, but a BOLD run has four dimensions.")
        return image.shape[3], Voxels(np.broadcast_to(True, image.shape[:3]), image.affine)


def count_volumes(path: Path) -> int:
    """Return the volume count in the header of ``path``, which need not have an orientation."""
    with _open_image(path, needs_orientation=False) as image:
        return math.prod(image.shape[3:])


def read_run(path: Path, voxels: Voxels) -> np.ndarray:
    """Read ``voxels``, which must be on the grid of ``path``, as float32 ``(volumes, voxels)``."""
    with _open_volumes(path) as (proxy, volumes):
        offsets = _compute_voxel_offsets(voxels)
        values = np.empty((math.prod(proxy.shape[3:]), voxels.size), np.float32)
        for row, volume in zip(values, volumes, strict=True):
            row[:] = volume.take(offsets)
    return _scale_in_place(values, proxy)


def iterate_volumes(path: Path) -> Iterator[np.ndarray]:
    """Yield each volume of the image at ``path`` as a 3D float32 array."""
    with _open_volumes(path) as (proxy, volumes):
        if proxy.dtype.kind not in "iuf":
            raise DataError(f"{path} has the data type {proxy.dtype}. Give a magnitude image.")
        for volume in volumes:
            yield _scale_in_place(volume.astype(np.float32), proxy).reshape(proxy.shape[2::-1]).T


def read_slice_axis(path: Path) -> int:
    """Return the index of the slice axis in the header of ``path``, which is 2 by default."""
    with _open_image(path) as image:
        axis = image.header.get_dim_info()[2]
    return 2 if axis is None else int(axis)


def check_not_truncated(path: Path) -> None:
    """Raise ``DataError`` if the image at ``path`` is truncated.

    A gzip file ends with its uncompressed length, so an intact one is not decompressed.
    """
    with _open_image(path) as image, path.open("rb") as raw, _open_stream(path) as stream:
        proxy = cast(ArrayProxy, image.dataobj)
        expected_bytes = proxy.offset + proxy.dtype.itemsize * int(
            np.prod(image.shape, dtype=np.int64)
        )
        raw.seek(-4, 2)
        if path.suffix == ".gz" and int.from_bytes(raw.read(), "little") == expected_bytes % 2**32:
            return
        stream.seek(expected_bytes - 1)
        if not stream.read(1):
            raise EOFError("it is shorter than its header says")


def read_space(path: Path) -> Voxels:
    """Return all voxels of the grid of the image at ``path``."""
    with _open_image(path) as image:
        return Voxels(np.ones(image.shape[:3], bool), image.affine)


def write_image(path: Path, maps: Maps, repetition_time: float | None) -> None:
    """Write ``maps`` to ``path`` with gzip. The header stores ``repetition_time``, in seconds."""
    assert isinstance(maps.space, Voxels)
    header = _build_header(maps.space, len(maps.values), maps.values.dtype, repetition_time)
    offsets = _compute_voxel_offsets(maps.space)
    volume = np.zeros(maps.space.mask.size, header.get_data_dtype())
    with (
        write_atomically(path) as file,
        igzip.IGzipFile("", "wb", COMPRESSION_LEVEL, file, mtime=0) as stream,
    ):
        header.write_to(stream)
        for values in maps.values:
            volume[offsets] = np.nan_to_num(values)
            stream.write(volume.data.cast("B"))


@contextmanager
def _open_volumes(path: Path) -> Iterator[tuple[ArrayProxy, Iterator[np.ndarray]]]:
    """Yield the image's proxy, and an iterator over its flat and unscaled volumes."""
    with _open_image(path) as image, _open_stream(path) as stream:
        proxy = cast(ArrayProxy, image.dataobj)
        max_bytes = path.stat().st_size * (_MAX_GZIP_RATIO if path.suffix == ".gz" else 1)
        if math.prod(proxy.shape) * proxy.dtype.itemsize > max_bytes:
            raise EOFError("it is shorter than its header says")
        yield proxy, _read_volumes(stream, proxy)


def _read_volumes(stream: IO[bytes], proxy: ArrayProxy) -> Iterator[np.ndarray]:
    voxel_count = math.prod(proxy.shape[:3])
    stream.read(proxy.offset)
    for _ in range(math.prod(proxy.shape[3:])):
        yield np.frombuffer(
            stream.read(voxel_count * proxy.dtype.itemsize), proxy.dtype, voxel_count
        )
    if len(stream.read(_MAX_TAIL_BYTES)) == _MAX_TAIL_BYTES:  # The end has gzip's checksum.
        raise ValueError(f"over {_MAX_TAIL_BYTES >> 20} MiB follow the image")


def _scale_in_place(values: np.ndarray, proxy: ArrayProxy) -> np.ndarray:
    if (proxy.slope, proxy.inter) != (1, 0):
        values *= proxy.slope
        values += proxy.inter
    return values


@contextmanager
def _open_image(path: Path, needs_orientation: bool = True) -> Iterator[nibabel.Nifti1Image]:
    with translate_read_errors(path, *CORRUPT_FILE_ERRORS):
        _check_header_size(path)
        image = nibabel.load(path)
        if not isinstance(image, nibabel.Nifti1Image) or len(image.shape) < 3:
            raise DataError(f"{path} is not a NIfTI volume. Give a .nii or .nii.gz file.")
        _check_grid_size(image, path)
        if needs_orientation:
            _check_orientation(image, path)
        yield image


def _check_header_size(path: Path) -> None:
    """nibabel reads a header's extensions into memory, regardless of their declared size."""
    with _open_stream(path) as stream:
        header_bytes = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for header_class in nibabel.Nifti1Header, nibabel.Nifti2Header:
        if header_class.may_contain_header(header_bytes):
            offset = header_class(header_bytes[: header_class.sizeof_hdr], check=False)[
                "vox_offset"
            ]
            if offset > _MAX_HEADER_BYTES:
                raise ValueError(f"its header claims over {_MAX_HEADER_BYTES >> 20} MiB")


def _check_grid_size(image: nibabel.Nifti1Image, path: Path) -> None:
    if math.prod(image.shape[:3]) > MAX_GRID_VOXELS:
        raise DataError(
            f"{path} has the grid {image.shape[:3]}, and the limit is {MAX_GRID_VOXELS} voxels. "
            "Restore the file, or resample it."
        )


def _check_orientation(image: nibabel.Nifti1Image, path: Path) -> None:
    affines = [a for a, code in (image.get_sform(True), image.get_qform(True)) if code]
    if not affines or len({np.linalg.det(affine) > 0 for affine in affines}) > 1:
        cause = "its sform and qform disagree" if affines else "its sform_code and qform_code are 0"
        raise DataError(
            f"{path} has no orientation, as {cause}, so left cannot be told from right. Restore "
            "the header from the image that it was made from."
        )


def _open_stream(path: Path) -> IO[bytes]:
    return cast(IO[bytes], igzip.open(path)) if path.suffix == ".gz" else path.open("rb")


def _compute_voxel_offsets(voxels: Voxels) -> np.ndarray:
    """Return the index of each voxel within a stored volume, in which x varies fastest."""
    return np.asarray(np.ravel_multi_index(np.nonzero(voxels.mask), voxels.mask.shape, order="F"))


def _build_header(
    voxels: Voxels, volume_count: int, dtype: np.dtype, repetition_time: float | None
) -> nibabel.Nifti1Header:
    header = nibabel.Nifti1Header()
    header.set_data_shape(voxels.mask.shape + ((volume_count,) if volume_count > 1 else ()))
    header.set_data_dtype(np.float32 if dtype.kind == "f" else dtype)
    header.set_qform(voxels.affine, "aligned")
    header.set_sform(voxels.affine, "aligned")
    header.set_xyzt_units("mm", "sec")
    header["pixdim"][4] = repetition_time or 1
    return header
