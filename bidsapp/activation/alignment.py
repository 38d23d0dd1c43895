"""Check users' runs, subjects and maps, and match their parcels by name."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.core.space import Parcels, Space
from bidsapp.errors import DataError, format_list


def get_column_parcels(table: pd.DataFrame, label: str) -> Parcels:
    """Return the columns of ``table`` as parcels. Duplicates raise a ``DataError`` on ``label``."""
    names = tuple(map(str, table.columns))
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"{label} has duplicate column names ({format_list(duplicates, 4)}). "
            "Give each parcel a unique name."
        )
    return Parcels(names)


def align_columns(values: Any, space: Space | None, label: str) -> np.ndarray:
    """Return ``values`` as a float32 array. A DataFrame's columns take the order of ``space``.

    Columns are matched by name only if ``space`` is ``Parcels``. A Series counts as one row.
    Raises a ``DataError`` that names ``label`` if the values are not numeric or the names differ.
    """
    if isinstance(values, pd.Series):
        values = values.to_frame().T
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise DataError(f"{label} is not a numeric array ({error}). Pass only numbers.") from None
    if isinstance(values, pd.DataFrame) and isinstance(space, Parcels):
        return array.take(_match_parcels(get_column_parcels(values, label), space, label), axis=1)
    return array


def align_subject[Subject: Any](subject: Subject, space: Space | None, label: str) -> Subject:
    """Return ``subject``, a rest summary or rest features, with parcels in the order of ``space``.

    ``subject`` is returned unchanged unless both spaces are ``Parcels``. Raises a ``DataError``
    that names ``label`` if the parcel names differ.
    """
    source = subject.space
    if not (isinstance(source, Parcels) and isinstance(space, Parcels)):
        return subject
    if source.names == space.names:
        return subject
    indices = _match_parcels(source, space, label)
    arrays = {name: value for name, value in vars(subject).items() if name != "space"}
    aligned = {name: array.take(indices, axis=-1) for name, array in arrays.items()}
    return replace(subject, space=space, **aligned)


def check_location_count(n_locations: int, expected_count: int, label: str) -> None:
    """Raise a ``DataError`` that names ``label`` unless ``n_locations`` is ``expected_count``."""
    if n_locations != expected_count:
        raise DataError(
            f"{label} has {n_locations} locations; expected {expected_count}. "
            "Use one space for all runs, subjects and maps."
        )


def check_subject_type(subject: object, expected_type: type, label: str) -> None:
    """Raise a ``DataError`` that names ``label`` unless ``subject`` is of ``expected_type``."""
    if not isinstance(subject, expected_type):
        raise DataError(
            f"{label} has type {type(subject).__name__}; expected {expected_type.__name__}. "
            "summarise_runs converts a subject's runs to a RestSummary, and GroupBasis.transform "
            "converts that to RestFeatures."
        )


def check_sequence(values: Any, label: str) -> None:
    """Raise a ``DataError`` that names ``label`` unless ``values`` is a non-empty sequence."""
    is_sequence = hasattr(values, "__len__") and hasattr(values, "__getitem__")
    if not is_sequence or isinstance(values, pd.DataFrame | dict | str):
        raise DataError(
            f"{label} has type {type(values).__name__}; expected a list with one item per subject. "
            "Prepare each subject's rest data with summarise_runs and GroupBasis.transform."
        )
    if not len(values):
        raise DataError(f"{label} has length 0. Pass at least one subject.")


def _match_parcels(source: Parcels, target: Parcels, label: str) -> np.ndarray:
    """Return the index in ``source`` of each ``target`` parcel. Unnamed ones match by position."""
    source_names, target_names = set(source.names), set(target.names)
    if source_names == target_names:
        return source.find_indices(target)
    if source.is_unnamed:
        check_location_count(source.size, target.size, label)
        return np.arange(source.size)
    raise DataError(
        f"{label} does not have the expected parcel names (missing: "
        f"{format_list(sorted(target_names - source_names), 4)}; unexpected: "
        f"{format_list(sorted(source_names - target_names), 4)}). Use the same names throughout, "
        "or pass arrays to match the columns by position."
    )
