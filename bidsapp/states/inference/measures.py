"""The measures of dynamics that are tested, as ratios of counts that censoring does not bias."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsapp.core.arrays import divide_or_zero
from bidsapp.states.dynamics import encode_labels
from bidsapp.states.labels import convert_labels

STATE_MEASURES = ("occupancy", "dwell_time", "visit_rate")
TRANSITION_PROBABILITY = "transition_probability"


class Ratios(NamedTuple):
    """The ``numerators`` and ``denominators``, ``(rows, measures)``, of each row's measures.

    Both are rates per volume or per pair of volumes, so their expectations depend on neither run
    length nor censoring. That of their quotient does.
    """

    numerators: np.ndarray
    denominators: np.ndarray

    def compute_values(self) -> np.ndarray:
        """Return each row's measures, NaN where the denominator is zero."""
        return self.numerators / np.where(self.denominators > 0, self.denominators, np.nan)

    def pool_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the ``(measures,)`` ratios of the means over the rows at ``indices``."""
        return Ratios(*(part[indices].mean(axis=0) for part in self)).compute_values()


def count_states(
    labels: Any, states: Sequence[Any] | np.ndarray, skip_gap_edges: bool = False
) -> np.ndarray:
    """Return the ``(states, states + 1)`` counts of one run's ``labels``, which are in ``states``.

    Entry i, j counts the adjacent labelled volumes in states i and j, so no pair spans a censored
    volume. The last column counts the volumes. Counts of several runs can be added.
    ``skip_gap_edges`` also omits the pair on each side of a gap: a model that smooths its labels
    has evidence from one side only there, and changes state less often.
    """
    volumes, codes = encode_labels(convert_labels(labels, "labels"), list(states))
    size, is_counted = len(states), np.diff(volumes) == 1
    if skip_gap_edges:
        is_counted &= np.r_[True, is_counted][:-1] & np.r_[is_counted, True][1:]
    pairs = (size * codes[:-1] + codes[1:])[is_counted]
    pair_counts = np.bincount(pairs, minlength=size**2).reshape(size, size)
    return np.column_stack([pair_counts, np.bincount(codes, minlength=size)])


def list_measures(states: Sequence[Any] | np.ndarray) -> pd.DataFrame:
    """Return the ``measure`` and ``state`` of each column of the ``Ratios`` of ``states``."""
    rows = [(measure, str(state)) for measure in STATE_MEASURES for state in states]
    rows += [(TRANSITION_PROBABILITY, f"{a} -> {b}") for a in states for b in states if a != b]
    return pd.DataFrame(rows, columns=["measure", "state"])


def compute_ratios(counts: np.ndarray, repetition_time: float) -> Ratios:
    """Return the measures of ``(rows, states, states + 1)`` ``counts`` from ``count_states``.

    Dwell times are in the seconds of ``repetition_time``, visit rates are per minute, and
    transition probabilities are per volume.
    """
    pairs, volumes = counts[..., :-1], counts[..., -1]
    pairs = divide_or_zero(pairs, pairs.sum(axis=(1, 2), keepdims=True))
    starts, stays, ones = pairs.sum(axis=2), pairs.diagonal(0, 1, 2), np.ones(volumes.shape)
    sources, targets = np.nonzero(~np.eye(volumes.shape[1], dtype=bool))
    parts = [
        (divide_or_zero(volumes, volumes.sum(axis=1, keepdims=True)), ones),
        (repetition_time * starts, starts - stays),
        (60 / repetition_time * (pairs.sum(axis=1) - stays), ones),
        (pairs[:, sources, targets], starts[:, sources]),
    ]
    return Ratios(*map(np.hstack, zip(*parts, strict=True)))


def linearise_ratios(ratios: Ratios, groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return ``(rows, measures)`` values whose differences estimate those of ``ratios``.

    A value is the numerator minus the pooled ratio times the denominator. Unlike the quotient, it
    has the same expectation for any run length, and exists for a state that is never left. It is
    scaled so that the difference between the means of two ``groups`` of row indices is that of
    their pooled ratios. With one group, it is the first-order expansion around the pooled ratio.
    A measure is NaN if a group has a denominator of zero.
    """
    numerators, denominators = ratios
    rows = np.concatenate(groups)
    first, last = (denominators[groups[index]].mean(axis=0) for index in (0, -1))
    scales = denominators[rows].mean(axis=0) / np.where(first * last > 0, first * last, np.nan)
    values = numerators - ratios.pool_rows(rows) * denominators
    return np.where(np.abs(values) <= 1e-12 * numerators, 0, values) * scales
