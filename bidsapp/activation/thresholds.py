"""The paper's threshold for a task map: the median of the positive gamma of a mixture."""

from collections.abc import Iterable

import numpy as np
from scipy import special

from bidsapp.core.mixture import MAD_TO_SD, GaussianGammaMixture

_MIXTURE = GaussianGammaMixture(
    n_bins=160,
    n_iterations=200,  # Convergence is slow where the components overlap.
    initial_threshold=1.5,
    gamma_min_mean=1e-2,
    gamma_min_variance=1e-3,
    standardise_gammas=False,
)


def compute_upper_gamma_medians(maps: Iterable[np.ndarray]) -> np.ndarray:
    """Return a threshold for each of the 1-D ``maps``: infinity if its positive gamma is empty.

    Much of a task map can be active, so the gammas start at zero and may overlap the Gaussian.
    The fit depends on its initialisation, which is therefore fixed.
    """
    robust_sds, centres, counts = map(np.array, zip(*map(_compute_histogram, maps), strict=True))
    positive_counts = _MIXTURE.fit_responsibilities(centres, counts)[1] * counts
    shape, scale = _MIXTURE.fit_gamma(centres, positive_counts)
    medians = robust_sds * (scale * special.gammaincinv(shape, 0.5))[:, 0]
    return np.where(positive_counts.sum(axis=1) >= 0.5, medians, np.inf)


def _compute_histogram(values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the robust SD about zero, and the bin centres in that unit with their counts."""
    magnitudes = np.abs(values[values != 0])
    robust_sd = MAD_TO_SD * float(np.median(magnitudes)) if len(magnitudes) else 1.0
    return robust_sd, *_MIXTURE.compute_histogram(values / robust_sd)
