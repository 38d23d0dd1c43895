"""ICA order estimation: the number of eigenvalues above the upper edge of the noise spectrum."""

import numpy as np
from scipy import fft, linalg, optimize

MAX_ORDER = 200

_MIN_SAMPLES = 1000
"""The effective sample count of a brain smoothed by about 11 mm. Strong motion gives the
eigenvalue spectrum of a still smaller sample, so without this bound it would be fitted as noise."""
_STOP_BAND_POWER = 0.03
"""A fraction of the mean power. Weaker frequencies were filtered out, and are ignored."""
_RIDGE = 0.01
_EDGE_MARGIN = 1.28  # Heteroscedastic noise has a longer tail than the Marchenko-Pastur law.


def estimate_order(gram: np.ndarray, location_count: int) -> int:
    """Return the ICA order from ``gram``, the ``(volumes, volumes)`` Gram matrix of a centred run.

    After temporal whitening, noise eigenvalues follow the Marchenko-Pastur law for an effective
    number of locations, which smoothing makes smaller than ``location_count``. That number and the
    noise level are fitted to the lower half of the eigenvalues.
    """
    eigenvalues = _compute_whitened_eigenvalues(gram)
    noise = _compute_noise_eigenvalues(
        len(eigenvalues), _fit_sample_count(eigenvalues, location_count)
    )
    upper_edge = _EDGE_MARGIN * noise[0] * np.median(eigenvalues) / np.median(noise)
    return int(np.clip(np.count_nonzero(eigenvalues > upper_edge), 1, MAX_ORDER))


def _compute_whitened_eigenvalues(gram: np.ndarray) -> np.ndarray:
    """Return the descending eigenvalues of ``gram``, with each frequency divided by its noise SD.

    Stationary noise is uncorrelated between frequencies, and components are not. So a frequency's
    noise is its residual after regression on the other frequencies.
    """
    covariance = fft.dctn(gram, norm="ortho")[1:, 1:]
    power = covariance.diagonal()
    has_power = power > _STOP_BAND_POWER * power.mean()
    covariance = covariance[np.ix_(has_power, has_power)]
    covariance += np.diag(_RIDGE * power[has_power])
    scale = np.sqrt(linalg.inv(covariance).diagonal())
    return linalg.eigvalsh(scale[:, None] * covariance * scale)[::-1]


def _fit_sample_count(eigenvalues: np.ndarray, location_count: int) -> float:
    """Return the sample size at which pure noise best fits the lower half of ``eigenvalues``."""
    size = len(eigenvalues)
    bulk = slice(size // 2, size - size // 20)

    def compute_misfit(log_sample_count: float) -> float:
        noise = _compute_noise_eigenvalues(size, np.exp(log_sample_count))
        return float(np.var(np.log(eigenvalues[bulk] / noise[bulk])))

    lower_bound = max(1.1 * size, min(_MIN_SAMPLES, location_count / 2))
    bounds = np.log([lower_bound, max(location_count, 1.1 * lower_bound)])
    fit = optimize.minimize_scalar(compute_misfit, bounds=bounds, method="bounded")
    return float(np.exp(fit.x))


def _compute_noise_eigenvalues(size: int, sample_count: float) -> np.ndarray:
    """Return the descending Marchenko-Pastur quantiles: the expected eigenvalues of white noise."""
    ratio = size / sample_count
    angles = np.linspace(0, np.pi, 2000)
    support = 1 + ratio + 2 * np.sqrt(ratio) * np.cos(angles)
    mass = np.cumsum(np.sin(angles) ** 2 / support)
    return np.interp((np.arange(size) + 0.5) / size, mass / mass[-1], support)
