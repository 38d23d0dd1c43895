"""``stack``: fits the residual models in folds, blends them, and measures out-of-fold accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.activation.estimator import MapModel, MapTrainingSet, compute_nanmean
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.held_out import HeldOutScores
from bidsapp.activation.stack.base_learners import (
    LEARNER_NAMES,
    N_SUBJECT_LEARNERS,
    BaseLearners,
    SpatialLayout,
)
from bidsapp.activation.stack.blend import Blend, compute_cross_products
from bidsapp.activation.stack.interval import PredictionInterval
from bidsapp.activation.stack.validation import OutOfFoldStatistics
from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.seeds import create_rng

_MAX_BLEND_LOCATIONS = 10_000


class IntervalPrediction(NamedTuple):
    """Predicted ``maps`` and their intervals' ``half_widths``, both ``(maps, locations)``.

    ``shrinkage``, at most 1, is the factor by which noisy rest data reduced the deviation.
    """

    maps: np.ndarray
    half_widths: np.ndarray
    shrinkage: float


@dataclass(frozen=True, eq=False)
class _Fold:
    learners: BaseLearners
    unweighted_mean: np.ndarray
    held_out: MapTrainingSet


@dataclass(eq=False, kw_only=True, repr=False)
class Stack(MapModel):
    """The group mean plus a non-negative blend of residual models.

    ``fit`` sets three results from the training subjects that an inner fold held out:
    ``reliability_`` and ``error_``, each ``(maps, locations)``, and ``correlations_``, the
    ``(2, maps)`` mean correlations of the model and of the group mean. The same subjects give
    ``held_out_``, and calibrate ``interval_``.
    """

    requires_modes: ClassVar[bool] = True
    stored_keys: ClassVar = {"median_deviation_rms_": "usual_size"}

    n_folds: int = field(default=5, metadata={"minimum": 2})
    """The maximum number of inner folds."""
    enough_held_out: int = field(default=80, metadata={"minimum": 0})
    """After two folds, no further fold is fitted once this many subjects were held out."""

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return all fitted arrays by their stored keys, each preceded by ``prefix``."""
        return (
            super().to_arrays(prefix)
            | self._learners.to_arrays(f"{prefix}members.")
            | self._blend.to_arrays(f"{prefix}blend.")
            | self.interval_.to_arrays(f"{prefix}interval.")
        )

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted model from the ``arrays`` whose keys start with ``prefix``."""
        self._learners = BaseLearners().set_arrays(arrays, f"{prefix}members.")
        self._blend = Blend().set_arrays(arrays, f"{prefix}blend.")
        self.interval_ = PredictionInterval().set_arrays(arrays, f"{prefix}interval.")
        return super().set_arrays(arrays, prefix)

    def predict_interval(self, rest: RestFeatures) -> IntervalPrediction:
        """Return the prediction for one subject's ``rest`` features, with its 90% interval.

        The interval is for the map that the subject would show, including its measurement noise.
        """
        check_is_fitted(self, "group_mean_")
        rest = self._align_subject(rest, "rest")
        maps, shrinkage = self._predict_with_shrinkage(rest)
        log_amplitude = self._learners.template.compute_deviation(rest).log_amplitude[:, 0]
        # The variance that a shrunken deviation no longer explains adds to the error.
        explained = np.nan_to_num(self.reliability_).mean(axis=1, keepdims=True).clip(0, 0.99)
        inflation = np.sqrt(1 + (1 - shrinkage) * explained / (1 - explained))
        half_widths = inflation * self.interval_.compute_half_widths(log_amplitude)
        maps, half_widths = (self._mask_missing(values, rest) for values in (maps, half_widths))
        return IntervalPrediction(maps, half_widths, shrinkage)

    def _fit(self, training_set: MapTrainingSet) -> None:
        layout = SpatialLayout(training_set, create_rng(self.seed, "tilings"))
        self.scales_ = _compute_map_sds(self.group_mean_)
        self._fit_blend(list(self._fit_folds(training_set, layout)))
        self._learners = BaseLearners().fit(training_set, layout, "Fitting stack")

    def _predict(self, rest: RestFeatures) -> np.ndarray:
        return self._predict_with_shrinkage(rest)[0]

    def _predict_with_shrinkage(self, rest: RestFeatures) -> tuple[np.ndarray, float]:
        mean, deviation = _predict_components(self._learners, self._blend, rest)
        # Short or noisy rest data inflate the deviation, so it is shrunk towards the mean.
        excess = max(1.0, self._compute_rms(deviation, rest) / float(self.median_deviation_rms_))
        return (mean + self.gain_[:, None] / excess**2 * deviation).T, excess**-2

    def _summarise_fit(self) -> dict[str, Any]:
        weights = dict(zip(LEARNER_NAMES, self._blend.weights_.round(4).tolist(), strict=True))
        return {"blend": weights, "n_held_out": int(self.n_held_out_)}

    def _fit_folds(self, training_set: MapTrainingSet, layout: SpatialLayout) -> Iterator[_Fold]:
        folds = training_set.split_folds(self.n_folds, create_rng(self.seed, "folds"))
        n_held_out = 0
        for count, (training, held_out) in enumerate(folds, 1):
            learners = BaseLearners().fit(training, layout, f"Fitting stack, inner fold {count}")
            yield _Fold(learners, compute_nanmean(training.iterate_maps()), held_out)
            n_held_out += len(held_out)
            if count > 1 and n_held_out >= self.enough_held_out:
                return

    def _fit_blend(self, folds: Sequence[_Fold]) -> None:
        """Fit the blend to all ``folds``, and score each fold with the blend of the others."""
        products, n_rows = map(np.array, zip(*map(self._sum_cross_products, folds), strict=True))
        total_products, total_rows = products.sum(axis=0), n_rows.sum()
        self._blend = Blend().fit(total_products, self.scales_, total_rows)
        statistics, rms_values = OutOfFoldStatistics(self.scales_), []
        scores = HeldOutScores().initialise_sums(self.space_)
        interval = PredictionInterval().initialise_sums(self.space_.size)
        for fold, fold_products, fold_rows in zip(folds, products, n_rows, strict=True):
            blend = Blend().fit(
                total_products - fold_products, self.scales_, total_rows - fold_rows
            )
            for rest, maps in fold.held_out:
                mean, deviation = _predict_components(fold.learners, blend, rest)
                baseline, predicted = fold.unweighted_mean, (mean + deviation).T
                observed = np.where(rest.covered & np.isfinite(baseline), maps, np.nan)
                rms_values.append(self._compute_rms(deviation, rest))
                statistics.add_subject(observed, mean.T, deviation.T)
                scores.add_subject(observed, predicted, baseline)
                log_amplitude = fold.learners.template.compute_deviation(rest).log_amplitude
                interval.add_subject(observed - predicted, log_amplitude[:, 0])
        self.held_out_, self.interval_ = scores.finish_sums(), interval.calibrate_widths()
        self.gain_ = statistics.compute_gain()
        self.correlations_ = self.held_out_.correlations_
        self.reliability_ = statistics.compute_reliability()
        self.error_ = statistics.compute_rmse()
        self.n_held_out_ = np.array(len(rms_values))
        self.median_deviation_rms_ = np.array(np.median(rms_values) + 1e-12)

    def _sum_cross_products(self, fold: _Fold) -> tuple[np.ndarray, int]:
        learners, total, n_rows = fold.learners, np.zeros(1), 0
        sample = slice(None, None, 1 + fold.held_out.space.size // _MAX_BLEND_LOCATIONS)
        for rest, maps in fold.held_out:
            mask = np.isfinite(maps.T) & learners.template.is_observed_ & rest.covered[:, None]
            residuals = [*learners.predict(rest), maps.T - learners.template.maps_]
            patterns = np.array([learners.regress_out_mean(x, mask, sample) for x in residuals])
            total = total + compute_cross_products(divide_or_zero(patterns, self.scales_))
            n_rows += patterns.shape[1]
        return total, n_rows

    def _compute_rms(self, deviation: np.ndarray, rest: RestFeatures) -> float:
        return float(np.sqrt(np.mean(divide_or_zero(deviation[rest.covered], self.scales_) ** 2)))


def _predict_components(
    learners: BaseLearners, blend: Blend, rest: RestFeatures
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrected mean and the subject's deviation from it, ``(locations, maps)``."""
    mask, residuals = learners.template.is_observed_ & rest.covered[:, None], learners.predict(rest)
    deviation, correction = (
        learners.regress_out_mean(blend.predict(residuals, models), mask) @ blend.mixing_
        for models in (slice(N_SUBJECT_LEARNERS), slice(N_SUBJECT_LEARNERS, None))
    )
    return learners.template.maps_ + correction, deviation


def _compute_map_sds(maps: np.ndarray) -> np.ndarray:
    """Return the SD of each map over its finite values."""
    return np.ma.masked_invalid(maps).std(axis=1).filled(0).astype(np.float32)
