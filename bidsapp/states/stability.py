"""Split-half stability: how well the models of two halves of the subjects agree on the states."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from bidsapp.errors import DataError

logger = logging.getLogger(__name__)

type Halves = Sequence[Sequence[np.ndarray]]
"""Two lists of ``(volumes, features)`` sequences."""

MIN_STABILITY = 0.5
"""The adjusted Rand index under which states are reported as not replicating."""

_MIN_VOLUMES_PER_STATE = 20


def split_in_halves(
    subjects: Sequence[Sequence[np.ndarray]], split_count: int, rng: np.random.Generator
) -> list[Halves]:
    """Return up to ``split_count`` splits of ``subjects``, each a list of sequences, from ``rng``.

    A single subject's sequences are split at their midpoints.
    """
    if len(subjects) == 1:
        return [[[np.array_split(s, 2)[half] for s in subjects[0]] for half in range(2)]]
    orders = [rng.permutation(len(subjects)) for _ in range(min(split_count, len(subjects) - 1))]
    return [
        [[s for i in order[half::2] for s in subjects[i]] for half in range(2)] for order in orders
    ]


def list_state_counts(splits: Sequence[Halves], n_states: int | None, max_states: int) -> range:
    """Return ``n_states`` alone or, if it is None, the counts from 2 to at most ``max_states``.

    Raises ``DataError`` if a half in ``splits`` has too few volumes for the first count.
    """
    halves = (half for halves in splits for half in halves)
    n_volumes = min(sum(int(np.isfinite(s[:, 0]).sum()) for s in half) for half in halves)
    min_states, supported_count = n_states or 2, n_volumes // _MIN_VOLUMES_PER_STATE
    if supported_count < min_states:
        raise DataError(
            f"Half of the training data holds {n_volumes} usable volumes, and {min_states} states "
            f"need {min_states * _MIN_VOLUMES_PER_STATE}. Add runs, or lower --n-states."
        )
    return range(min_states, 1 + (n_states or min(supported_count, max_states)))


def select_state_count(stabilities: Mapping[int, float]) -> int:
    """Return the largest state count in ``stabilities`` that is nearly as stable as the best one.

    The tolerance is a tenth of the best stability. It narrows towards 0.01 as that approaches 1,
    because one surplus state among many well-separated ones changes few labels.
    """
    best = max(stabilities.values())
    tolerance = min(0.1 * abs(best), 1.01 - best)
    return max(count for count, stability in stabilities.items() if stability >= best - tolerance)


def compute_agreement(first: np.ndarray, second: np.ndarray, n_states: int) -> float:
    """Return the adjusted Rand index of ``first`` and ``second``, which are codes of ``n_states``.

    scikit-learn's validation of the labels would take as long as fitting k-means to them.
    """
    table = np.bincount(n_states * first + second, minlength=n_states**2).reshape(n_states, -1)
    margins = table, table.sum(axis=0), table.sum(axis=1), table.sum()
    shared, columns, rows, total = (float((counts * (counts - 1.0)).sum()) for counts in margins)
    expected, maximum = rows * columns / total, (rows + columns) / 2
    return (shared - expected) / (maximum - expected) if maximum > expected else 0.0


def log_stability(description: str, n_states: int, stability: float) -> None:
    """Log the ``stability`` of the ``n_states`` of the model in ``description``; warn if low."""
    message = "%s: %d states, on which two halves of the data agree with an ARI of %.2f"
    logger.info(message, description, n_states, stability)
    if stability < MIN_STABILITY:
        logger.warning("%s: the states are unstable. Other subjects may give others.", description)
