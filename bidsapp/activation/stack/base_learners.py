"""The stack's residual models, fitted to one set of training subjects."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from bidsapp.activation.estimator import MapTrainingSet
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.stack.learned_warps import FingerprintMatch, LearnedFlow
from bidsapp.activation.stack.mean_corrections import CORRECTION_NAMES, MeanCorrections
from bidsapp.activation.stack.ridges import LocalRidge, LocationRidge
from bidsapp.activation.stack.template import Deviation, GroupTemplate
from bidsapp.activation.stack.warps import SoftMatch, compute_flows, regress_out_networks
from bidsapp.activation.tiles import draw_tiles
from bidsapp.core.arrays import RunningMean, compute_sums_of_squares, divide_or_zero
from bidsapp.core.fitted import Fitted
from bidsapp.core.progress import track_progress

LEARNER_NAMES = (
    *("flow", "fine_flow", "broad_flow", "amplitude", "soft_match", "broad_soft_match"),
    *("local_ridge", "location_ridge", "learned_flow", "fingerprint_match"),
    *CORRECTION_NAMES,
)
N_SUBJECT_LEARNERS = len(LEARNER_NAMES) - len(CORRECTION_NAMES)
"""The leading learners depend on the subject. The others correct the mean map."""

_N_TILINGS = 3
_TILE_SIZE = 100
_BLOCK_SIZE = 50
_ALL_ROWS = slice(None)


class SpatialLayout:
    """The tilings of ``training_set``, drawn with ``rng``.

    They depend on no task map, so all folds use the same ones.
    """

    def __init__(self, training_set: MapTrainingSet, rng: np.random.Generator) -> None:
        space, coordinates = training_set.space, training_set.compute_coordinates()
        self.tilings = [draw_tiles(space, coordinates, _TILE_SIZE, rng) for _ in range(_N_TILINGS)]
        self.blocks = draw_tiles(space, coordinates, _BLOCK_SIZE, rng)
        self.soft_match = SoftMatch().fit(self.blocks, coordinates)


class BaseLearners(Fitted):
    """All residual models. Those that read rest data predict zero for an average subject."""

    stored_keys: ClassVar = {"warp_means_": "centres"}

    def __init__(self) -> None:
        self.template, self._soft_match = GroupTemplate(), SoftMatch()
        self._local_ridges = [LocalRidge() for _ in range(_N_TILINGS)]
        self._location_ridge, self._corrections = LocationRidge(), MeanCorrections()
        self._learned_flow, self._fingerprint_match = LearnedFlow(), FingerprintMatch()

    def fit(self, training_set: MapTrainingSet, layout: SpatialLayout, label: str) -> Self:
        """Fit to ``training_set`` on the tiles of ``layout``, logging progress under ``label``."""
        template, self._soft_match = self.template.fit(training_set), layout.soft_match
        ridges: list[LocalRidge | LocationRidge] = [*self._local_ridges, self._location_ridge]
        for ridge, tiles in zip(ridges, [*layout.tilings, layout.blocks], strict=True):
            ridge.initialise_sums(tiles, template)
        for learner in self._learned_flow, self._fingerprint_match, self._corrections:
            learner.initialise_sums(template)
        warp_means = RunningMean()
        for rest, maps in track_progress(label, training_set):
            subject = template.compute_deviation(rest)
            warp_means.add(np.array(self._compute_warps(subject)), subject.covered[:, None])
            residuals = np.nan_to_num(maps.T - template.maps_, copy=False)
            for ridge in ridges:
                ridge.add_subject(subject, residuals)
            self._learned_flow.add_subject(subject, residuals)
            self._fingerprint_match.add_subject(subject)
            self._corrections.add_subject(residuals)
        for ridge in ridges:
            ridge.solve_weights(len(training_set))
        self.warp_means_ = np.nan_to_num(warp_means.get_mean()).astype(np.float32)
        self._corrections.solve_weights(len(training_set), self.warp_means_[0])
        self._finish_learned_warps(training_set)
        return self

    def predict(self, rest: RestFeatures) -> np.ndarray:
        """Return ``(models, locations, maps)`` residuals for ``rest``, as in ``LEARNER_NAMES``."""
        subject = self.template.compute_deviation(rest)
        local = np.mean([ridge.predict(subject) for ridge in self._local_ridges], axis=0)
        ridges = local, self._location_ridge.predict(subject)
        learned = self._compute_learned_warps(subject) - self.learned_means_
        warps = self._compute_warps(subject)
        residuals = np.array([*warps, *ridges, *learned, *self._corrections.maps_])
        residuals[: len(self.warp_means_)] -= self.warp_means_
        return residuals

    def regress_out_mean(
        self, values: np.ndarray, mask: np.ndarray, rows: slice = _ALL_ROWS
    ) -> np.ndarray:
        """Return the ``rows`` of ``values`` with an offset and the mean map regressed out.

        ``values`` and ``mask`` are ``(locations, maps)``; the result is zero where ``mask`` is
        false. Both terms leave a correlation unchanged, but dominate the between-subject variance.
        """
        values, mean = (_centre_columns(x[rows], mask[rows]) for x in (values, self.template.maps_))
        slopes = divide_or_zero(np.einsum("vm,vm->m", values, mean), compute_sums_of_squares(mean))
        return values - slopes * mean

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the fitted arrays of all models by their stored keys, preceded by ``prefix``."""
        arrays = super().to_arrays(prefix)
        for name, component in self._get_components().items():
            arrays |= component.to_arrays(f"{prefix}{name}.")
        return arrays

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore all models from the ``arrays`` whose keys start with ``prefix``."""
        for name, component in self._get_components().items():
            component.set_arrays(arrays, f"{prefix}{name}.")
        return super().set_arrays(arrays, prefix)

    def _get_components(self) -> dict[str, Fitted]:
        return {
            "group": self.template,
            "match": self._soft_match,
            "location": self._location_ridge,
            "flow": self._learned_flow,
            "fingerprint": self._fingerprint_match,
            "corrections": self._corrections,
            **{f"local{index}": ridge for index, ridge in enumerate(self._local_ridges)},
        }

    def _finish_learned_warps(self, training_set: MapTrainingSet) -> None:
        """Their mean needs their weights, and so a second pass over the subjects."""
        self._learned_flow.solve_weights()
        self._fingerprint_match.solve_weights()
        means = RunningMean()
        for subject in map(self.template.compute_deviation, training_set.iterate_rest()):
            means.add(self._compute_learned_warps(subject), subject.covered[:, None])
        self.learned_means_ = np.nan_to_num(means.get_mean()).astype(np.float32)

    def _compute_learned_warps(self, subject: Deviation) -> np.ndarray:
        match = self._fingerprint_match.predict(subject, self.template)
        return np.array([self._learned_flow.predict(subject), match])

    def _compute_warps(self, subject: Deviation) -> list[np.ndarray]:
        maps = self.template.maps_
        matches = self._soft_match.predict(subject, self.template)
        flow, medium_flow, broad_flow = compute_flows(subject, maps)
        fine_flow = regress_out_networks(medium_flow, self.template)
        return [flow, fine_flow, broad_flow, maps * subject.log_amplitude, *matches]


def _centre_columns(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    values = np.where(mask, values, 0)
    means = divide_or_zero(values.sum(axis=0, dtype=float), mask.sum(axis=0))
    return (values - means.astype(values.dtype)) * mask
