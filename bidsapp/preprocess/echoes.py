"""The T2*-weighted combination of echoes (Posse et al. 1999)."""

import numpy as np

_T2STAR_RANGE = 0.002, 0.5


def compute_echo_weights(means: np.ndarray, echo_times: np.ndarray) -> np.ndarray:
    """Return ``(echoes, voxels)`` weights that sum to 1, proportional to TE exp(-TE / T2*).

    T2* is fitted to the ``(echoes, voxels)`` ``means`` at ``(echoes,)`` ``echo_times``, in seconds.
    The log-linear fit is weighted by the squared signal, so that echoes in the noise floor do not
    bias it.
    """
    means = means.astype(float).clip(1e-6 * means.max())
    times, fit_weights = echo_times[:, None], means**2 / (means**2).sum(axis=0)
    centred = times - (fit_weights * times).sum(axis=0)
    rates = -(fit_weights * centred * np.log(means)).sum(axis=0)
    rates /= (fit_weights * centred**2).sum(axis=0)
    weights = times * np.exp(-times * rates.clip(1 / _T2STAR_RANGE[1], 1 / _T2STAR_RANGE[0]))
    return (weights / weights.sum(axis=0)).astype(np.float32)
