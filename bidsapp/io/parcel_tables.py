"""Tables that give parcels their names, hemispheres, networks and centroids."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.core.space import Parcels
from bidsapp.errors import DataError, format_list
from bidsapp.io.tables import parse_numeric_column, read_table, require_columns

_MIDLINE_MM = 10.0
"""A centroid within this distance of the midline may belong to either hemisphere."""

_COLUMN_ALIASES = {
    "index": ("index", "roilabel", "id", "value"),
    "name": ("name", "roiname", "label", "region"),
    "hemisphere": ("hemisphere", "hemi"),
    "network": ("network", "networklabel"),
    "x": ("x", "r"),
    "y": ("y", "a"),
    "z": ("z", "s"),
}


def read_label_parcels(labels: np.ndarray, path: Path) -> Parcels:
    """Return the parcels for an atlas's ascending ``labels``, from the table at ``path``."""
    table = _read_parcel_table(path)
    if "index" in table:
        if missing_labels := sorted(set(labels) - set(table["index"])):
            raise DataError(
                f"{path} has no row for the labels {format_list(missing_labels)}. Add them."
            )
        table = _select_rows(table, "index", list(labels))
    _check_row_count(table, len(labels), path)
    names = table.get("name", labels)
    return _build_parcels(tuple(map(str, names)), table, path)


def annotate_parcels(parcels: Parcels, path: Path) -> Parcels:
    """Return ``parcels`` with the hemispheres, networks and centroids in the table at ``path``.

    Rows are matched by name if possible, else by label value, else by order.
    """
    table = _read_parcel_table(path)
    if "name" in table and set(parcels.names) <= set(table["name"]):
        table = _select_rows(table, "name", list(parcels.names))
    elif "index" in table and _has_label_columns(parcels, table):
        table = _select_rows(table, "index", [int(name) for name in parcels.names])
    else:
        _check_no_near_match(parcels.names, table.get("name", ()), path)
        if "index" in table:
            table = table[table["index"] > 0] if len(table) > parcels.size else table
            table = table.sort_values("index")
    _check_row_count(table, parcels.size, path)
    return _build_parcels(parcels.names, table, path)


def _has_label_columns(parcels: Parcels, table: pd.DataFrame) -> bool:
    """giga_connectome names its columns by their indices from 0, which are not label values."""
    are_indices = parcels.names == tuple(map(str, range(parcels.size)))
    return not are_indices and set(parcels.names) <= set(table["index"].astype(str))


def _check_no_near_match(columns: Iterable[str], names: Iterable[str], path: Path) -> None:
    """Raise if only some names match, since the table was then meant to be matched by name."""
    by_normalised_name = {_normalise_name(name): name for name in names if not name.isdecimal()}
    if by_normalised_name.keys() & set(map(_normalise_name, columns)):
        unmatched = sorted(set(columns) - set(names))
        similar = difflib.get_close_matches(_normalise_name(unmatched[0]), by_normalised_name, 1)
        hint = f" ({unmatched[0]} resembles {by_normalised_name[similar[0]]})" if similar else ""
        raise DataError(
            f"The names in {path} only nearly match the time series' columns: it lacks "
            f"{format_list(unmatched, 4)}{hint}. Use the same spelling."
        )


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def check_hemispheres(parcels: Parcels, x: np.ndarray, error_source: object) -> None:
    """Raise ``DataError`` if the hemispheres or centroids of ``parcels`` contradict ``x``.

    ``x`` is each parcel's true x coordinate in mm. The message names ``error_source``.
    """
    hemispheres = (
        _infer_hemispheres(parcels.names) if parcels.hemispheres is None else parcels.hemispheres
    )
    is_left, is_right = hemispheres == "L", hemispheres == "R"
    is_flipped = np.zeros(len(x), bool)
    if is_left.any() and is_right.any():
        offsets = x - (np.median(x[is_left]) + np.median(x[is_right])) / 2
        is_flipped = (is_left & (offsets > _MIDLINE_MM)) | (is_right & (offsets < -_MIDLINE_MM))
    if parcels.coordinates is not None:
        table_x = parcels.coordinates[:, 0]
        is_flipped |= (table_x * x < 0) & (np.minimum(abs(table_x), abs(x)) > _MIDLINE_MM)
    if is_flipped.any():
        raise DataError(
            f"{error_source} puts the parcels "
            f"{format_list(np.array(parcels.names)[is_flipped], 4)} in the other hemisphere than "
            "their location does. Left has negative x. Correct the table, or the atlas's "
            "orientation."
        )


def _infer_hemispheres(names: Iterable[str]) -> np.ndarray:
    """Return L or R for names such as ``7Networks_LH_Vis_1`` and ``Left-Amygdala``, else ""."""
    matches = (re.search(r"(?i)(?<![a-z])(lh|rh|left|right)(?![a-z])", name) for name in names)
    return np.array([match[1][0].upper() if match else "" for match in matches])


def to_table(parcels: Parcels) -> pd.DataFrame:
    """Convert ``parcels`` to a parcel table with label values from 1."""
    table = pd.DataFrame({"index": np.arange(1, parcels.size + 1), "name": parcels.names})
    if parcels.hemispheres is not None:
        table["hemisphere"] = parcels.hemispheres
    if parcels.networks is not None:
        table["network"] = parcels.networks
    if parcels.coordinates is not None:
        table[["x", "y", "z"]] = parcels.coordinates.round(2)
    return table


def add_centroids(parcels: Parcels, coordinates: np.ndarray) -> Parcels:
    """Return ``parcels`` with the centroids ``coordinates``, ``(parcels, 3)`` in mm.

    If ``parcels`` have no hemispheres, the sign of x supplies them.
    """
    implied = np.where(coordinates[:, 0] < 0, "L", "R")
    hemispheres = implied if parcels.hemispheres is None else parcels.hemispheres
    return replace(parcels, hemispheres=hemispheres, coordinates=coordinates)


def parse_networks(names: Iterable[str]) -> np.ndarray | None:
    """Return the network in each of ``names``, such as ``Vis`` in ``7Networks_LH_Vis_1``.

    A name without one gives "". Returns None if no name has one.
    """
    matches = [re.match(r"\d+Networks_[LR]H_([^_]+)_", name) for name in names]
    return np.array([match[1] if match else "" for match in matches]) if any(matches) else None


def _read_parcel_table(path: Path) -> pd.DataFrame:
    """Read the recognised columns under their standard names."""
    raw_table = read_table(path)
    by_normalised_name = {_normalise_name(name): name for name in raw_table.columns}
    table = pd.DataFrame(index=raw_table.index)
    for standard_name, aliases in _COLUMN_ALIASES.items():
        if matches := [
            by_normalised_name[alias] for alias in aliases if alias in by_normalised_name
        ]:
            table[standard_name] = raw_table[matches[0]]
    if table.columns.empty:
        require_columns(raw_table, ["index", "name"], path, "Name its columns in the first line.")
    if "index" in table:
        table["index"] = _parse_finite_column(table, "index", path).astype(int)
    return table


def _select_rows(table: pd.DataFrame, column: str, keys: list[Any]) -> pd.DataFrame:
    """Return the rows for ``keys``, in their order and still indexed by line number."""
    return table.reset_index(names="line").set_index(column, drop=False).loc[keys].set_index("line")


def _build_parcels(names: tuple[str, ...], table: pd.DataFrame, path: Path) -> Parcels:
    if len(set(names) - {""}) < len(names):
        raise DataError(
            f"{path} has empty or repeated parcel names. Give each parcel a unique name."
        )
    parcels = Parcels(names)
    if "hemisphere" in table:
        initials = [hemisphere[:1].upper() for hemisphere in table["hemisphere"]]
        if {"L", "R"}.isdisjoint(initials) and any(initials):
            raise DataError(
                f"{path} has the hemispheres {format_list(table['hemisphere'], 4)}. Write L and R."
            )
        parcels = replace(parcels, hemispheres=np.array(initials))
    if "network" in table:
        parcels = replace(parcels, networks=_unify_spellings(table["network"]))
    else:
        parcels = replace(parcels, networks=parse_networks(table.get("name", names)))
    if {"x", "y", "z"} <= set(table.columns):
        centroids = np.column_stack([_parse_finite_column(table, axis, path) for axis in "xyz"])
        check_hemispheres(parcels, centroids[:, 0], path)
        parcels = add_centroids(parcels, centroids)
    return parcels


def _unify_spellings(names: Iterable[str]) -> np.ndarray:
    """Give names that differ only in case or spacing the spelling of the first."""
    first_spellings: dict[str, str] = {}
    trimmed_names = (" ".join(name.split()) for name in names)
    return np.array([first_spellings.setdefault(name.casefold(), name) for name in trimmed_names])


def _parse_finite_column(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    values = parse_numeric_column(table, column, path)
    if not np.isfinite(values).all():
        raise DataError(
            f"{path} has missing values in its {column} column. Fill them, or delete the column."
        )
    return values


def _check_row_count(table: pd.DataFrame, parcel_count: int, path: Path) -> None:
    if len(table) != parcel_count:
        raise DataError(
            f"{path} has {len(table)} rows for {parcel_count} parcels. Give one row for each "
            "parcel."
        )
