"""The dynamics of a run's states: occupancy, dwell time, visits and transitions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.core.arrays import divide_or_zero
from bidsapp.errors import DataError, format_list
from bidsapp.states.labels import UNLABELLED, convert_labels, encode_run_lengths, is_labelled
from bidsapp.states.validation import check_positive

_EM_ITERATIONS = 5
_CALIBRATION_SHIFTS = (0.2, 0.4, 0.6, 0.8)  # Fractions of the run.


def describe_dynamics(
    labels: np.ndarray, states: Sequence[Any] | np.ndarray, repetition_time: float
) -> pd.DataFrame:
    """Return a table with a row for each of the ``states``, from one run's ``labels``.

    These are a model's ``states_`` and the result of its ``predict``, censored volumes included.
    Occupancy, visits and transitions count the labelled volumes, so censoring neither ends a visit
    nor starts one. ``dwell_time`` also counts the expected contents of the gaps; it and
    ``repetition_time`` are in seconds. Raises ``DataError`` for a label that is not in ``states``.
    """
    check_positive("repetition_time", repetition_time)
    volumes, codes = encode_labels(convert_labels(labels, "labels"), list(states))
    visit_codes, n_volumes = (
        codes[encode_run_lengths(codes)[0]],
        np.bincount(codes, minlength=len(states)),
    )
    transition_counts = np.zeros((len(states), len(states)), int)
    np.add.at(transition_counts, (visit_codes[:-1], visit_codes[1:]), 1)
    columns = {
        "state": states,
        "occupancy": n_volumes / len(codes),
        "dwell_time": repetition_time * _estimate_dwell_volumes(codes, volumes, len(states)),
        "visits": np.bincount(visit_codes, minlength=len(states)),
        "transitions": transition_counts.sum(axis=1),
    }
    targets = {f"transitions_to_{state}": transition_counts[:, i] for i, state in enumerate(states)}
    return pd.DataFrame(columns | targets)


def encode_labels(labels: np.ndarray, states: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the volumes that have ``labels``, and of those labels in ``states``."""
    if labels.dtype.kind == "i" and states == [str(index + 1) for index in range(len(states))]:
        labels = np.where(is_labelled(labels) & (labels != 0), labels.astype(str), UNLABELLED)
    volumes = np.flatnonzero(is_labelled(labels))
    codes = pd.Index(convert_labels(states, "states")).get_indexer(labels[volumes])
    if extra_labels := labels[volumes][codes < 0].tolist():
        raise DataError(
            f"labels has {format_list(map(repr, extra_labels))}; expected only values in states, "
            f"{np.array(states).tolist()}."
        )
    return volumes, codes


def _estimate_dwell_volumes(codes: np.ndarray, volumes: np.ndarray, state_count: int) -> np.ndarray:
    """Return each state's mean visit length, from ``codes`` at ``volumes``; NaN without a visit.

    With regular visit lengths, the gaps contain fewer short visits than a Markov chain expects.
    That bias is estimated by censoring the run again with shifted copies of its gaps, and is
    removed by extrapolation.
    """
    if not len(codes):
        return np.full(state_count, np.nan)
    totals, visits = _impute_counts(codes, volumes, state_count)
    offsets, span = volumes - volumes[0], volumes[-1] - volumes[0] + 1
    lengths = []
    for shift in _CALIBRATION_SHIFTS if len(volumes) < span else ():
        sample_mask = np.isin((offsets + round(shift * span)) % span, offsets)
        if sample_mask.any():
            lengths.append(
                np.sum(
                    _impute_counts(codes[sample_mask], volumes[sample_mask], state_count), axis=1
                )
            )
    bias = np.divide(*np.sum(lengths, axis=0)) * visits.sum() / totals.sum() if lengths else 1
    return totals / np.where(totals > 0, visits, np.nan) / bias


def _impute_counts(
    codes: np.ndarray, volumes: np.ndarray, state_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count each state's volumes and visits, with the gaps imputed by a Markov chain from EM."""
    distances, distance_indices = np.unique(np.diff(volumes), return_inverse=True)
    pair_counts = np.zeros((len(distances), state_count, state_count))
    np.add.at(pair_counts, (distance_indices, codes[:-1], codes[1:]), 1)
    counts = pair_counts.sum(axis=0)
    for _ in range(_EM_ITERATIONS * (distances.max(initial=1) > 1)):
        transition_matrix = counts + 1e-3 * np.eye(state_count)
        transition_matrix /= transition_matrix.sum(axis=1, keepdims=True)
        pairs = zip(pair_counts, distances, strict=True)
        counts = np.sum([_count_expected_steps(transition_matrix, *pair) for pair in pairs], axis=0)
    totals = counts.sum(axis=0) + np.bincount(codes[:1], minlength=state_count)
    return totals, totals - counts.diagonal()


def _count_expected_steps(
    transition_matrix: np.ndarray, pair_counts: np.ndarray, distance: int
) -> np.ndarray:
    """Count the expected single steps between pairs of states ``distance`` volumes apart."""
    size = len(transition_matrix)
    weights = divide_or_zero(pair_counts, np.linalg.matrix_power(transition_matrix, distance))
    block = np.block(
        [[transition_matrix.T, weights], [np.zeros_like(transition_matrix), transition_matrix.T]]
    )
    # The upper right block of the power sums over all positions in the gap.
    return transition_matrix * np.linalg.matrix_power(block, distance)[:size, size:]
