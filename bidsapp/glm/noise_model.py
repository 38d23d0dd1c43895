"""Effects and their variances under noise whose spectrum differs between locations.

All locations share one prewhitening, by their pooled residual spectrum. Each location's deviation
from that spectrum is measured in a few bands, and shrunk towards the others' by empirical Bayes.
The uncertainty that remains in a contrast's variance sets its degrees of freedom.
"""

import numpy as np
from scipy import linalg, special

from bidsapp.core.arrays import compute_sums_of_squares, divide_or_zero
from bidsapp.glm.regression import SpectralRegression

NOISE_MODEL = "spectral"

_POOLED_BAND_SAMPLES, _POOLED_BAND_GROWTH = 60.0, 1.15
"""Degrees of freedom in the pooled spectrum's first band, over all independent locations."""
_LOCAL_BAND_SAMPLES, _LOCAL_BAND_GROWTH = 8.0, 1.5
_SPECTRUM_FLOOR = 0.2
"""Relative to the noise at the task's frequencies. A stop band has neither noise nor signal."""
_SCALE_PRIOR_VARIANCE = 100.0  # Of a location's log variance, which is not shrunk.
_MAX_CORRELATED_LOCATIONS = 400
_MIN_POWER = 1e-30


class NoiseModel:
    """A noise model calibrated on a run's ``(volumes, locations)`` ``sample``.

    No location of the sample may be constant. ``ols`` is the design's unweighted regression, whose
    first ``condition_count`` columns are the task's. ``contrasts`` is ``(contrasts, regressors)``.
    """

    def __init__(
        self,
        ols: SpectralRegression,
        condition_count: int,
        contrasts: np.ndarray,
        sample: np.ndarray,
    ) -> None:
        residuals = ols.fit(sample)[1]
        residuals = divide_or_zero(residuals, np.sqrt(compute_sums_of_squares(residuals)))
        location_count = _count_independent_locations(residuals)
        spectrum = _estimate_pooled_spectrum(residuals, ols.residual_fractions, location_count)
        floor = _SPECTRUM_FLOOR * _average_over_task(spectrum, ols, condition_count)
        weights = (spectrum + floor) ** -0.5
        self._regression = SpectralRegression(ols.design, weights, ols.rank)
        spectrum = spectrum * weights**2
        bands = self._set_bands(spectrum)
        covariance = self._fit_prior(self._regression.fit(sample)[1], location_count)
        self._estimators = self._regression.compute_estimators(contrasts)
        self._set_variance_weights((self._estimators**2 * spectrum) @ bands.T, covariance)

    def estimate_effects(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the effects in the ``(volumes, locations)`` ``values``, and their variances.

        Both are ``(contrasts, locations)``. An effect divided by its standard error has a t
        distribution with ``degrees_of_freedom``.
        """
        coefficients, residuals = self._regression.fit(values)
        deviations = self._measure_bands(residuals) - self._prior_mean
        levels = self._level_weights @ deviations
        powers = np.exp(self._prior_mean + levels + self._gain @ (deviations - levels))
        return self._estimators.astype(values.dtype) @ coefficients, self._variance_weights @ powers

    def _set_bands(self, spectrum: np.ndarray) -> np.ndarray:
        """Set the local bands, and return their ``(bands, frequencies)`` indicators."""
        fractions = self._regression.residual_fractions
        expected = self._regression.compute_residual_spectrum(spectrum)
        bands = _make_bands(fractions, _LOCAL_BAND_SAMPLES, _LOCAL_BAND_GROWTH)
        self._band_averages = bands / (bands @ expected)[:, None]
        self._band_dof = (bands @ expected) ** 2 / (bands @ (expected**2 / fractions))
        return bands

    def _measure_bands(self, residuals: np.ndarray) -> np.ndarray:
        """Return unbiased ``(bands, locations)`` log powers, relative to the pooled spectrum."""
        powers = self._band_averages.astype(residuals.dtype) @ residuals**2
        return np.log(powers.clip(_MIN_POWER)) - _compute_log_bias(self._band_dof)[:, None]

    def _fit_prior(self, residuals: np.ndarray, location_count: float) -> np.ndarray:
        """Fit the prior, and return the posterior covariance of a location's log powers."""
        log_powers = self._measure_bands(residuals)
        variances = special.polygamma(1, self._band_dof / 2)
        self._level_weights = 1 / variances / (1 / variances).sum()
        shapes = log_powers - self._level_weights @ log_powers
        self._prior_mean = shapes.mean(axis=1, keepdims=True)
        scores = (shapes - self._prior_mean) / np.sqrt(variances)[:, None]
        divisor = scores.shape[1] * max(1 - 1 / location_count, 0.1)
        eigenvalues, axes = linalg.eigh(scores @ scores.T / divisor)
        axes *= np.sqrt(variances)[:, None]
        prior = (axes * (eigenvalues - 1).clip(0)) @ axes.T + _SCALE_PRIOR_VARIANCE
        self._gain = prior @ linalg.inv(prior + np.diag(variances))
        shrinkage = np.eye(len(variances)) - self._gain
        return self._gain * variances + (shrinkage * variances) @ shrinkage.T / location_count

    def _set_variance_weights(self, loadings: np.ndarray, covariance: np.ndarray) -> None:
        """Match a scaled chi-square to the posterior of each variance, ``loadings @ powers``."""
        fractions = loadings * np.exp(self._prior_mean.T)
        fractions /= fractions.sum(axis=1, keepdims=True)
        log_variances = np.vecdot(fractions @ covariance, fractions)
        self.degrees_of_freedom = np.minimum(1 + 2 / log_variances, self._band_dof.sum())
        offsets = _compute_log_bias(self.degrees_of_freedom) - log_variances / 2
        self._variance_weights = loadings * np.exp(offsets[:, None] + covariance.diagonal() / 2)


def _count_independent_locations(residuals: np.ndarray) -> float:
    """Return the inverse mean squared correlation of unit-length ``residuals``, net of chance."""
    sample = residuals[:, :: 1 + residuals.shape[1] // _MAX_CORRELATED_LOCATIONS]
    null_expectation = (1 - 1 / sample.shape[1]) * ((sample**2).mean(axis=1) ** 2).sum()
    mean_square = ((sample.T @ sample) ** 2).mean() - null_expectation
    return float(1 / max(mean_square, 1 / residuals.shape[1]))


def _estimate_pooled_spectrum(
    residuals: np.ndarray, fractions: np.ndarray, location_count: float
) -> np.ndarray:
    """Return the geometric mean over locations, interpolated between bands on log-log axes."""
    first_width = max(2, _POOLED_BAND_SAMPLES / location_count)
    bands = _make_bands(fractions, first_width, _POOLED_BAND_GROWTH)
    dof = bands @ fractions
    log_powers = np.log((bands @ residuals**2).clip(_MIN_POWER) / dof[:, None]).mean(axis=1)
    log_frequencies = np.log1p(np.arange(len(fractions)))
    centres = bands @ (log_frequencies * fractions) / dof
    return np.exp(np.interp(log_frequencies, centres, log_powers - _compute_log_bias(dof)))


def _average_over_task(
    spectrum: np.ndarray, ols: SpectralRegression, condition_count: int
) -> float:
    """Return the mean of ``spectrum`` at the frequencies that the conditions are estimated from."""
    loadings = ols.compute_estimators(np.eye(condition_count, ols.design.shape[1])) ** 2
    loadings = divide_or_zero(loadings, loadings.sum(axis=1, keepdims=True))
    return float(np.average(spectrum, weights=loadings.sum(axis=0)))


def _make_bands(fractions: np.ndarray, first_width: float, growth: float) -> np.ndarray:
    """Return ``(bands, frequencies)`` indicators. Widths, in degrees of freedom, grow upwards."""
    totals, widths = np.cumsum(fractions), first_width * growth ** np.arange(100)
    edges = np.cumsum(widths)
    edges = edges[edges + widths <= totals[-1]]
    return np.eye(len(edges) + 1)[:, edges.searchsorted(totals - fractions / 2)]


def _compute_log_bias(degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return the mean logarithm of a chi-square variable divided by its ``degrees_of_freedom``."""
    return special.digamma(degrees_of_freedom / 2) - np.log(degrees_of_freedom / 2)
