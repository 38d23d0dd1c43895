"""Whole-file checksums, for files of which ``files.compute_partial_hash`` reads only the ends."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from isal import isal_zlib

from bidsapp.io import files

type Checksums = Mapping[str, list[int]]
"""By file name and partial hash: the change and modification times in ns, and its CRC-32."""


def compute_checksums(paths: Iterable[Path]) -> dict[str, list[int]]:
    """Return the ``Checksums`` of those ``paths`` that the partial hash does not cover."""
    return {
        _get_key(path): [*_get_timestamps(path), _compute_crc(path)]
        for path in paths
        if _needs_checksum(path)
    }


def matches_checksum(path: Path, checksums: Checksums) -> bool:
    """Return whether ``path`` matches its entry in ``checksums``, or has none.

    The file is read only if its timestamps have changed.
    """
    if not (checksums and _needs_checksum(path) and (stored := checksums.get(_get_key(path)))):
        return True
    return stored[:2] == _get_timestamps(path) or stored[2] == _compute_crc(path)


def _needs_checksum(path: Path) -> bool:
    """gzip and zip files already end in a checksum."""
    with files.translate_read_errors(path):
        return (
            path.suffix not in (".gz", ".npz")
            and path.stat().st_size > 2 * files.PARTIAL_HASH_BYTES
        )


def _get_key(path: Path) -> str:
    return f"{path.name} {files.compute_partial_hash(path)}"


def _get_timestamps(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_ctime_ns, status.st_mtime_ns]


def _compute_crc(path: Path) -> int:
    crc = 0
    with files.translate_read_errors(path), path.open("rb") as stream:
        for chunk in iter(partial(stream.read, 2**22), b""):
            crc = isal_zlib.crc32(chunk, crc)
    return crc
