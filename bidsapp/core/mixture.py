"""Thresholding of statistical maps by a mixture of a Gaussian (null) and two gammas (tails)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

MAD_TO_SD = 1.4826

_MAX_SAMPLE_SIZE = 50_000  # Values from which the initial centre and robust SD are estimated.
_CLIP_LIMIT = 40.0  # In robust SDs. Larger values are certainly active, and would widen the bins.


@dataclass(frozen=True, kw_only=True)
class GaussianGammaMixture:
    """Expectation-maximisation on a histogram, so that its cost does not depend on a map's size.

    The components are the Gaussian, the positive gamma and the negative gamma, in that order.
    """

    n_bins: int
    n_iterations: int
    initial_threshold: float
    """In robust SDs. Bins beyond it are initially assigned to a gamma."""
    gamma_min_mean: float
    gamma_min_variance: float
    standardise_gammas: bool
    """Fit the gammas to z-scores under the current Gaussian, instead of to the values."""

    def compute_histogram(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bin centres and counts, both ``(bins,)``, of ``values`` in robust SDs."""
        counts, edges = np.histogram(values.clip(-_CLIP_LIMIT, _CLIP_LIMIT), self.n_bins)
        return (edges[1:] + edges[:-1]) / 2, counts

    def fit_responsibilities(self, centres: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the ``(3, ..., bins)`` posterior probability of each component in each bin.

        ``centres`` and ``counts`` are ``(..., bins)``. Each histogram is fitted independently.
        """
        limit = self.initial_threshold
        masks = [np.abs(centres) <= limit, centres > limit, centres < -limit]
        responsibilities = np.array(masks, dtype=float)
        for _ in range(self.n_iterations):
            log_joint = self._compute_log_joint(centres, responsibilities * counts)
            responsibilities = special.softmax(log_joint, axis=0)
        return responsibilities

    def fit_gamma(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shape and scale, both ``(..., 1)``, that match the moments of ``values``.

        ``values`` and their ``weights`` are ``(..., bins)``. The shape is at least 2, so that the
        density vanishes at zero.
        """
        mean, variance = _compute_moments(values, weights)
        mean = np.maximum(mean, self.gamma_min_mean)
        variance = np.minimum(np.maximum(variance, self.gamma_min_variance), mean**2 / 2)
        return mean**2 / variance, variance / mean

    def _compute_log_joint(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Fit each component to its weighted bins, and return log(mass x density)."""
        mean, variance = _compute_moments(values, weights[0])
        variance = np.maximum(variance, 1e-2)
        if self.standardise_gammas:
            values, mean, variance = (values - mean) / np.sqrt(variance), np.zeros(1), np.ones(1)
        log_densities = [
            -((values - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2,
            self._compute_gamma_log_density(values, weights[1]),
            self._compute_gamma_log_density(-values, weights[2]),
        ]
        return np.log(weights.sum(axis=-1, keepdims=True) + 1e-6) + log_densities

    def _compute_gamma_log_density(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shape, scale = self.fit_gamma(values, weights)
        x = values.clip(1e-12) / scale
        log_density = (shape - 1) * np.log(x) - x - special.gammaln(shape) - np.log(scale)
        return np.where(values > 0, log_density, -np.inf)


_SPARSE_MAP_MIXTURE = GaussianGammaMixture(
    n_bins=400,
    n_iterations=60,
    initial_threshold=2.5,
    gamma_min_mean=3.0,  # In null SDs. Stops a gamma from fitting the Gaussian's tail.
    gamma_min_variance=0.5,
    standardise_gammas=True,
)


def compute_active_probabilities(values: np.ndarray) -> np.ndarray:
    """Return the probability that each of the ``(locations,)`` ``values`` is from either gamma."""
    sample = values[:: 1 + len(values) // _MAX_SAMPLE_SIZE]
    median = np.median(sample)
    robust_sd = MAD_TO_SD * np.median(np.abs(sample - median))
    if robust_sd == 0:
        return (values != median).astype(float)
    scaled = (values - median) / robust_sd
    centres, counts = _SPARSE_MAP_MIXTURE.compute_histogram(scaled)
    responsibilities = _SPARSE_MAP_MIXTURE.fit_responsibilities(centres, counts)
    return np.interp(scaled, centres, 1 - responsibilities[0])


def threshold_map(values: np.ndarray) -> np.ndarray:
    """Return the ``(locations,)`` ``values``, with zero where null is more likely than active."""
    return np.where(compute_active_probabilities(values) > 0.5, values, 0)


def _compute_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and variance along the last axis, both ``(..., 1)``."""
    weights = weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-12)
    mean = np.vecdot(weights, values)[..., None]
    return mean, np.vecdot(weights, (values - mean) ** 2)[..., None]
