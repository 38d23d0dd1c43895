"""Arrays paired with the objects that describe their axes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bidsapp.core.space import NOT_FOUND, Dense, Parcels, Space, resample_values


@dataclass(frozen=True, eq=False)
class Series:
    """``(volumes, locations)`` ``values`` in ``space``, with NaN where censored or uncovered.

    ``repetition_time`` and ``start_time``, the time of the first volume, are in seconds.
    """

    values: np.ndarray
    space: Space
    repetition_time: float
    start_time: float = 0.0

    @property
    def times(self) -> np.ndarray:
        """The time of each volume in seconds, on the time axis of the run's events."""
        return self.start_time + self.repetition_time * np.arange(len(self.values))


@dataclass(frozen=True, eq=False)
class Maps:
    """``(maps, locations)`` ``values`` in ``space``, with NaN at uncovered locations."""

    values: np.ndarray
    space: Space

    def resample_to(self, space: Space) -> np.ndarray:
        """Return ``(maps, space.size)`` values resampled to ``space``, NaN where absent."""
        return resample_values(self.values, self.space, space)


@dataclass(frozen=True, eq=False)
class Parcellation:
    """The atlas ``name``. For each of its ``locations``, ``labels`` indexes ``parcels``."""

    name: str
    locations: Dense
    labels: np.ndarray
    parcels: Parcels

    def compute_coverage(self, covered: Dense) -> np.ndarray:
        """Return the fraction of each parcel that lies in ``covered``, ``(parcels,)``.

        Locations outside the grid of ``covered`` count as uncovered.
        """
        grid = covered.get_full_space()
        in_grid = grid.find_indices(self.locations) != NOT_FOUND
        in_grid_counts = self._count_per_parcel(self.labels[in_grid])
        grid_counts = self._count_per_parcel(self._resample_labels(grid))
        in_grid_fraction = in_grid_counts / self._count_per_parcel(self.labels)
        covered_counts = self._count_per_parcel(self._resample_labels(covered))
        return in_grid_fraction * covered_counts / np.maximum(grid_counts, 1)

    def compute_means(self, values: np.ndarray, covered: Dense) -> np.ndarray:
        """Return the parcel means, ``(n, parcels)``, of ``(n, covered.size)`` ``values``.

        A parcel without any location in ``covered`` is NaN.
        """
        labels = self._resample_labels(covered)
        indices = np.flatnonzero(labels != NOT_FOUND)
        membership = sparse.csr_array(
            (np.ones(len(indices)), (labels[indices], indices)), (self.parcels.size, covered.size)
        )
        counts = self._count_per_parcel(labels)
        return np.array([membership @ row for row in values]) / np.where(counts, counts, np.nan)

    def _resample_labels(self, space: Dense) -> np.ndarray:
        return resample_values(self.labels, self.locations, space, fill=NOT_FOUND)

    def _count_per_parcel(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels[labels != NOT_FOUND], minlength=self.parcels.size)
