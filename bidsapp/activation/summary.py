"""The rest summary: a low-rank approximation of a rest run that needs no group basis.

Group PCA, dual regression and correlation maps depend on standardised rest data Y only through
Y'Y, so a few hundred principal maps can replace the run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsapp.activation.alignment import align_columns, check_location_count, get_column_parcels
from bidsapp.core.arrays import (
    compute_sums_of_squares,
    copy_as_float32,
    divide_or_zero,
    iterate_column_blocks,
    transform_in_place,
)
from bidsapp.core.decomposition import compute_principal_axes, compute_principal_maps
from bidsapp.core.space import (
    Grayordinates,
    Parcels,
    Space,
    Voxels,
    create_unnamed_parcels,
    gather_values,
)
from bidsapp.errors import DataError

DEFAULT_RANK = 600
SEGMENT_VOLUMES = 1200
"""A longer run is reduced in segments, and retains ``rank`` maps per this many volumes."""

MAX_SAMPLED_LOCATIONS = 30_000
"""Locations from which the time courses are estimated. All locations are projected on them."""


@dataclass(frozen=True, eq=False)
class RestSummary:
    """One or more rest runs of a subject, reduced to their principal maps."""

    maps: np.ndarray
    """``(rank, locations)``; ``maps' maps`` approximates Y'Y. Never centre it along its rows."""
    n_volumes: np.ndarray
    """The volume count of each location, which is the diagonal of Y'Y; zero where uncovered."""
    amplitude: np.ndarray
    """The SD of each location before standardisation."""
    space: Space

    @property
    def covered(self) -> np.ndarray:
        """A ``(locations,)`` mask of the locations that have data."""
        return self.n_volumes > 0

    @property
    def explained_variance_ratio(self) -> float:
        """The fraction of the standardised data's variance that ``maps`` explains."""
        return min(
            1.0, float(compute_sums_of_squares(self.maps).sum(dtype=float) / self.n_volumes.sum())
        )


def summarise_run(values: np.ndarray, space: Space, rank: int = DEFAULT_RANK) -> RestSummary:
    """Summarise one run's ``(volumes, locations)`` ``values`` in ``space``, overwriting them.

    ``rank`` maps are retained per ``SEGMENT_VOLUMES`` volumes. A column with NaN is uncovered.
    """
    blocks = iterate_column_blocks(space.size)
    amplitude = np.concatenate([_standardise_columns(values[:, block]) for block in blocks])
    n_volumes = np.where(amplitude > 0, len(values), 0)
    return RestSummary(_reduce_rank(values, rank), n_volumes, amplitude, space)


def _reduce_rank(values: np.ndarray, rank: int) -> np.ndarray:
    """Return the principal maps, or ``values`` itself if it has at most ``rank`` rows."""
    if len(values) <= min(rank, values.shape[1]):
        return values
    if values.shape[1] <= rank:
        return compute_principal_maps(values, rank)
    n_segments = -(-len(values) // SEGMENT_VOLUMES)
    rank = max(rank, rank * len(values) // SEGMENT_VOLUMES) // n_segments
    sample = np.sort(np.random.default_rng(0).permutation(values.shape[1])[:MAX_SAMPLED_LOCATIONS])
    axes = [
        np.ascontiguousarray(compute_principal_axes(segment.take(sample, axis=1))[1][:, :rank].T)
        for segment in np.array_split(values, n_segments)
    ]

    def project_block(block: np.ndarray) -> np.ndarray:
        return np.vstack(list(map(np.matmul, axes, np.array_split(block, n_segments), strict=True)))

    return transform_in_place(project_block, values)


def _standardise_columns(values: np.ndarray) -> np.ndarray:
    """Scale each column in place to mean 0 and SD 1, and return the original SDs."""
    means = values.mean(axis=0)
    values -= means
    values[:, np.isnan(means)] = 0
    amplitude = np.sqrt(compute_sums_of_squares(values) / len(values))
    values *= divide_or_zero(1, amplitude)
    return amplitude


def concatenate_summaries(runs: Sequence[RestSummary], space: Space) -> RestSummary:
    """Return the float32 summary of ``runs`` concatenated in time and resampled to ``space``."""
    maps = np.empty((sum(len(run.maps) for run in runs), space.size), np.float32)
    rows, n_volumes, squares = iter(maps), np.zeros(space.size, int), np.zeros(space.size)
    for run in runs:
        indices = run.space.find_indices(space)
        is_aligned = np.array_equal(indices, np.arange(run.space.size))
        for source in run.maps:  # Copying row by row avoids a second copy of the run.
            copy_as_float32(
                source if is_aligned else gather_values(source, indices, fill=0), next(rows)
            )
        counts = gather_values(run.n_volumes, indices, fill=0)
        n_volumes += counts
        squares += counts * gather_values(run.amplitude, indices, fill=0).astype(float) ** 2
    return RestSummary(maps, n_volumes, np.sqrt(divide_or_zero(squares, n_volumes)), space)


def summarise_runs(
    runs: Sequence[np.ndarray | pd.DataFrame], space: Space | None = None
) -> RestSummary:
    """Summarise one subject's rest ``runs``, each ``(volumes, locations)``, without modifying them.

    A row of NaN is a censored volume. ``space`` defaults to parcels, named and ordered as the
    columns of the first DataFrame, if there is one. DataFrame columns are matched to parcels by
    name, and array columns by position. Invalid input raises a ``DataError``.
    """
    if isinstance(runs, pd.DataFrame) or not hasattr(runs, "__len__") or not len(runs):
        raise DataError(
            f"runs has type {type(runs).__name__} and shape {np.shape(runs)}; expected a list of "
            "one or more runs, each (volumes, locations)."
        )
    if space is None:
        space = _infer_parcels(runs)
    elif not isinstance(space, Voxels | Grayordinates | Parcels):
        raise DataError(
            f"space has type {type(space).__name__}; expected Voxels, Grayordinates or Parcels."
        )
    summaries = []
    for index, run in enumerate(runs):
        values = _convert_run(run, space, label := f"runs[{index}]")
        check_location_count(values.shape[1], space.size, label)
        if infinite_count := np.count_nonzero(np.isinf(values)):
            raise DataError(
                f"{label} has {infinite_count} infinite values; expected finite float32 values, "
                "with NaN for missing ones."
            )
        values = values[np.isfinite(values).any(axis=1)]
        if len(values) < 2:
            raise DataError(f"{label} has {len(values)} uncensored volumes; expected at least 2.")
        summaries.append(summarise_run(values, space))
    return concatenate_summaries(summaries, space)


def _infer_parcels(runs: Sequence[np.ndarray | pd.DataFrame]) -> Parcels:
    for index, run in enumerate(runs):
        if isinstance(run, pd.DataFrame):
            return get_column_parcels(run, f"runs[{index}]")
    return create_unnamed_parcels(_convert_run(runs[0], None, "runs[0]").shape[1])


def _convert_run(run: np.ndarray | pd.DataFrame, space: Space | None, label: str) -> np.ndarray:
    values = align_columns(run, space, label)
    if values.ndim != 2:
        raise DataError(
            f"{label} has shape {values.shape}; expected (volumes, locations). "
            "Pass a list of one or more runs."
        )
    return values
