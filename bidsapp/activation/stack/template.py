"""The average training subject, and one subject's deviation from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from bidsapp.activation.estimator import MapTrainingSet, compute_nanmean
from bidsapp.activation.features import RestFeatures
from bidsapp.core.arrays import RunningMean, divide_or_zero
from bidsapp.core.fitted import Fitted
from bidsapp.errors import DataError


@dataclass(frozen=True, eq=False)
class Deviation:
    """A subject relative to the template. Arrays have a row per location; zero where uncovered."""

    features: np.ndarray
    log_amplitude: np.ndarray
    modes: np.ndarray
    """Scaled by the subject's amplitude relative to the group's."""
    covered: np.ndarray

    @cached_property
    def mode_gram(self) -> np.ndarray:
        """The ``(modes, modes)`` products of the modes."""
        return self.modes.T @ self.modes


class GroupTemplate(Fitted):
    """The mean ``maps_`` and ``features_``, with a row per location; zero where unobserved."""

    stored_keys: ClassVar = {"is_observed_": "known"}

    def fit(self, training_set: MapTrainingSet) -> Self:
        """Average the subjects of ``training_set``, and return the template."""
        maps = _compute_weighted_mean(training_set).T
        self.is_observed_, self.maps_ = np.isfinite(maps), np.ascontiguousarray(np.nan_to_num(maps))
        rest = compute_nanmean(map(_stack_amplitude_and_features, training_set.iterate_rest()))
        self.log_amplitude_, self.covered_ = np.nan_to_num(rest[0]), np.isfinite(rest[0])
        self.features_ = np.ascontiguousarray(np.nan_to_num(rest[1:]).T)
        gram = (self.features_.T @ self.features_).astype(float)
        self.inverse_gram_ = np.linalg.pinv(gram, rcond=1e-4, hermitian=True).astype(np.float32)
        return self

    def compute_deviation(self, rest: RestFeatures) -> Deviation:
        """Return the deviation of ``rest``. Raises a ``DataError`` if it has no modes."""
        if not len(rest.modes):
            raise DataError(
                "rest has 0 modes, and Stack requires them. Pass with_modes=True to "
                "GroupBasis.transform."
            )
        covered = rest.covered & self.covered_
        features = np.subtract(rest.connectivity.T, self.features_, order="C")
        log_amplitude = _compute_log_amplitude(rest) - self.log_amplitude_
        log_amplitude -= log_amplitude[covered].mean()
        features[~covered] = features[:, rest.missing_features] = log_amplitude[~covered] = 0
        log_amplitude = log_amplitude.clip(-1, 1)[:, None]  # Larger values are artefacts.
        modes = np.multiply(rest.modes.T, np.exp(log_amplitude) * covered[:, None], order="C")
        return Deviation(features, log_amplitude, modes, covered)


def _stack_amplitude_and_features(rest: RestFeatures) -> np.ndarray:
    values = np.vstack([_compute_log_amplitude(rest), rest.connectivity])
    values[1:][rest.missing_features] = np.nan
    return values


def _compute_log_amplitude(rest: RestFeatures) -> np.ndarray:
    """Centre within the subject, so that the result does not depend on the scanner's units."""
    log_amplitude = np.log(np.where(rest.covered, rest.amplitude, np.nan))
    return log_amplitude - np.nanmean(log_amplitude)


def _compute_weighted_mean(training_set: MapTrainingSet) -> np.ndarray:
    """Weight each subject's map by the inverse of its distance from the unweighted mean."""
    mean, weighted_mean = compute_nanmean(training_set.iterate_maps()), RunningMean()
    distances = np.array([_compute_rms(maps - mean) for maps in training_set.iterate_maps()])
    mean_distances = divide_or_zero(distances.sum(axis=0), np.count_nonzero(distances, axis=0))
    weights = np.where(distances > 0, divide_or_zero(mean_distances, distances).clip(max=2), 1)
    for maps, subject_weights in zip(training_set.iterate_maps(), weights, strict=True):
        weighted_mean.add(maps, subject_weights[:, None])
    return weighted_mean.get_mean().astype(np.float32)


def _compute_rms(maps: np.ndarray) -> np.ndarray:
    squares = np.nansum(np.square(maps, dtype=float), axis=1)
    return np.sqrt(divide_or_zero(squares, np.isfinite(maps).sum(axis=1)))
