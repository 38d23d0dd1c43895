"""Detection and backup of files in the output directory that the user wrote or edited."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bidsapp.io import files

logger = logging.getLogger(__name__)

_SIGNATURES = {".bib": "% statecast {}\n"}
_HTML_SIGNATURE = "<!-- statecast {} -->\n"
_SIGNATURE = re.compile(rb"^(?:%|<!--) statecast ([0-9a-f]{16})(?: -->)?\n", re.MULTILINE)
_UNSIGNED = re.compile(rb"<footer>statecast |analysed with statecast |^@article\{abraham2014,")
"""Matches the unsigned files of earlier releases, in which edits cannot be detected."""


def write_backup(path: Path, content: bytes, directory: Path) -> None:
    """Save ``content``, the previous bytes of ``path``, in ``directory`` under a unique name."""
    target = directory / f"{path.name}.replaced-{_compute_hash(content)[:8]}"
    with files.write_atomically(target) as stream:
        stream.write(content)
    logger.warning(
        "%s is replaced, and may have held your changes. It is kept as %s.", path, target
    )


@contextmanager
def back_up_on_change(path: Path, directory: Path) -> Iterator[None]:
    """Back up ``path`` into ``directory`` if the ``with`` block changes it."""
    previous_content = _read_if_present(path)
    try:
        yield
    finally:
        if previous_content is not None and _read_if_present(path) != previous_content:
            write_backup(path, previous_content, directory)


def is_user_modified(path: Path) -> bool:
    """Return whether ``path`` exists and differs from what any statecast release wrote there."""
    if (content := _read_if_present(path)) is None:
        return False
    if match := _SIGNATURE.search(content):
        return match.end() < len(content) or match[1].decode() != _compute_hash(
            content[: match.start()]
        )
    return not _UNSIGNED.search(content)


def find_unmodified_path(path: Path) -> Path:
    """Return ``path``, with ``_statecast`` appended to its stem while it names a user's file."""
    while is_user_modified(path):
        user_path, path = path, path.with_stem(f"{path.stem}_statecast")
        logger.warning(
            "%s is yours, and stays as it is. The current one is %s.", user_path, path.name
        )
    return path


def write_signed(path: Path, text: str, backup_directory: Path) -> None:
    """Write ``text`` to ``path`` with its hash in a final comment, so that edits are detectable.

    An existing file without such a comment is first backed up into ``backup_directory``.
    """
    if (previous_content := _read_if_present(path)) is not None and not _SIGNATURE.search(
        previous_content
    ):
        write_backup(path, previous_content, backup_directory)
    text = text.removesuffix("\n") + "\n"
    signature = _SIGNATURES.get(path.suffix, _HTML_SIGNATURE).format(_compute_hash(text.encode()))
    files.write_text(path, text + signature)


def _read_if_present(path: Path) -> bytes | None:
    with files.translate_write_errors(path):
        try:
            return path.read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None


def _compute_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
