"""File access with actionable error messages and atomic writes."""

import errno
import filecmp
import hashlib
import json
import os
import re
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import DataError, MissingInputError, OutputError, StatecastError

MAX_TEXT_BYTES = 2**25
MAX_JSON_DEPTH = 100

PARTIAL_HASH_BYTES = 2**20


@contextmanager
def translate_read_errors(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    """Convert I/O errors, ``ValueError`` and ``error_types`` to errors that name ``path``."""
    caught_types: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, *error_types)
    try:
        yield
    except StatecastError:
        raise
    except caught_types as error:
        raise _build_read_error(path, error) from None


def _build_read_error(path: Path, error: Exception) -> StatecastError:
    if isinstance(error, PermissionError | IsADirectoryError):
        return MissingInputError(f"{path} cannot be opened: {error.strerror}.")
    if path.is_symlink() and not path.exists():
        return MissingInputError(f"{path} is a link whose content is missing. Run `datalad get`.")
    if not path.exists():
        return MissingInputError(f"{path} does not exist. Check the path, or restore the file.")
    if isinstance(error, UnicodeError):
        return DataError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return DataError(f"{path} is damaged or incomplete ({error}). Restore the file.")


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary stream to a hidden file, and rename that file to ``path`` on success.

    Readers never see a partial file. A file that already has the same content is left untouched.
    """
    partial_path = path.with_name(f"{_get_partial_prefix(path)}-{uuid.uuid4().hex}.partial")
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        stream = partial_path.open("wb")
        try:
            with stream:
                yield stream
            if not (path.is_file() and filecmp.cmp(partial_path, path, shallow=False)):
                partial_path.replace(path)
        except OSError as error:
            # Another job that finished the same file first has removed this copy.
            was_removed = error.errno in (errno.ENOENT, errno.ESTALE) and not partial_path.exists()
            if not (was_removed and path.is_file()):
                raise
        finally:
            with suppress(OSError):
                partial_path.unlink()


def remove_partial_files(output_paths: Iterable[Path]) -> None:
    """Remove the temporary files that killed jobs left while writing ``output_paths``."""
    for directory, paths in group_by_key(output_paths, lambda path: path.parent).items():
        prefixes = tuple(map(_get_partial_prefix, paths))
        with suppress(OSError):
            for partial_path in directory.glob(".*.partial"):
                if partial_path.name.startswith(prefixes):
                    partial_path.unlink(missing_ok=True)


def _get_partial_prefix(path: Path) -> str:
    return "." + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an ``OSError`` to an ``OutputError`` that names ``path``."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"{path} cannot be written: {error.strerror or error}. "
            "Free some space, or choose a writable directory."
        ) from None


def check_writable(directory: Path) -> None:
    """Raise ``OutputError`` unless ``directory`` is writable or can be created. Writes nothing."""
    with translate_write_errors(directory):
        ancestor = next(path for path in (directory, *directory.parents) if path.exists())
        if not ancestor.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, f"{ancestor} is a file")
        if not os.access(ancestor, os.W_OK):
            raise PermissionError(errno.EACCES, f"{ancestor} is read-only")


def remove_file(path: Path) -> None:
    """Delete ``path`` if it exists."""
    with translate_write_errors(path):
        path.unlink(missing_ok=True)


def rename_if_present(path: Path, target: Path) -> None:
    """Move ``path`` to ``target`` if it exists."""
    with translate_write_errors(target.parent), suppress(FileNotFoundError):
        path.replace(target)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the UTF-8 text of ``path``, without a BOM. Raises if it exceeds ``max_bytes``."""
    with translate_read_errors(path):
        if (size := path.stat().st_size) > max_bytes:
            raise DataError(
                f"{path} has {size >> 20} MiB, and the limit for such a file is "
                f"{max_bytes >> 20} MiB. Check that it is the right file."
            )
        return path.read_text(encoding="utf-8-sig")


def write_text(path: Path, text: str) -> None:
    """Write ``text`` to ``path`` atomically, as UTF-8."""
    with write_atomically(path) as stream:
        stream.write(text.encode())


def copy_file(source: Path, target: Path) -> None:
    """Copy the content of ``source`` to ``target`` atomically."""
    with translate_read_errors(source):
        content = source.read_bytes()
    with write_atomically(target) as stream:
        stream.write(content)


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in ``path``. Raises ``DataError`` for any other content."""
    text = read_text(path)
    if _measure_json_depth(text) > MAX_JSON_DEPTH:
        raise DataError(f"{path} is nested deeper than the limit of {MAX_JSON_DEPTH}. Restore it.")
    try:
        content = json.loads(text)
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}). Fix or restore it.") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold a JSON object, in braces.")
    return content


def _measure_json_depth(text: str) -> int:
    """Return the nesting depth, or an upper bound if that is within ``MAX_JSON_DEPTH``."""
    if (bracket_count := text.count("[") + text.count("{")) <= MAX_JSON_DEPTH:
        return bracket_count
    codes = np.frombuffer(re.sub(r'"(?:[^"\\]++|\\.)*+"', "", text).encode(), np.uint8)
    depth_changes = np.isin(codes, list(b"[{")).view(np.int8) - np.isin(codes, list(b"]}")).view(
        np.int8
    )
    return int(depth_changes.cumsum(dtype=np.int32).max(initial=0))


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write ``content`` to ``path`` atomically, as indented JSON with paths as strings."""
    write_text(path, json.dumps(content, indent=2, default=os.fspath) + "\n")


def to_json_value(value: Any) -> Any:
    """Return ``value`` after a JSON round trip: tuples become lists, and paths become strings."""
    return json.loads(json.dumps(value, default=os.fspath))


def read_arrays(path: Path, key_filter: Callable[[str], bool] = bool) -> dict[str, np.ndarray]:
    """Return the arrays in the ``.npz`` file ``path`` whose keys satisfy ``key_filter``."""
    with translate_read_errors(path, zipfile.BadZipFile), path.open("rb") as stream:
        archive = np.load(stream, allow_pickle=False)
        return {name: archive[name] for name in archive if key_filter(name)}


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write ``arrays`` to the ``.npz`` file ``path`` atomically, without pickling."""
    with write_atomically(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def compute_digest(content: bytes) -> str:
    """Return 32 hex digits of the SHA-256 of ``content``. Job records and models store these."""
    return hashlib.sha256(content).hexdigest()[:32]


def compute_partial_hash(path: Path) -> str:
    """Hash the size of ``path`` and its first and last MiB, where gzip and zip store checksums.

    The hash of a directory, such as HCP's ``EVs``, covers the files in it.
    """
    with translate_read_errors(path):
        try:
            stream = path.open("rb", buffering=0)
        except IsADirectoryError:
            members = [
                (member.name, compute_partial_hash(member))
                for member in sorted(path.glob("[!.]*.*"))
            ]
            return compute_digest(repr(members).encode())
        with stream:
            size = os.fstat(stream.fileno()).st_size
            content = stream.read(min(size, PARTIAL_HASH_BYTES))
            if size > len(content):
                stream.seek(max(len(content), size - PARTIAL_HASH_BYTES))
                content += stream.readall()
        return compute_digest(b"%d:%b" % (size, content))
