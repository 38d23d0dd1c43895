"""Models of state durations, fitted to the training labels. They ignore the order of states."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, stats

from bidsapp.states.chain import Chain
from bidsapp.states.labels import encode_run_lengths

DURATION_MODELS: dict[str, list[float | None]] = {
    "loose": [0.3],
    "tight": [0.04, 0.3],
    "memoryless": [None],
}
"""Each model's SDs of a visit's log length around the training lengths; None for geometric lengths.

Each run's likelihood weights the SDs, so tight timing is not imposed on another design.
"""

_MAX_AGE = 500
_OUTLIER_PROBABILITY = 0.01  # The mixture weight of geometric lengths, which allow any length.


def compute_visit_ages(codes: np.ndarray) -> np.ndarray:
    """Return the number of volumes since the start of the visit, for each of the state ``codes``.

    A negative code is unknown, and joins the nearest visit.
    """
    starts, lengths = encode_run_lengths(_fill_unknown_codes(codes))
    return np.arange(len(codes)) - np.repeat(starts, lengths)


def list_visits(run_codes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the state and length in volumes of each visit in ``run_codes``: ``(visits, 2)``."""
    visits = []
    for codes in map(_fill_unknown_codes, run_codes):
        starts, lengths = encode_run_lengths(codes)
        visits.append(np.column_stack([codes[starts], lengths]))
    return np.vstack(visits)


def build_chains(visits: np.ndarray, n_states: int, duration_model: str) -> list[Chain]:
    """Return a chain over ``n_states`` for each SD of ``duration_model``, fitted to ``visits``."""
    return [build_chain(visits, n_states, sd) for sd in DURATION_MODELS[duration_model]]


def build_chain(visits: np.ndarray, n_states: int, log_duration_sd: float | None) -> Chain:
    """Return a chain in which any of ``n_states`` may follow any other.

    States are as frequent and about as long as in ``visits``, from ``list_visits``.
    ``log_duration_sd`` is a value from ``DURATION_MODELS``.
    """
    counts = np.bincount(visits[:, 0], minlength=n_states) + 1.0
    transition_matrix = counts * (1 - np.eye(n_states))
    n_ages = min(int(1.5 * visits[:, 1].max()) + 2, _MAX_AGE)
    hazards = [
        _compute_hazards(lengths if len(lengths) else visits[:, 1], n_ages, log_duration_sd)
        for lengths in (visits[visits[:, 0] == state, 1] for state in range(n_states))
    ]
    transition_matrix /= transition_matrix.sum(axis=1, keepdims=True)
    return Chain(counts / counts.sum(), transition_matrix, np.array(hazards))


def _fill_unknown_codes(codes: np.ndarray) -> np.ndarray:
    """Replace each negative code with the nearest non-negative one."""
    nearest = ndimage.distance_transform_edt(codes < 0, return_distances=False, return_indices=True)
    return codes[nearest[0]]


def _compute_hazards(lengths: np.ndarray, n_ages: int, log_duration_sd: float | None) -> np.ndarray:
    rate = 1 / max(lengths.mean(), 2)
    if log_duration_sd is None:
        return np.full(n_ages, rate)
    ages = np.arange(n_ages)
    unique_lengths, counts = np.unique(lengths, return_counts=True)
    widths = np.hypot(log_duration_sd, 0.5 / unique_lengths)  # Lengths are rounded to a volume.
    kernel_sums = stats.norm.sf(np.log((ages[:, None] + 0.5) / unique_lengths) / widths) @ counts
    outlier_survival = _OUTLIER_PROBABILITY * (1 - rate) ** ages
    survival = (1 - _OUTLIER_PROBABILITY) * kernel_sums / len(lengths) + outlier_survival
    return np.append(1 - survival[1:] / survival[:-1], rate).clip(1e-12)
