"""State labels: their types, their derivation from events, and their conversion to events."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, format_list
from bidsapp.states.blocks import ROUNDING_S, find_all_blocks, find_named_blocks

BASELINE = "baseline"
UNLABELLED = ""
"""The missing value of string labels. Such volumes are neither trained on nor scored."""
UNLABELLED_INTEGER = int(np.iinfo(np.int64).min)
"""The missing value of integer labels, among which 0 and -1 are ordinary labels."""


def get_missing_label(labels: np.ndarray) -> Any:
    """Return the missing value for the dtype of ``labels``: ``UNLABELLED_INTEGER``, NaN or ""."""
    return {"i": UNLABELLED_INTEGER, "f": np.nan}.get(labels.dtype.kind, UNLABELLED)


def is_labelled(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the ``labels`` that are not the missing value of their dtype."""
    return ~np.isnan(labels) if labels.dtype.kind == "f" else labels != get_missing_label(labels)


def convert_labels(labels: Any, name: str) -> np.ndarray:
    """Return the one-dimensional ``labels`` as an array of str, int64 or float64.

    Booleans and whole floats become integers. None, NaN, ``pd.NA``, "" and ``UNLABELLED_INTEGER``
    become the missing value of the result's dtype. Raises ``DataError`` for the parameter ``name``
    unless the other labels are all strings or all finite numbers.
    """
    values = np.asarray(labels, object)
    if values.ndim != 1:
        raise DataError(f"{name} has shape {values.shape}; expected one label for each volume.")
    is_present = ~pd.isna(values)
    is_present[is_present] = ~pd.Index(values[is_present]).isin([UNLABELLED, UNLABELLED_INTEGER])
    present = values[is_present].astype(_infer_label_dtype(values[is_present], name))
    converted = np.full(len(values), get_missing_label(present), present.dtype)
    converted[is_present] = present
    return converted


def _infer_label_dtype(labels: np.ndarray, name: str) -> type:
    types = set(map(type, labels))
    if all(issubclass(label_type, str) for label_type in types):
        return str
    if all(issubclass(label_type, Real | np.bool) for label_type in types):
        numbers = labels.astype(float)
        if (np.abs(numbers) < 2**63).all():
            return np.float64 if (numbers % 1).any() else np.int64
    raise DataError(
        f"{name} has the labels {format_list(map(repr, labels))}; expected only strings, or only "
        "finite numbers."
    )


def compute_true_states(events: pd.DataFrame, times: np.ndarray, lag: float) -> np.ndarray:
    """Return the condition at each of the ascending ``times`` minus the haemodynamic ``lag``.

    Times are in seconds. ``events`` has ``onset``, ``duration`` and ``condition``, which is empty
    where it is unknown. Times outside all events are ``BASELINE``. Those within two conditions, or
    only within an unknown one, are ``UNLABELLED``.
    """
    states = np.full(len(times), BASELINE, dtype=object)
    stimulus_times = times - lag + ROUNDING_S
    for onset, end, condition in find_all_blocks(events):
        states[slice(*stimulus_times.searchsorted([onset, end]))] = condition
    is_named = np.zeros(len(times), bool)
    for onset, end, condition in find_named_blocks(events):
        rows = slice(*stimulus_times.searchsorted([onset, end]))
        states[rows] = np.where(is_named[rows] & (states[rows] != condition), UNLABELLED, condition)
        is_named[rows] = True
    return states.astype(str)


def encode_run_lengths(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run-length encode ``states``: return the start index and the length of each segment."""
    starts = np.flatnonzero(np.r_[True, states[1:] != states[:-1]])
    return starts, np.diff(starts, append=len(states))


def find_majority_conditions(groups: np.ndarray, states: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the most frequent label in each of ``n_groups``, or the missing value if it has none.

    ``groups`` holds each volume's zero-based group index, and ``states`` its label.
    """
    label_mask = is_labelled(states)
    conditions, codes = np.unique(states[label_mask], return_inverse=True)
    counts = np.zeros((n_groups, 1 + len(conditions)))
    np.add.at(counts, (groups[label_mask], 1 + codes), 1)
    return np.array([get_missing_label(states), *conditions])[counts.argmax(axis=1)]


def build_segment_table(
    states: np.ndarray, times: np.ndarray, repetition_time: float
) -> pd.DataFrame:
    """Return the labelled segments of ``states`` as ``onset``, ``duration`` and ``trial_type``.

    ``times`` has one value for each volume. It and ``repetition_time`` are in seconds.
    """
    starts, lengths = encode_run_lengths(states)
    table = pd.DataFrame({"onset": times[starts], "duration": lengths * repetition_time})
    return table.assign(trial_type=states[starts])[is_labelled(states[starts])]
