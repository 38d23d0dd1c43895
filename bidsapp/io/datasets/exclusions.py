"""``--exclude``: runs by their entities, such as ``sub-03_task-x_run-2``, or files of them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bidsapp.errors import UsageError, format_list
from bidsapp.io import files
from bidsapp.io.entities import (
    Entities,
    format_entities,
    get_acquisition,
    normalise_entities,
    parse_entities,
)
from bidsapp.settings import Selection

_PATTERN = re.compile(r"[a-z]+-[A-Za-z0-9+]+(_[a-z]+-[A-Za-z0-9+]+)*(_[a-z]+(\.[a-z.]+)?)?")
"""Entities, which may end like a file name."""


def is_pattern(text: str) -> bool:
    """Return whether ``text`` is a sequence of entities, optionally ending like a file name."""
    return _PATTERN.fullmatch(text) is not None


def find_excluded_scans(selection: Selection, scans: Sequence[Entities]) -> set[str]:
    """Return the names of the ``scans`` that ``selection.exclude`` matches.

    ``scans`` are all those of the selected subjects. Raises ``UsageError`` if a pattern for these
    subjects matches none.
    """
    if not selection.exclude:
        return set()
    by_name = {format_entities(scan): normalise_entities(scan) for scan in scans}
    excluded: set[str] = set()
    for text in _read_patterns(selection.exclude):
        entities = get_acquisition(parse_entities(Path(text)))
        pattern = normalise_entities(entities)
        matches = {name for name, scan in by_name.items() if pattern and pattern <= scan}
        labels = selection.participant_label
        if not matches and (not labels or entities.get("sub") in labels):
            similar = [name for name in by_name if name.startswith(text.partition("_")[0])]
            examples = format_list(sorted(similar or by_name), 6)
            raise UsageError(f"--exclude {text} matches no run. There are {examples}.")
        excluded |= matches
    return excluded


def _read_patterns(values: Sequence[str]) -> Iterator[str]:
    """A file has one pattern per line. Text after it, and lines that start with #, are comments."""
    for value in values:
        if is_pattern(value):
            yield value
            continue
        if not Path(value).is_absolute():
            raise UsageError(f"--exclude {value} is no file, and no run like sub-03_task-x_run-2.")
        for line, text in enumerate(files.read_text(Path(value)).splitlines(), 1):
            if not (words := text.split()) or words[0].startswith("#"):
                continue
            if not is_pattern(name := Path(words[0]).name):
                raise UsageError(
                    f"{value}, line {line}: '{words[0]}' names no run. Write its entities, as in "
                    "sub-03_task-x_run-2."
                )
            yield name
