"""Selection of files by entity filters, which use pybids's entity names."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from bidsapp.errors import EmptySelectionError, UsageError, format_list
from bidsapp.io.datasets.records import DataFile
from bidsapp.io.entities import Entities, format_entities
from bidsapp.io.files import read_json
from bidsapp.io.pybids import Config, Entity, parse_file_entities
from bidsapp.settings import Selection

type Filters = Mapping[str, Any]
"""A query by pybids entity name: a label, None for absent, "*" for any, or a list of these."""

_FLAG_ENTITY_KEYS = {"subject": "sub", "session": "ses", "task": "task"}
_WILDCARD = "*"


def get_flag_filters(selection: Selection) -> dict[str, Any]:
    """Return the filters that ``--session-id`` and ``--task-id`` set in ``selection``."""
    filters = {"session": selection.session_id, "task": selection.task_id}
    return {name: list(labels) for name, labels in filters.items() if labels}


def read_filters(selection: Selection, is_raw: bool = False) -> dict[str, Any]:
    """Return the flag filters of ``selection``, and the ``bold`` entry of its filter file.

    The file has fMRIPrep's format. Raises ``UsageError`` if it is invalid or repeats a flag. If
    the dataset ``is_raw``, a ``t1w`` entry suffices.
    """
    flag_filters = get_flag_filters(selection)
    if (path := selection.bids_filter_file) is None:
        return flag_filters
    entry = _read_entry(path, "bold", {} if is_raw and "t1w" in read_json(path) else None)
    if duplicates := sorted(set(entry) & set(flag_filters)):
        raise UsageError(f"Both {path} and a flag select the {format_list(duplicates)}. Keep one.")
    return flag_filters | entry


def read_t1w_filters(selection: Selection) -> dict[str, Any]:
    """Return the ``t1w`` entry of the filter file in ``selection``, which is empty by default."""
    path = selection.bids_filter_file
    return _read_entry(path, "t1w", {}) if path else {}


def _read_entry(path: Path, key: str, default: Filters | None) -> dict[str, Any]:
    if not isinstance(entry := read_json(path).get(key, default), dict):
        raise UsageError(f'{path} needs a "{key}" entry, such as {{"{key}": {{"run": 1}}}}.')
    if unknown_names := sorted(set(entry) - set(_load_pybids_entities())):
        raise UsageError(
            f"{path} filters on {format_list(unknown_names)}. Use pybids's names: "
            f"{format_list(_load_pybids_entities(), 60)}."
        )
    ignored_names = ("suffix", "extension", "datatype")
    return {name: entry[name] for name in entry if name not in ignored_names}


def matches_filters(entities: Entities, filters: Filters, exact: bool = True) -> bool:
    """Return whether a file's ``entities`` satisfy all ``filters``.

    As in pybids, labels match exactly and runs match as numbers. If ``exact`` is false, all labels
    match regardless of letter case and leading zeros.
    """
    return all(
        _matches_query(_get_label(entities, name), query, exact and name != "run")
        for name, query in filters.items()
    )


def select_files(
    files: Sequence[DataFile], filters: Filters, root: Path, exact: bool = True
) -> list[DataFile]:
    """Return the ``files`` that satisfy ``filters``. ``exact`` is as in ``matches_filters``.

    Raises an ``EmptySelectionError`` that names the dataset ``root`` if there are none.
    """
    if matches := [file for file in files if matches_filters(file.entities, filters, exact)]:
        return matches
    queries = format_list(f"{name}={query}" for name, query in filters.items())
    tasks, sessions = (
        format_list(sorted({file.entities[key] for file in files if key in file.entities}))
        for key in ("task", "ses")
    )
    raise EmptySelectionError(
        f"No run in {root} passes the filters ({queries}). The selected subjects have the "
        f"tasks {tasks} and the sessions {sessions}."
    )


def check_subjects(root: Path, requested: Iterable[str], available: Sequence[str]) -> None:
    """Raise ``EmptySelectionError`` if a ``requested`` subject is not ``available`` in ``root``."""
    if missing_subjects := [f"sub-{label}" for label in requested if label not in available]:
        raise EmptySelectionError(
            f"{root} has no {format_list(missing_subjects)}. "
            f"Choose --participant-label from {format_list(sorted(available))}."
        )


def _matches_query(label: str | None, query: Any, exact: bool) -> bool:
    def normalise_label(value: Any) -> str:
        return str(value) if exact else str(value).lower().lstrip("0")

    options = query if isinstance(query, list) else [query]
    if label is None:
        return None in options
    accepted_labels = {normalise_label(option) for option in options if option is not None}
    return _WILDCARD in options or normalise_label(label) in accepted_labels


def _get_label(entities: Entities, pybids_name: str) -> str | None:
    if pybids_name in _FLAG_ENTITY_KEYS:
        return entities.get(_FLAG_ENTITY_KEYS[pybids_name])
    # Without the subject, the names of all subjects share their cache entries.
    return _parse_pybids_labels(format_entities({**entities, "sub": None})).get(pybids_name)


@cache
def _parse_pybids_labels(stem: str) -> dict[str, str]:
    labels = parse_file_entities(f"/_{stem}", _load_pybids_entities().values())
    return {name: str(label) for name, label in labels.items()}


@cache
def _load_pybids_entities() -> dict[str, Entity]:
    return {**Config.load("bids").entities, **Config.load("derivatives").entities}
