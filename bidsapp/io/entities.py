"""The ``key-value`` entities of BIDS file names."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from bidsapp.errors import DataError
from bidsapp.io.pybids import Entity, parse_file_entities

type Entities = Mapping[str, str]

_DERIVATIVE_KEYS = ("space", "cohort", "res", "den", "atlas", "seg", "stat", "desc", "hash")
_ENTITY_KEY = re.compile(r"(?:^|_)([^_-]*)-[^_]")
_MINUS_SIGN = re.compile(r"(?<![^\s_(])-(?=\w)|(?<=\w)-(?![^\s_)])|^-$|\N{MINUS SIGN}")
"""A hyphen at the start or end of a word, or U+2212. A hyphen between words does not match."""


def parse_entities(path: Path) -> dict[str, str]:
    """Return the entities in the file name of ``path``, in their order and spelling.

    Entities that pybids's configs lack, such as ``contrast`` and ``stat``, are included.
    """
    # Parsed separately, since a subject's files share the first part, and subjects share the rest.
    first_part, _, other_parts = path.name.split(".")[0].partition("_")
    return _parse_stem(first_part) | _parse_stem(other_parts)


@cache
def _parse_stem(stem: str) -> dict[str, str]:
    entities = [_define_entity(key) for key in _ENTITY_KEY.findall(stem)]
    return parse_file_entities(f"/_{stem}", entities) if entities else {}


@cache
def _define_entity(key: str) -> Entity:
    """Define a pybids entity that captures the whole label.

    The patterns in pybids's configs truncate or drop labels such as ``task-go-nogo`` and ``run-a``,
    which would give distinct runs the same output name.
    """
    return Entity(key, rf".*_{re.escape(key)}-([^_]+)")


def get_space(entities: Entities) -> str | None:
    """Return the space in ``entities`` with its cohort, since each cohort is a separate space."""
    space, cohort = entities.get("space"), entities.get("cohort")
    return f"{space}_cohort-{cohort}" if space and cohort else space


def get_acquisition(entities: Entities) -> dict[str, str]:
    """Return the ``entities`` that identify the scan, without those of its processing."""
    return {key: value for key, value in entities.items() if key not in _DERIVATIVE_KEYS}


def remove_hash_suffix(column: str) -> str:
    """Return ``column`` without the ``_hash-X`` that XCP-D's multiverse layout appends."""
    return column.partition("_hash-")[0]


def normalise_entities(entities: Entities) -> frozenset[tuple[str, str]]:
    """Return ``entities`` as a set of pairs in which ``run-01`` equals ``run-1``."""
    return frozenset(
        (key, value.lstrip("0") if key == "run" else value) for key, value in entities.items()
    )


def format_entities(entities: Mapping[str, str | None]) -> str:
    """Join ``entities`` as in ``sub-01_task-rest``, omitting those without a value."""
    return "_".join(f"{key}-{value}" for key, value in entities.items() if value)


def get_func_directory(entities: Mapping[str, str | None]) -> Path:
    """Return the relative path ``sub-X/[ses-Y/]func`` for ``entities``."""
    return Path(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if entities.get(key)), "func")


def get_pooled_entities(runs: Sequence[Entities]) -> dict[str, str]:
    """Return the entities of a map that pools ``runs``: the subject, and the session if shared."""
    sessions = {entities.get("ses") for entities in runs}
    session = sessions.pop() if len(sessions) == 1 else None
    return {"sub": runs[0]["sub"], **({"ses": session} if session else {})}


def to_label(text: str) -> str:
    """Convert ``text`` to a BIDS label: ``0bk_body`` to ``0bkBody``, and ``CS-`` to ``CSMinus``."""
    unaccented = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    unaccented = _MINUS_SIGN.sub(" minus ", unaccented)
    first, *rest = re.findall(r"[A-Za-z0-9+]+", unaccented) or [""]
    label = first + "".join(word[0].upper() + word[1:] for word in rest)
    if label and unaccented.isascii() and len(label) <= 60:
        return label
    return f"{label[:50]}x{zlib.crc32(text.encode()):08x}"


def to_distinct_labels(names: Iterable[str]) -> dict[str, str]:
    """Return the BIDS label of each of ``names``.

    Raises ``DataError`` if two labels would collide on a case-insensitive file system.
    """
    labels, names_by_label = {name: to_label(name) for name in names}, dict[str, str]()
    for name, label in labels.items():
        if (first_name := names_by_label.setdefault(label.lower(), name)) != name:
            raise DataError(
                f"'{first_name}' and '{name}' would both be called '{label}' in file names. Rename "
                "one."
            )
    return labels
