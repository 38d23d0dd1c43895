"""Prediction intervals, calibrated on the errors in subjects that an inner fold held out."""

from typing import Self

import numpy as np

from bidsapp.core.arrays import RunningMean, divide_or_zero
from bidsapp.core.fitted import Fitted

COVERAGE = 0.9

_MAX_SAMPLED_LOCATIONS = 2000
_SEPARABLE_PRIOR = 30  # The weight of the map-by-location model of the variance, in subjects.
_EXPONENTS = np.linspace(0, 1, 11)


class PredictionInterval(Fitted):
    """The half-width of an interval that contains ``COVERAGE`` of the observed values.

    ``half_widths_``, ``(maps, locations)``, is that of an average subject. It is multiplied by the
    subject's relative rest amplitude to the power ``exponent_``. ``correlation_``,
    ``(maps, maps)``, is that of the errors, which a contrast's interval depends on.
    """

    def initialise_sums(self, n_locations: int) -> Self:
        """Reset the sums for maps of ``n_locations``, and return the object."""
        self._sample = slice(None, None, 1 + n_locations // _MAX_SAMPLED_LOCATIONS)
        self._errors, self._log_amplitudes = list[np.ndarray](), list[np.ndarray]()
        self._squares = RunningMean()
        return self

    def add_subject(self, errors: np.ndarray, log_amplitude: np.ndarray) -> None:
        """Add ``(maps, locations)`` ``errors``, and the relative ``(locations,)`` amplitudes.

        ``log_amplitude`` is that of a ``Deviation``.
        """
        self._squares.add(errors**2)
        self._errors.append(errors[:, self._sample].copy())
        self._log_amplitudes.append(log_amplitude[self._sample].copy())

    def calibrate_widths(self) -> Self:
        """Set the fitted arrays, free the sums, and return the object.

        Each subject's errors are standardised by the variance of the other subjects. Their
        ``COVERAGE`` quantile then scales the interval, as in conformal prediction.
        """
        errors, log_amplitudes = np.array(self._errors), np.array(self._log_amplitudes)[:, None]
        scores = _standardise_leaving_one_out(errors)
        self.exponent_ = np.array(_select_exponent(scores, log_amplitudes))
        scores = scores / np.exp(self.exponent_ * log_amplitudes)
        magnitudes = np.abs(scores[np.isfinite(scores)])
        quantile = np.quantile(magnitudes, COVERAGE) if len(magnitudes) else np.nan
        variance = _shrink_variance(self._squares.get_mean(), len(errors))
        self.half_widths_ = (quantile * np.sqrt(variance)).astype(np.float32)
        rows = np.nan_to_num(np.hstack(list(scores))).astype(float)
        products, overlaps = rows @ rows.T, np.square(rows) @ (rows != 0).T
        self.correlation_ = divide_or_zero(products, np.sqrt(overlaps * overlaps.T))
        del self._sample, self._errors, self._log_amplitudes, self._squares
        return self

    def compute_half_widths(self, log_amplitude: np.ndarray) -> np.ndarray:
        """Return ``(maps, locations)`` half-widths for the ``(locations,)`` ``log_amplitude``."""
        return self.half_widths_ * np.exp(float(self.exponent_) * log_amplitude)

    def combine_half_widths(self, half_widths: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the ``(locations,)`` half-widths of the contrast with ``(maps,)`` ``weights``.

        ``half_widths`` are those of the maps, ``(maps, locations)``.
        """
        indices = np.flatnonzero(weights)
        terms = weights[indices, None] * half_widths[indices]
        correlation = self.correlation_[np.ix_(indices, indices)]
        return np.sqrt(np.sum(terms * (correlation @ terms), axis=0).clip(0))


def _shrink_variance(variance: np.ndarray, subject_count: int) -> np.ndarray:
    """Shrink ``(maps, locations)`` towards the product of a map's and a location's factor."""
    masked = np.ma.masked_invalid(variance)
    by_map = masked.mean(axis=1, keepdims=True)
    separable = (by_map * (masked / by_map).mean(axis=0).filled(1)).filled(np.nan)
    weight = subject_count / (subject_count + _SEPARABLE_PRIOR)
    return np.where(np.isfinite(variance), weight * variance + (1 - weight) * separable, separable)


def _standardise_leaving_one_out(errors: np.ndarray) -> np.ndarray:
    """Divide ``(subjects, maps, locations)`` ``errors`` by the other subjects' SD."""
    squares, is_finite = np.nan_to_num(errors).astype(float) ** 2, np.isfinite(errors)
    total, counts, scores = squares.sum(axis=0), is_finite.sum(axis=0), np.empty_like(errors)
    for index in range(len(errors)):
        others = counts - is_finite[index]
        variance = (total - squares[index]).clip(0) / np.where(others > 0, others, np.nan)
        variance = _shrink_variance(variance, len(errors) - 1)
        scores[index] = errors[index] / np.sqrt(np.where(variance > 0, variance, np.nan))
    return scores


def _select_exponent(scores: np.ndarray, log_amplitudes: np.ndarray) -> float:
    """Return the exponent with the highest Laplace likelihood, which is robust to outliers."""
    if not (is_finite := np.isfinite(scores)).any():
        return 0.0
    magnitudes = np.abs(scores[is_finite])
    logs = np.broadcast_to(log_amplitudes, scores.shape)[is_finite]
    losses = [np.mean(magnitudes * np.exp(b * (logs.mean() - logs))) for b in _EXPONENTS]
    return float(_EXPONENTS[np.argmin(losses)])
