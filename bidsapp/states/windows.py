"""Sliding windows of a run, with their correlation matrices and means."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster import hierarchy

from bidsapp.core.arrays import divide_or_zero
from bidsapp.states.labels import encode_run_lengths, is_labelled
from bidsapp.states.runs import (
    DEFAULT_WINDOW,
    StandardisedRun,
    compute_window_indices,
    whiten_columns,
)
from bidsapp.states.training_set import StateTrainingSet

EPSILON = 1e-4
"""Added to the diagonal of windows, kernels and padding, as in the paper."""

MIN_WINDOW = 3

_MAX_WINDOW = 60
_CHUNK_ENTRIES = 1_200_000  # Matrix entries built at a time: few enough to stay in the CPU's cache.


class Windows:
    """A window of ``width`` volumes around each uncensored volume of ``run``.

    Windows are built on demand, so memory stays that of the series. ``region_order`` permutes the
    regions, and ``centres`` index the uncensored volumes. An uncovered region has zero correlation.
    """

    def __init__(
        self, run: StandardisedRun, width: int, region_order: np.ndarray | None = None
    ) -> None:
        self.run, self.width = run, width
        self._rows = compute_window_indices(np.arange(len(run)), width, len(run))
        values = run.values.astype(np.float32)
        self._values = values if region_order is None else np.take(values, region_order, axis=1)

    def __len__(self) -> int:
        return len(self._values)

    def deduplicate_centres(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one of the ``centres`` for each distinct window, and the inverse indices."""
        starts = self._rows[centres, 0]
        _, first_indices, inverse = np.unique(starts, return_index=True, return_inverse=True)
        return centres[first_indices], inverse

    def extract_samples(self, centres: np.ndarray) -> np.ndarray:
        """Return the ``(centres, width, regions)`` windows at ``centres``.

        Each region is centred and of unit length within its window.
        """
        windows = self._values[self._rows[centres]]
        windows -= windows[:, :1].copy()  # A constant segment then gives exact zeros.
        windows -= windows.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(windows, axis=1, keepdims=True)
        return divide_or_zero(windows, lengths)

    def compute_correlations(self, centres: np.ndarray) -> np.ndarray:
        """Return the ``(centres, regions, regions)`` SPD correlation matrices at ``centres``."""
        windows = self.extract_samples(centres)
        matrices = np.ascontiguousarray(windows.transpose(0, 2, 1)) @ windows
        diagonal = np.arange(matrices.shape[-1])
        matrices[:, diagonal, diagonal] = 1 + EPSILON
        return matrices

    def iterate_chunks(self, centres: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the correlation matrices at ``centres``, in chunks that fit the CPU's cache."""
        size = max(1, _CHUNK_ENTRIES // self._values.shape[1] ** 2)
        starts = range(0, len(centres), size)
        return (self.compute_correlations(centres[start : start + size]) for start in starts)

    def compute_means(self, centres: np.ndarray, connectivity: np.ndarray) -> np.ndarray:
        """Return the whitened ``(centres, regions)`` means of the windows at ``centres``.

        The whitening covariance blends the run's correlation with the group's ``connectivity``.
        Without whitening, the few strongest spontaneous patterns dominate the task's.
        """
        region_mask, covariance = self.run.region_mask, self.run.blend_covariance(connectivity)
        means = self.run.values[self._rows[centres]].mean(axis=1)
        means[:, region_mask] = whiten_columns(means[:, region_mask], covariance)
        return means


def select_window(training_set: StateTrainingSet) -> int:
    """Return half the length in volumes of the block that a typical labelled volume lies in.

    The result is from 3 to 60, and 20 if ``training_set`` has no labels.
    """
    block_lengths = []
    for states in training_set.states:
        starts, lengths = encode_run_lengths(states)
        block_lengths.append(np.repeat(lengths, lengths * is_labelled(states[starts])))
    lengths = np.concatenate(block_lengths)
    window = np.median(lengths) // 2 if len(lengths) else DEFAULT_WINDOW
    return int(np.clip(window, MIN_WINDOW, _MAX_WINDOW))


def compute_region_order(connectivity: np.ndarray) -> np.ndarray:
    """Return an order that makes regions of similar ``connectivity`` adjacent, for convolution."""
    return hierarchy.leaves_list(hierarchy.linkage(connectivity, "ward", optimal_ordering=True))
