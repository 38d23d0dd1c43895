"""Validation and conversion of the parameters, runs and labels that state models receive."""

import math
import reprlib
from collections.abc import Sequence, Sized
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, format_list
from bidsapp.states.labels import convert_labels


def check_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> None:
    """Raise ``DataError`` unless ``value`` is an integer from ``minimum`` to ``maximum``.

    ``name`` is the parameter's name in the message.
    """
    if not (_is_number(value) and isinstance(value, Integral) and minimum <= int(value) <= maximum):
        limits = f"of at least {minimum}" if maximum == math.inf else f"in [{minimum}, {maximum}]"
        raise DataError(f"{name} is {value!r}; expected an integer {limits}.")


def check_positive(name: str, value: Any) -> float:
    """Return ``value``, or raise ``DataError`` for the parameter ``name`` unless it is above 0."""
    if not (_is_number(value) and 0 < value < math.inf):
        raise DataError(f"{name} is {value!r}; expected a finite number above 0.")
    return float(value)


def check_non_negative(name: str, value: Any, limit: float = math.inf) -> None:
    """Raise ``DataError`` for the parameter ``name`` unless 0 <= ``value`` < ``limit``."""
    if not (_is_number(value) and 0 <= value < limit):
        raise DataError(f"{name} is {value!r}; expected a number in [0, {limit}).")


def check_run_count(name: str, values: Any, run_count: int) -> None:
    """Raise ``DataError`` unless the parameter ``name`` has ``run_count`` ``values``."""
    if isinstance(values, str) or not np.iterable(values) or not isinstance(values, Sized):
        raise DataError(f"{name} is {describe_value(values)}; expected one item for each run.")
    if len(values) != run_count:
        raise DataError(f"{name} has {len(values)} items; expected {run_count}, one for each run.")


def is_run_list(runs: Any) -> bool:
    """Return whether ``runs`` is a non-empty sequence whose first item is two-dimensional."""
    is_sequence = np.iterable(runs) and isinstance(runs, Sized)
    return is_sequence and np.ndim(next(iter(runs), ())) == 2


def describe_value(value: Any) -> str:
    """Return a description of ``value`` that is short enough for an error message."""
    if hasattr(value, "shape"):
        return f"of type {type(value).__name__} and shape {value.shape}"
    return reprlib.repr(value)


def convert_run(run: Any, n_regions: int, region_names: Sequence[str] | None) -> np.ndarray:
    """Return the array or DataFrame ``run`` as a numeric array with ``n_regions`` columns.

    A DataFrame's columns are reordered to ``region_names`` unless that is None. Raises
    ``DataError`` for other columns, another shape, text or infinite values.
    """
    if isinstance(run, pd.DataFrame):
        run = run if region_names is None else _align_columns(run, list(region_names))
        run = np.ascontiguousarray(run)
    try:
        values = np.asarray(run)
    except ValueError:
        raise DataError(f"run is {describe_value(run)}; expected rows of equal length.") from None
    if values.dtype == object:  # Nullable columns. The dtype is inferred again without pd.NA.
        values = np.array(np.where(pd.isna(values), np.nan, values).tolist())
    if values.dtype.kind not in "biuf":
        raise DataError(f"run has dtype {values.dtype}; expected real numbers only.")
    if values.ndim != 2 or not values.size:
        raise DataError(f"run has shape {values.shape}; expected non-empty (volumes, regions).")
    if values.shape[1] != n_regions:
        raise DataError(f"run has {values.shape[1]} regions, the model {n_regions}. Use one atlas.")
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise DataError(f"run[{row}, {column}] is {values[row, column]}. Use NaN for missing data.")
    return values


def convert_states(states: Any, volume_counts: Sequence[int]) -> list[np.ndarray]:
    """Return one label array for each run, as ``convert_labels`` does.

    Raises ``DataError`` unless the sequences in ``states`` have the lengths ``volume_counts``.
    """
    check_run_count("states", states, len(volume_counts))
    arrays = [np.asarray(labels, object) for labels in states]
    for index, (labels, volume_count) in enumerate(zip(arrays, volume_counts, strict=True)):
        if labels.shape != (volume_count,):
            raise DataError(
                f"states[{index}] has shape {labels.shape}; expected ({volume_count},), one label "
                f"for each row of runs[{index}]."
            )
    return np.split(convert_labels(np.concatenate(arrays), "states"), np.cumsum(volume_counts)[:-1])


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _align_columns(run: pd.DataFrame, region_names: list[str]) -> pd.DataFrame:
    columns, expected = pd.Index(map(str, run.columns)), pd.Index(region_names)
    if columns.equals(expected):
        return run
    mismatches = {
        "missing": expected.difference(columns, sort=False),
        "extra": columns.difference(expected, sort=False),
        "duplicate": [*columns[columns.duplicated()], *expected[expected.duplicated()]],
    }
    if errors := [f"{k} columns {format_list(v)}" for k, v in mismatches.items() if len(v)]:
        raise DataError(f"run has {'; '.join(errors)}. Pass the columns in feature_names_in_.")
    return run.iloc[:, columns.get_indexer(expected)]
