"""ICA-AROMA's four features, classification rule and noise removal (Pruim et al. 2015)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsapp.core.arrays import divide_or_zero
from bidsapp.denoise.temporal import LinearProjection

FEATURES = ("motion_correlation", "edge_fraction", "high_frequency_content", "csf_fraction")
MAX_CSF_FRACTION = 0.10
MAX_HIGH_FREQUENCY = 0.35
HYPERPLANE = (-19.9751070082159, 9.95127547670627, 24.8333160239175)
"""Intercept, weight of the motion correlation, weight of the edge fraction."""

CLASSIFICATION_RULE = (
    f"A component is noise if csf_fraction > {MAX_CSF_FRACTION}, or high_frequency_content > "
    f"{MAX_HIGH_FREQUENCY}, or {HYPERPLANE[1]:.3f} motion_correlation + {HYPERPLANE[2]:.3f} "
    f"edge_fraction > {-HYPERPLANE[0]:.3f}."
)


class AromaMasks(NamedTuple):
    """Boolean masks over a run's locations: ``csf``, the brain's ``edge``, and ``outside`` it."""

    csf: np.ndarray
    edge: np.ndarray
    outside: np.ndarray


def compute_component_features(
    mixing: np.ndarray,
    thresholded_maps: np.ndarray,
    motion: np.ndarray,
    masks: AromaMasks | None,
    repetition_time: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return a table of the ``FEATURES``, with a row for each component, numbered from 1.

    ``mixing`` is ``(volumes, components)``, ``thresholded_maps`` is ``(components, locations)``,
    ``motion`` is ``(volumes, 6)``, and ``repetition_time`` is in seconds. If ``masks`` is None, the
    spatial features are NaN. ``rng`` draws the subsets for the motion correlation.
    """
    edge, csf = compute_spatial_fractions(thresholded_maps, masks) if masks else (np.nan, np.nan)
    values = (
        compute_motion_correlation(mixing, motion, rng),
        edge,
        compute_high_frequency_content(mixing, repetition_time),
        csf,
    )
    index = pd.RangeIndex(1, mixing.shape[1] + 1, name="component")
    return pd.DataFrame(dict(zip(FEATURES, values, strict=True)), index)


def classify_components(features: pd.DataFrame) -> pd.DataFrame:
    """Return ``features`` with ``label`` and ``reason`` columns. NaN meets no criterion."""
    reasons = find_noise_reasons(*(features[name].to_numpy() for name in FEATURES))
    labels = ["noise" if reason else "signal" for reason in reasons]
    return features.assign(label=labels, reason=np.array([r or None for r in reasons], object))


def compute_motion_correlation(
    mixing: np.ndarray, motion: np.ndarray, rng: np.random.Generator, n_subsets: int = 1000
) -> np.ndarray:
    """Return each component's maximum |r| with 36 motion regressors, ``(components,)``.

    ``mixing`` is ``(volumes, components)`` and ``motion`` is ``(volumes, 6)``. The maximum also
    covers the correlations of their squares. It is averaged over ``n_subsets`` subsets of 90% of
    the volumes, drawn from ``rng``.
    """
    model = np.hstack([motion, np.diff(motion, axis=0, prepend=motion[:1])])
    padded = np.pad(model, ((1, 1), (0, 0)))
    model = np.hstack([model, padded[:-2], padded[2:]])
    n_volumes = len(mixing)
    subsets = rng.permuted(np.tile(np.arange(n_volumes), (n_subsets, 1)), axis=1)
    subsets = (subsets < round(0.9 * n_volumes)).astype(float)
    max_correlation = np.maximum(
        _compute_max_correlation(mixing, model, subsets),
        _compute_max_correlation(mixing**2, model**2, subsets),
    )
    return max_correlation.mean(axis=0)


def _compute_max_correlation(
    time_courses: np.ndarray, model: np.ndarray, subsets: np.ndarray
) -> np.ndarray:
    """Return the maximum |r| with any ``model`` column, ``(subsets, components)``.

    Each row of ``subsets`` is a 0/1 indicator over volumes.
    """
    weights = subsets / subsets[0].sum()

    def compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, square = weights @ values, weights @ values**2
        variance = square - mean**2
        return mean, np.sqrt(np.where(variance > 1e-10 * square, variance, 0))

    time_courses, model = time_courses - time_courses.mean(axis=0), model - model.mean(axis=0)
    component_mean, component_sd = compute_moments(time_courses)
    model_mean, model_sd = compute_moments(model)
    max_correlation = np.zeros_like(component_mean)
    for j in range(model.shape[1]):
        covariance = weights @ (time_courses * model[:, [j]]) - component_mean * model_mean[:, [j]]
        r = divide_or_zero(np.abs(covariance), component_sd * model_sd[:, [j]])
        max_correlation = np.maximum(max_correlation, r)
    return max_correlation


def compute_high_frequency_content(mixing: np.ndarray, repetition_time: float) -> np.ndarray:
    """Return each component's median frequency above 0.01 Hz, from 0 (0.01 Hz) to 1 (Nyquist).

    ``mixing`` is ``(volumes, components)``, and ``repetition_time`` is in seconds.
    """
    power = np.abs(np.fft.rfft(mixing, axis=0)[1:]) ** 2
    nyquist = 0.5 / repetition_time
    frequencies = nyquist * np.arange(1, len(power) + 1) / len(power)
    in_band = frequencies > 0.01
    power_cdf = divide_or_zero(np.cumsum(power[in_band], axis=0), power[in_band].sum(axis=0))
    median_frequency = frequencies[in_band][np.abs(power_cdf - 0.5).argmin(axis=0)]
    return (median_frequency - 0.01) / (nyquist - 0.01)


def compute_spatial_fractions(
    thresholded_maps: np.ndarray, masks: AromaMasks
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edge fraction and the CSF fraction of each map's summed |z|.

    ``thresholded_maps`` is ``(components, locations)``, over the same locations as ``masks``.
    """
    weight = np.abs(thresholded_maps)
    total = weight.sum(axis=1, dtype=float)
    csf, edge, outside = (weight.sum(axis=1, dtype=float, where=mask) for mask in masks)
    return divide_or_zero(edge + outside, total - csf), divide_or_zero(csf, total)


def find_noise_reasons(
    motion: np.ndarray, edge: np.ndarray, high_frequency: np.ndarray, csf: np.ndarray
) -> list[str]:
    """Return the noise criteria that each component meets, joined by ``+``; empty for signal.

    ``motion``, ``edge``, ``high_frequency`` and ``csf`` are the ``(components,)`` ``FEATURES``.
    """
    criteria = {
        "motion_edge": HYPERPLANE[0] + HYPERPLANE[1] * motion + HYPERPLANE[2] * edge > 0,
        "high_frequency": high_frequency > MAX_HIGH_FREQUENCY,
        "csf": csf > MAX_CSF_FRACTION,
    }
    return ["+".join(name for name, mask in criteria.items() if mask[i]) for i in range(len(csf))]


def create_noise_projection(
    mixing: np.ndarray, is_noise: np.ndarray, aggressive: bool
) -> LinearProjection:
    """Return the projection onto the noise components. Subtracting it preserves the mean.

    ``mixing`` is ``(volumes, components)``, and the boolean ``is_noise`` selects its noise columns.
    If ``aggressive``, only those are fitted. Otherwise all components are fitted and the noise ones
    subtracted, which preserves variance that is shared with signal.
    """
    centred = mixing - mixing.mean(axis=0)
    noise = centred[:, is_noise]
    return LinearProjection(
        noise, np.linalg.pinv(noise) if aggressive else np.linalg.pinv(centred)[is_noise]
    )
