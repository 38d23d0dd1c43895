"""Summaries of attention maps by region and network, and their contrasts between states."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from scipy.cluster import hierarchy

from bidsapp.core.arrays import RunningMean, compute_correlation, divide_or_zero
from bidsapp.states.profiles import subtract_other_states

LEVELS = ("edge", "region", "network")
NEUTRAL_ATTENTION = 0.5
"""In the maps of attention heads, the value of an edge that adds nothing to their responses."""

_TOP_EDGE_FRACTION = 0.1
_N_MODULES = 7


def compute_region_fractions(attention: np.ndarray) -> np.ndarray:
    """Return each region's fraction of the ``attention`` on the strongest tenth of the edges.

    ``attention`` is ``(regions, regions)``. An uncovered region is NaN there and in the result.
    """
    edges = np.where(np.eye(len(attention), dtype=bool), np.nan, attention)
    threshold = np.nanquantile(edges, 1 - _TOP_EDGE_FRACTION)
    strength = np.where(edges >= threshold, edges, 0).sum(axis=1)
    fractions = divide_or_zero(strength, strength.sum())
    return np.where(np.isnan(attention.diagonal()), np.nan, fractions)


def compute_network_fractions(region_fractions: np.ndarray, networks: np.ndarray) -> pd.DataFrame:
    """Sum ``region_fractions`` by ``networks``, which has each region's network name.

    Returns a row for each network, also with the fraction that its size alone would give.
    """
    groups = pd.Series(region_fractions).groupby(networks, sort=False)
    table = pd.DataFrame(
        {"share": groups.sum(), "share_by_size": groups.count() / groups.count().sum()}
    )
    return table.assign(n_regions=groups.count()).reset_index(names="network")


NEUTRAL_ATTENTION = 0.5
"""In the maps of attention heads, the value of an edge that adds nothing to their responses."""


def cluster_regions(connectivity: np.ndarray) -> np.ndarray:
    """Return a module name for each region, by Ward clustering of the rows of ``connectivity``.

    Modules substitute for networks where an atlas has none.
    """
    cluster_ids = hierarchy.fcluster(
        hierarchy.linkage(connectivity, "ward"), _N_MODULES, "maxclust"
    )
    return np.array([f"module{cluster_id}" for cluster_id in cluster_ids])


class Contrast(NamedTuple):
    """The ``mean`` over subjects with its 95% confidence limits. The states are on axis 0."""

    mean: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray


def compute_contrasts(
    subject_maps: Iterable[np.ndarray], networks: np.ndarray
) -> dict[str, Contrast]:
    """Return each state's attention minus the other states', for each of the ``LEVELS``.

    ``subject_maps`` has ``(states, regions, regions)`` for each subject, with NaN for a missing
    state or region. ``networks`` names each region's network; results follow their first mention.
    """
    membership = networks[:, None] == pd.unique(networks)
    moments = {level: (RunningMean(), RunningMean()) for level in LEVELS}
    for maps in subject_maps:
        edges = subtract_other_states(np.nan_to_num(maps), np.isfinite(maps)).astype(float)
        is_observed, sums = np.isfinite(edges).any(axis=2), np.nansum(edges, axis=2)
        regions, counts = (
            np.where(is_observed, sums, np.nan),
            is_observed @ membership.astype(float),
        )
        by_network = sums @ membership / np.where(counts, counts, np.nan)
        for (first, second), values in zip(
            moments.values(), (edges, regions, by_network), strict=True
        ):
            first.add(values)
            second.add(values**2)
    return {level: _compute_interval(*moments[level]) for level in LEVELS}


def compare_contrasts(first: np.ndarray, second: np.ndarray) -> pd.DataFrame:
    """Return a row for each state of the contrasts ``first`` and ``second``, of two samples.

    ``r`` is their correlation, and ``matched`` whether it is the highest of both maps. ``r`` is NaN
    for a state that a sample lacks, and if the maps have under three values.
    """
    maps = np.stack([first, second]).reshape(2, len(first), -1)
    has_state = np.isfinite(maps).any(axis=2).all(axis=0)
    maps = maps[..., np.isfinite(maps[:, has_state]).all(axis=(0, 1))]
    if maps.shape[2] < 3:
        return pd.DataFrame({"r": np.full(len(first), np.nan), "matched": False})
    correlations = compute_correlation(*np.nan_to_num(maps).mT)
    r = np.where(has_state, correlations.diagonal(), np.nan)
    is_matched = r >= np.maximum(correlations.max(axis=0), correlations.max(axis=1))
    return pd.DataFrame({"r": r, "matched": is_matched})


def _compute_interval(first_moment: RunningMean, second_moment: RunningMean) -> Contrast:
    mean, counts = first_moment.get_mean(), first_moment.count
    degrees_of_freedom = np.where(counts > 1, counts - 1, np.nan)
    standard_error = np.sqrt((second_moment.get_mean() - mean**2).clip(0) / degrees_of_freedom)
    quantiles = special.stdtrit(np.arange(-1, counts.max()), 0.975)[counts.astype(int)]
    return Contrast(mean, mean - quantiles * standard_error, mean + quantiles * standard_error)
