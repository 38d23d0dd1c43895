"""Reading a run's events from a BIDS events file or from HCP's ``EVs`` directory."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, StatecastError, format_list
from bidsapp.io import files, hcp
from bidsapp.io.tables import parse_numeric_column, read_table, require_columns, standardise_columns
from bidsapp.settings import Design

MODULATION = "modulation"
DEFAULT_CONDITION = "event"
"""The condition of every event in a file without ``trial_type``."""
MAX_CONDITIONS, MAX_EVENTS = 1000, 100_000

_MAX_PLACEHOLDER_BYTES = 4096


def is_placeholder(path: Path) -> bool:
    """Return whether the events file ``path`` has a header and no event, as converters write it."""
    with suppress(OSError, StatecastError):  # The run's job reports an unreadable file.
        if path.stat().st_size <= _MAX_PLACEHOLDER_BYTES:
            lines = files.read_text(path).splitlines()
            return (
                sum(bool(re.sub(r"n/a|\s", "", line)) for line in lines) == 1
                and "onset" in "".join(lines).lower()
            )
    return False


def read_events(path: Path, condition_column: str, with_modulation: bool = False) -> pd.DataFrame:
    """Return ``onset`` and ``duration``, in seconds, and ``condition`` of the events at ``path``.

    ``condition`` comes from ``condition_column``, and is "" where the file has ``n/a``.
    ``with_modulation`` adds each event's amplitude as ``modulation``, if the file has that column.
    ``attrs["warnings"]`` lists the rows that were skipped or imputed.
    """
    if path.is_dir():
        return hcp.read_events(path)
    table, warnings = _read_columns(path, condition_column)
    conditions = table[condition_column].to_numpy()
    columns = {name: parse_numeric_column(table, name, path) for name in ("onset", "duration")}
    events = pd.DataFrame(columns | {"condition": conditions}, table.index)
    is_named = conditions != ""
    is_invalid = np.isinf(events.onset) | np.isinf(events.duration) | (events.duration < 0)
    _check_timing(events[is_named], is_invalid[is_named], path)
    lines_without_onset = events.index[is_named & events.onset.isna()]
    is_timed = events.onset.notna() & ~is_invalid & (is_named | events.duration.notna())
    events, table = events[is_timed], table[is_timed]
    lines_without_duration = events.index[events.duration.isna()]
    median_durations = events.groupby("condition").duration.transform("median").fillna(0)
    events = events.assign(duration=events.duration.fillna(median_durations))
    if with_modulation and MODULATION in table and condition_column != MODULATION:
        events[MODULATION] = _read_modulation(table, events.condition.to_numpy(), path)
    events = events.reset_index(drop=True)
    outcomes = {
        "no onset, and are skipped": lines_without_onset,
        "no duration, and get their condition's median duration, or else 0": lines_without_duration,
    }
    events.attrs["warnings"] = warnings + [
        f"{path}: the events on the lines {format_list(lines)} have {outcome}."
        for outcome, lines in outcomes.items()
        if len(lines)
    ]
    return events


def _read_columns(path: Path, condition_column: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the table, which always has ``condition_column``, and warnings about that column."""
    names = ["onset", "duration", condition_column, MODULATION]
    table = standardise_columns(read_table(path), names, path)
    require_columns(table, names[:2], path, "BIDS events need both, in seconds.")
    hint, warnings = "Name the one with the conditions: --condition-column.", []
    if condition_column == Design.condition_column and condition_column not in table:
        if other_columns := [name for name in table if name not in names]:
            warnings.append(
                f"{path} has no {condition_column}, so all its events are one condition. Its other "
                f"columns are {format_list(other_columns)}. {hint}"
            )
        table[condition_column] = DEFAULT_CONDITION
    require_columns(table, [condition_column], path, hint)
    if len(table) > MAX_EVENTS:
        raise DataError(f"{path} has {len(table)} events, and the limit is {MAX_EVENTS}.")
    if (condition_count := table[condition_column].nunique()) > MAX_CONDITIONS:
        raise DataError(
            f"{path} has {condition_count} conditions in {condition_column}, and the limit is "
            f"{MAX_CONDITIONS}. {hint}"
        )
    return table, warnings


def _check_timing(named_events: pd.DataFrame, is_invalid: pd.Series, path: Path) -> None:
    if is_invalid.any():
        raise DataError(
            f"{path}, line {is_invalid.idxmax()}: the event needs a finite onset and a duration of "
            "zero or more seconds. Write 0 for an instant, or n/a where it is unknown."
        )
    if len(named_events) and named_events.onset.isna().all():
        raise DataError(f"{path} has no onset for any named event. Give them in seconds.")


def _read_modulation(table: pd.DataFrame, conditions: np.ndarray, path: Path) -> np.ndarray:
    """A condition that has ``n/a`` throughout is not modulated."""
    values = parse_numeric_column(table, MODULATION, path)
    is_named = conditions != ""
    is_modulated = is_named & np.isin(conditions, conditions[~np.isnan(values)])
    if len(lines := table.index[is_modulated & ~np.isfinite(values)]):
        raise DataError(
            f"{path}, line {lines[0]}: the event has no finite {MODULATION}, but others of its "
            "condition do. Give it one, or another condition."
        )
    return np.where(np.isfinite(values), values, 1.0)
