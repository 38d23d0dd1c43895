"""The group basis: networks in each hemisphere, and parts of the subcortex (Tavor et al. 2016)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self, overload

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bidsapp.activation.alignment import (
    align_subject,
    check_location_count,
    check_sequence,
    check_subject_type,
)
from bidsapp.activation.base import Estimator
from bidsapp.activation.features import NO_HEMISPHERE, RestFeatures, compute_rest_features
from bidsapp.activation.subcortex import compute_subcortical_parts, find_structures
from bidsapp.activation.summary import RestSummary
from bidsapp.core import regions
from bidsapp.core.arrays import RunningMean, divide_or_zero
from bidsapp.core.decomposition import (
    approximate_principal_maps,
    compute_independent_maps,
    compute_principal_maps,
)
from bidsapp.core.seeds import create_rng
from bidsapp.core.space import Space, get_hemisphere_masks
from bidsapp.errors import DataError

MAX_COMPONENTS = 40
"""Per hemisphere, as in the paper."""

MIN_COVERAGE = 0.5

_ACTIVE_THRESHOLD = 2.0  # In SDs of a component.


@dataclass(eq=False, kw_only=True, repr=False)
class GroupBasis(TransformerMixin, Estimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Estimates group maps from rest summaries, and converts a subject's summary to features.

    After ``fit``, ``maps_`` is ``(features, locations)``: the left networks, their right homologues
    in the same order, and the subcortical parts. ``hemispheres_`` holds the hemisphere index of
    each location and ``map_hemispheres_`` that of each map: ``NO_HEMISPHERE`` for the subcortex.
    """

    stored_keys: ClassVar = {"hemispheres_": "sides", "map_hemispheres_": "map_sides"}

    n_components: int | None = None
    """Per hemisphere, before pairing. By default up to 40, depending on the size of the data."""
    group_rank: int = 200
    """Principal maps retained by the incremental group PCA."""
    subject_rank: int = 100
    """Principal maps that each subject contributes."""
    seed: int = field(default=0, metadata={"minimum": 0})

    @classmethod
    def paper(cls) -> Self:
        """Return a basis with the published settings."""
        return cls(group_rank=1000, subject_rank=1000)

    def fit(self, summaries: Iterable[RestSummary], y: object = None) -> Self:
        """Fit the basis to one of the ``summaries`` per subject, and return it. ``y`` is ignored.

        One summary at a time is in memory. Parcels are matched by name to those of the first.
        Invalid input or parameters raise a ``DataError``.
        """
        self.check_parameters()
        principal, space, n_volumes = self._compute_group_pca(summaries)
        rng = create_rng(self.seed, "basis")
        n_components = self.n_components or _choose_component_count(space.size, n_volumes)
        halves = regions.split_by_hemisphere(
            space, ~regions.get_subcortex_mask(space) & principal.any(axis=0)
        )
        networks = [
            _orient_signs(compute_independent_maps(principal[:, half], n_components, rng))
            for half in halves
        ]
        if not any(map(len, networks)):
            raise DataError(
                f"The rest data vary in too few locations ({sum(map(len, halves))} of "
                f"{space.size}). Use a finer atlas."
            )
        if len(halves) == 2 and all(map(len, networks)) and space.coordinates is not None:
            mirror_indices = regions.find_contralateral_indices(
                space.coordinates, halves[0], halves[1]
            )
            networks = pair_homologues(networks[0], networks[1], mirror_indices)
        self._set_maps(halves, networks, compute_subcortical_parts(principal, space, rng))
        self.space_ = space
        return self

    @overload
    def transform(self, summary: RestSummary, with_modes: bool = True) -> RestFeatures: ...

    @overload
    def transform(
        self, summary: Sequence[RestSummary], with_modes: bool = True
    ) -> list[RestFeatures]: ...

    def transform(
        self, summary: RestSummary | Sequence[RestSummary], with_modes: bool = True
    ) -> RestFeatures | list[RestFeatures]:
        """Return the features of one ``summary``, or a list of features for a sequence of them.

        Parcels are matched by name, and returned in the order of ``space_``. ``with_modes`` adds
        the modes, which only ``Stack`` requires. A summary in another space, or one that covers
        less than ``MIN_COVERAGE``, raises a ``DataError``.
        """
        check_is_fitted(self, "maps_")
        if isinstance(summary, RestSummary):
            return self._transform_subject(summary, with_modes, "summary")
        check_sequence(summary, "summary")
        indices = range(len(summary))
        return [self._transform_subject(summary[i], with_modes, f"summary[{i}]") for i in indices]

    def compute_coverage(self, summary: RestSummary) -> float:
        """Return the fraction of the networks' locations at which ``summary`` has data."""
        check_is_fitted(self, "maps_")
        summary = _align_summary(summary, self._get_training_space(), "summary")
        check_location_count(summary.space.size, len(self.hemispheres_), "summary")
        return float(summary.covered[self.hemispheres_ != NO_HEMISPHERE].mean())

    def _transform_subject(
        self, summary: RestSummary, with_modes: bool, label: str
    ) -> RestFeatures:
        summary = _align_summary(summary, self._get_training_space(), label)
        if (coverage := self.compute_coverage(summary)) < MIN_COVERAGE:
            raise DataError(
                f"The rest data in {label} cover only {coverage:.0%} of the model's locations. "
                "Check the run's brain mask and its registration to the template."
            )
        return compute_rest_features(
            summary, self.maps_, self.map_hemispheres_, self.hemispheres_, with_modes
        )

    def _compute_group_pca(
        self, summaries: Iterable[RestSummary]
    ) -> tuple[np.ndarray, Space, float]:
        """Return the principal maps, their space and the median volume count.

        The PCA is incremental (MIGP, Smith et al. 2014), and weights all subjects equally.
        """
        if not isinstance(summaries, Iterator):
            check_sequence(summaries, "summaries")
        blocks: list[np.ndarray] = []
        volume_counts: list[int] = []
        space = None
        for summary in summaries:  # enumerate would retain a summary while the next one is read.
            summary = _align_summary(summary, space, f"summaries[{len(volume_counts)}]")
            space = space or summary.space
            volume_counts.append(int(summary.n_volumes.max(initial=1)))
            blocks.append(
                approximate_principal_maps(summary.maps, self.subject_rank)
                / volume_counts[-1] ** 0.5
            )
            del summary
            if sum(map(len, blocks)) >= 2 * self.group_rank:
                blocks = [compute_principal_maps(np.vstack(blocks), self.group_rank)]
        if space is None:
            raise DataError("summaries is empty. Pass the rest data of at least one subject.")
        return np.vstack(blocks), space, float(np.median(volume_counts))

    def _set_maps(
        self, halves: list[np.ndarray], networks: list[np.ndarray], parts: np.ndarray
    ) -> None:
        n_locations, map_counts = parts.shape[1], [*map(len, networks), len(parts)]
        self.hemispheres_ = np.full(n_locations, NO_HEMISPHERE, np.int8)
        self.map_hemispheres_ = np.repeat([*range(len(halves)), NO_HEMISPHERE], map_counts)
        self.maps_ = np.zeros((sum(map_counts), n_locations), np.float32)
        self.maps_[self.map_hemispheres_ == NO_HEMISPHERE] = parts
        for index, (half, maps) in enumerate(zip(halves, networks, strict=True)):
            self.hemispheres_[half] = index
            self.maps_[np.ix_(self.map_hemispheres_ == index, half)] = maps


def _align_summary(summary: RestSummary, space: Space | None, label: str) -> RestSummary:
    check_subject_type(summary, RestSummary, label)
    summary = align_subject(summary, space, label)
    check_location_count(summary.space.size, (space or summary.space).size, label)
    return summary


def _choose_component_count(n_locations: int, n_volumes: float) -> int:
    """Return fewer components than the paper's if there are few locations or volumes."""
    return int(max(2, min(MAX_COMPONENTS, n_locations // 16, n_volumes // 12)))


def count_max_features(space: Space, n_volumes: float) -> int:
    """Return the feature count of a default basis in ``space`` if every component is paired.

    ``n_volumes`` is the number of rest volumes per subject.
    """
    n_networks = len(get_hemisphere_masks(space)) * _choose_component_count(space.size, n_volumes)
    return n_networks + sum(n_parts for _, n_parts in find_structures(space))


def pair_homologues(
    left: np.ndarray, right: np.ndarray, mirror_indices: np.ndarray
) -> list[np.ndarray]:
    """Return the components of ``left`` and ``right`` that are mutual best matches by Dice.

    Both are ``(components, locations)``, and are returned in matching order. ``mirror_indices``
    holds the right location that mirrors each left one. If under half of the components are
    paired, the hemispheres are not symmetric, and all components are returned.
    """
    left_masks, right_masks = (
        (maps > _ACTIVE_THRESHOLD).astype(np.float32) for maps in (left, right[:, mirror_indices])
    )
    totals = left_masks.sum(axis=1)[:, None] + right_masks.sum(axis=1)
    dice = divide_or_zero(2 * left_masks @ right_masks.T, totals)
    matches = dice.argmax(axis=1)
    is_paired = (dice.argmax(axis=0)[matches] == np.arange(len(left))) & (dice.max(axis=1) > 0)
    if is_paired.mean() < 0.5:
        return [left, right]
    return [left[is_paired], right[matches[is_paired]]]


def _orient_signs(maps: np.ndarray) -> np.ndarray:
    """Flip each map so that most of its suprathreshold values are positive."""
    balance = (maps > _ACTIVE_THRESHOLD).sum(axis=1) - (maps < -_ACTIVE_THRESHOLD).sum(axis=1)
    return np.where(balance[:, None] < 0, -maps, maps)


def compute_common_space(masks: Iterable[np.ndarray], grid: Space) -> Space:
    """Return the locations of ``grid`` that at least half of the subjects' ``masks`` cover."""
    coverage = RunningMean()
    for mask in masks:
        coverage.add(mask)
    return grid.select_locations(coverage.get_mean() >= 0.5)
