"""Dense CIFTI-2 files: time series, scalar maps and labels on grayordinates.

The XML of a 91k layout takes a third of a second to parse and longer to generate, and a study
repeats it in thousands of files. So it is handled separately from the data and row names, and
cached.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np
from nibabel import Nifti2Header, cifti2
from nibabel.arrayproxy import ArrayProxy
from nibabel.nifti1 import Nifti1Extension

from bidsapp.core.arrays import iterate_column_blocks
from bidsapp.core.data import Maps
from bidsapp.core.space import Grayordinates, is_same_layout
from bidsapp.errors import DataError
from bidsapp.io.files import translate_read_errors, write_atomically
from bidsapp.io.nifti import CORRUPT_FILE_ERRORS

SERIES, SCALARS, LABELS = ".dtseries.nii", ".dscalar.nii", ".dlabel.nii"

_EXTENSION_CODE = 32
_DOCUMENT = b'<CIFTI Version="2.0"><Matrix>%b</Matrix></CIFTI>'
_PROVENANCE = re.compile(rb"<MetaData>.*?</MetaData>", re.DOTALL)
_LAYOUT = re.compile(
    rb"<MatrixIndicesMap(?=[^>]*BRAIN_MODELS)(?=[^>]*Dimension=.(0,)?1).*?</MatrixIndicesMap>",
    re.DOTALL,
)


@dataclass(frozen=True)
class _HashableLayout:
    axis: cifti2.BrainModelAxis

    def __hash__(self) -> int:
        return len(self.axis)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _HashableLayout) and is_same_layout(self.axis, other.axis)


def read_shape(path: Path) -> tuple[int, ...]:
    """Return the row count and the grayordinate count of the file at ``path``."""
    with _open_image(path) as (stored, _):
        return stored.shape


def read_space(path: Path) -> Grayordinates:
    """Return the grayordinates of the file at ``path``. Raises ``DataError`` if it is not dense."""
    with _open_image(path) as (proxy, xml):
        match = _LAYOUT.search(xml)
        layout = _parse_axis(_DOCUMENT % match[0], 1) if match else None
    if layout is None or len(layout) != proxy.shape[1]:
        raise _build_not_dense_error(path)
    return Grayordinates.from_layout(layout)


def read_image(path: Path) -> tuple[np.ndarray, Grayordinates]:
    """Return the float32 ``(rows, grayordinates)`` values at ``path``, and their space.

    Reads blocks of columns, since each grayordinate's values are contiguous in the file.
    """
    space = read_space(path)
    with _open_image(path) as (proxy, _):
        values = np.empty(proxy.shape, np.float32)
        for block in iterate_column_blocks(space.size):
            values[:, block] = proxy[:, block]
    return values, space


def read_label_names(path: Path) -> dict[int, str]:
    """Return the name of each label value in ``path``. Empty if it has no label table."""
    with _open_image(path) as (_, xml):
        rows = _parse_axis(_PROVENANCE.sub(b"", _LAYOUT.sub(b"", xml)), 0)
    table = rows.label[0] if isinstance(rows, cifti2.LabelAxis) else {}
    return {value: name for value, (name, _) in table.items()}


def write_image(
    path: Path, maps: Maps, repetition_time: float | None, label_names: Sequence[str]
) -> None:
    """Write ``maps`` to ``path`` as a series, scalars or labels, according to its extension.

    A series stores ``repetition_time``, in seconds. ``label_names`` name the label values from 1.
    """
    assert isinstance(maps.space, Grayordinates)
    rows: Any = cifti2.ScalarAxis([str(n + 1) for n in range(len(maps.values))])
    intent = "ConnDenseScalar"
    if path.name.endswith(SERIES):
        rows, intent = cifti2.SeriesAxis(0, repetition_time or 1, len(rows)), "ConnDenseSeries"
    elif path.name.endswith(LABELS):
        rows, intent = (
            cifti2.LabelAxis(["atlas"], [_build_label_table(label_names)]),
            "ConnDenseLabel",
        )
    header, values = Nifti2Header(), maps.space.unmask(maps.values)
    header.set_data_shape((1, 1, 1, 1, *values.shape))
    header.set_intent(intent, name=intent)
    xml = _DOCUMENT % (
        rows.to_mapping(0).to_xml() + _serialise_layout(_HashableLayout(maps.space.layout))
    )
    header.extensions.append(Nifti1Extension(_EXTENSION_CODE, xml))
    with write_atomically(path) as stream:
        header.write_to(stream)
        for block in iterate_column_blocks(values.shape[1]):
            stream.write(
                np.nan_to_num(values[:, block]).astype(header.get_data_dtype()).tobytes("F")
            )


@contextmanager
def _open_image(path: Path) -> Iterator[tuple[ArrayProxy, bytes]]:
    """Yield a proxy of the unread data, and the XML."""
    error_types = (*CORRUPT_FILE_ERRORS, ExpatError, cifti2.Cifti2HeaderError)
    with translate_read_errors(path, *error_types), path.open("rb") as stream:
        header = Nifti2Header.from_fileobj(stream, check=False)
        if header["sizeof_hdr"] != Nifti2Header.sizeof_hdr:
            raise ValueError("it has no CIFTI header")
        xml = b"".join(item.content for item in header.extensions if item.code == _EXTENSION_CODE)
        if b'<CIFTI Version="1' in xml[:200]:
            raise DataError(
                f"{path} is a CIFTI-1 file. Convert it to CIFTI-2: "
                f"wb_command -file-convert -cifti-version-convert {path.name} 2 OUTPUT"
            )
        if len(header.get_data_shape()) != 6:
            raise _build_not_dense_error(path)
        proxy = ArrayProxy(stream, header, mmap=False).reshape(header.get_data_shape()[4:])
        if path.stat().st_size < proxy.offset + proxy.dtype.itemsize * np.prod(proxy.shape):
            raise EOFError("it is shorter than its header says")
        yield proxy, xml


def _build_not_dense_error(path: Path) -> DataError:
    return DataError(f"{path} does not hold a value per grayordinate. Give a dense CIFTI file.")


@lru_cache(maxsize=4)
def _parse_axis(xml: bytes, dimension: int) -> Any:
    return cifti2.Cifti2Extension(_EXTENSION_CODE, xml).get_object().get_axis(dimension)


@lru_cache(maxsize=4)
def _serialise_layout(layout: _HashableLayout) -> bytes:
    return layout.axis.to_mapping(1).to_xml()


def _build_label_table(names: Sequence[str]) -> dict[int, tuple[str, tuple[float, ...]]]:
    colours = np.random.default_rng(0).random((len(names), 3)).round(2).tolist()
    table = {n + 1: (name, (*colours[n], 1.0)) for n, name in enumerate(names)}
    return {0: ("???", (0.0, 0.0, 0.0, 0.0)), **table}
