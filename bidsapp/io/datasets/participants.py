"""Families, effects and covariates, from ``participants.tsv``."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, MissingInputError, format_list
from bidsapp.io.datasets.records import Dataset
from bidsapp.io.files import read_json
from bidsapp.io.tables import read_table, require_columns, standardise_columns

logger = logging.getLogger(__name__)

DEFAULT_FAMILY_COLUMNS = ("family_id", "rel_family_id")
"""Matched case-insensitively, which includes HCP's ``Family_ID``."""

_MISSING_VALUES = ("", "n/a", "na", "nan", "#n/a", "null")


def read_families(dataset: Dataset, subjects: Sequence[str], column: str | None) -> dict[str, str]:
    """Return the family of each subject who has one, from ``participants.tsv`` of ``dataset``.

    Reads ``column``, which must have a row for each of ``subjects``. If it is None, reads one of
    ``DEFAULT_FAMILY_COLUMNS``, and only warns of missing rows.
    """
    tables = _read_tables(dataset, [*filter(None, [column])], "--family-column")
    matches = [
        (path, name) for path in tables for name in _find_family_columns(tables[path], column)
    ]
    if not (matches or column):
        return {}
    path, name = matches[0] if matches else (next(iter(tables)), str(column))
    require_columns(tables[path], ["participant_id", name], path, "Check --family-column.")
    families = _parse_family_column(tables[path], name, path)
    if missing := [f"sub-{label}" for label in subjects if label not in families]:
        if column:
            raise DataError(f"{path} has no row for {format_list(missing)}. Add them.")
        logger.warning("%s has no row for %s, who count as unrelated.", path, format_list(missing))
    if {"na", "nan", "n/a"} & set(families.values()):
        logger.warning("%s: a family is named like a missing value. Only n/a is missing.", path)
    logger.info("Relatives stay together, by the column %s of %s", name, path)
    return {subject: family for subject, family in families.items() if family}


def read_variables(dataset: Dataset, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns ``names`` of ``participants.tsv`` of ``dataset``, by subject label.

    A column of numbers is float, unless ``participants.json`` gives it ``Levels``. The others are
    text. Missing values are NaN. Raises if a column is missing or mixes numbers with text.
    """
    tables, columns = _read_tables(dataset, names, f"The column {format_list(names)}"), {}
    for name in names:
        path = next((path for path in tables if name in tables[path]), next(iter(tables)))
        hint = "Check --effect and --covariates; only --effect also takes session and task."
        require_columns(tables[path], ["participant_id", name], path, hint)
        labels = tables[path]["participant_id"].map(_parse_label)
        cells = pd.DataFrame({"label": labels, "cell": tables[path][name]})[labels != ""]
        cells = cells.drop_duplicates().set_index("label")["cell"]
        if len(repeated := cells.index[cells.index.duplicated()]):
            raise DataError(f"{path} gives sub-{repeated[0]} two values of {name}. Keep one row.")
        columns[name] = _parse_variable(cells, name, path)
    return pd.DataFrame(columns).reindex(dataset.subjects)


def _read_tables(dataset: Dataset, columns: Sequence[str], user: str) -> dict[Path, pd.DataFrame]:
    """Return the raw dataset's table first. ``user`` names what requires the ``columns``."""
    paths = [root / "participants.tsv" for root in (dataset.raw_root, dataset.root) if root]
    names = ["participant_id", *columns]
    tables = {p: standardise_columns(read_table(p), names, p) for p in paths if p.exists()}
    if columns and not tables:
        raise MissingInputError(f"{user} needs {paths[0]}, which does not exist.")
    return tables


def _parse_label(participant: str) -> str:
    return re.sub("(?i)^sub-", "", participant)


def _parse_variable(cells: pd.Series, name: str, path: Path) -> pd.Series:
    """Levels that differ only in case or spacing take their first spelling."""
    keys = cells.map(lambda cell: " ".join(cell.casefold().split()))
    cells = cells[~keys.isin(_MISSING_VALUES)].astype(str)
    numbers = pd.to_numeric(cells.str.replace("\N{MINUS SIGN}", "-"), errors="coerce").astype(float)
    is_number = np.isfinite(numbers)
    is_numeric = (is_number | cells.str.fullmatch(r"-?\d*,\d+")).mean() > 0.5
    if not is_numeric or _has_levels(name, path):
        return cells.groupby(keys[cells.index]).transform("first")
    if len(invalid := cells[~is_number]):
        raise DataError(
            f"{path}: {name} holds numbers, but is {invalid.iloc[0]!r} for sub-{invalid.index[0]}. "
            "Use a decimal point, no units, and n/a for missing values; or list the column's "
            "Levels in participants.json."
        )
    return numbers


def _has_levels(name: str, path: Path) -> bool:
    sidecar = path.with_suffix(".json")
    entries = read_json(sidecar).items() if sidecar.exists() else ()
    matches = (entry for key, entry in entries if key.casefold() == name.casefold())
    return any(isinstance(entry, dict) and entry.get("Levels") for entry in matches)


def _find_family_columns(table: pd.DataFrame, column: str | None) -> list[str]:
    if column:
        return [column] if column in table else []
    return [
        name
        for default_name in DEFAULT_FAMILY_COLUMNS
        for name in table
        if name.lower().replace(" ", "_") == default_name
    ]


def _parse_family_column(table: pd.DataFrame, column: str, path: Path) -> dict[str, str]:
    families: dict[str, str] = {}
    for participant, value in zip(table["participant_id"], table[column], strict=True):
        family, label = " ".join(value.casefold().split()), _parse_label(participant)
        if label and families.setdefault(label, family) != family:
            raise DataError(f"{path} gives {participant} two families. Keep one row.")
    return families
