"""Detrending, filtering and confound regression. All are linear, and so commute with averaging."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft, linalg, signal

from bidsapp.core.arrays import iterate_column_blocks, normalise_columns
from bidsapp.errors import DataError

type Band = tuple[float, float]

MIN_VOLUMES = 34
"""Shorter runs have almost no degrees of freedom after the default confounds."""


@dataclass(frozen=True, eq=False)
class LinearProjection:
    """A linear projection over time, with fitted values ``time_courses @ weights @ values``."""

    time_courses: np.ndarray
    """``(volumes, k)``."""
    weights: np.ndarray
    """``(k, volumes)``."""

    @classmethod
    def from_regressors(cls, regressors: np.ndarray) -> LinearProjection:
        """Return the least-squares projection onto ``(volumes, k)`` ``regressors``.

        Zero and linearly dependent regressors are ignored.
        """
        vectors, singular_values, _ = linalg.svd(regressors, full_matrices=False)
        basis = vectors[:, singular_values > 1e-9]
        return cls(basis, basis.T)

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return ``(volumes, n)`` ``values`` minus their projection, as a new array."""
        coefficients = self.weights.astype(values.dtype) @ values
        fitted = self.time_courses.astype(values.dtype) @ coefficients
        return np.subtract(values, fitted, out=fitted)


class Cleaner:
    """Removes ``noise``, interpolates censored volumes, detrends, filters, regresses confounds.

    ``confounds`` is ``(volumes, k)``, and the boolean ``sample_mask`` marks the uncensored volumes.
    ``repetition_time`` is in seconds, and ``band`` is the pass band in Hz, or None for no filter.
    The confounds are processed like the data before they are fitted, so that regression cannot
    reintroduce what the earlier steps removed.
    """

    def __init__(
        self,
        noise: LinearProjection,
        confounds: np.ndarray,
        sample_mask: np.ndarray,
        repetition_time: float,
        band: Band | None = None,
    ) -> None:
        self._noise, self._sample_mask = noise, sample_mask
        self._trend = LinearProjection.from_regressors(
            np.vander(np.linspace(-1, 1, len(sample_mask)), 2)
        )
        self._filter = None if band is None else design_bandpass_filter(band, repetition_time)
        nuisance = self._preprocess_values(normalise_columns(confounds))
        self._nuisance = LinearProjection.from_regressors(nuisance - nuisance.mean(axis=0))

    def clean_uncensored_volumes(self, values: np.ndarray) -> np.ndarray:
        """Return ``(volumes, n)`` ``values`` cleaned, without the censored rows."""
        return self._nuisance.compute_residuals(self._preprocess_values(values))

    def clean_all_volumes(self, values: np.ndarray) -> np.ndarray:
        """Return ``(volumes, n)`` ``values`` cleaned, with NaN in the censored rows."""
        cleaned = np.full_like(values, np.nan)
        for block in iterate_column_blocks(values.shape[1]):
            cleaned[self._sample_mask, block] = self.clean_uncensored_volumes(values[:, block])
        return cleaned

    def _preprocess_values(self, values: np.ndarray) -> np.ndarray:
        values = _interpolate_censored_volumes(
            self._noise.compute_residuals(values), self._sample_mask
        )
        values = self._trend.compute_residuals(values)
        if self._filter is not None:
            values = filter_zero_phase(self._filter, values)
        return values if self._sample_mask.all() else values[self._sample_mask]


def _interpolate_censored_volumes(values: np.ndarray, sample_mask: np.ndarray) -> np.ndarray:
    """Overwrite censored rows by linear interpolation, with constant extrapolation at both ends."""
    indices = np.flatnonzero(sample_mask)
    positions = np.interp(np.flatnonzero(~sample_mask), indices, np.arange(len(indices)))
    before = values[indices[np.floor(positions).astype(int)]]
    after = values[indices[np.ceil(positions).astype(int)]]
    values[~sample_mask] = before + (after - before) * (positions % 1)[:, None]
    return values


def filter_zero_phase(sections: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return ``(volumes, n)`` ``values`` filtered forwards and backwards by ``sections``.

    ``sections`` are second-order sections. The cosine transform implies an infinite even extension
    at both ends. The conventional odd extension would be offset by twice the end volume's noise.
    """
    frequencies = np.pi * np.arange(len(values)) / len(values)
    gains = np.abs(signal.freqz_sos(sections, frequencies)[1]) ** 2
    return fft.idct(fft.dct(values, axis=0) * gains[:, None].astype(values.dtype), axis=0)


@cache
def design_bandpass_filter(band: Band, repetition_time: float) -> np.ndarray:
    """Return a fifth-order filter with the pass band ``band`` in Hz, as second-order sections.

    ``repetition_time`` is in seconds. An edge at zero gives a low-pass, and one at or above the
    Nyquist frequency a high-pass. Raises ``DataError`` if neither edge lies in between.
    """
    (low, high), nyquist = band, 0.5 / repetition_time
    if low >= nyquist or (low == 0 and high >= nyquist):
        raise DataError(
            f"The band {low:g}-{high:g} Hz has no edge between 0 and the run's Nyquist frequency "
            f"of {nyquist:.3g} Hz. Change --bandpass, or pass --no-bandpass."
        )
    if low == 0:
        return signal.butter(5, high / nyquist, "lowpass", output="sos")
    if high >= nyquist:
        return signal.butter(5, low / nyquist, "highpass", output="sos")
    return signal.butter(5, [low / nyquist, high / nyquist], "bandpass", output="sos")


@dataclass(frozen=True)
class DegreesOfFreedom:
    """A run's count of ``volumes``, and the degrees of freedom that each cleaning step removes.

    The field names are stored, as the ``dof_*`` columns of the quality table.
    """

    volumes: int
    censored: int
    filter: int
    """Lost to the band-pass, which preserves 2 x bandwidth x duration, or else to detrending."""
    confounds: int
    aggressive_components: int

    @classmethod
    def from_sample_mask(
        cls,
        sample_mask: np.ndarray,
        repetition_time: float,
        band: Band | None,
        n_confounds: int,
        n_aggressive: int,
    ) -> DegreesOfFreedom:
        """Count the degrees of freedom of a run whose uncensored volumes are ``sample_mask``.

        ``repetition_time`` is in seconds, and ``band`` is the pass band in Hz, or None.
        ``n_confounds`` regressors and ``n_aggressive`` aggressively removed components cost one
        each.
        """
        n_volumes, n_uncensored = len(sample_mask), int(sample_mask.sum())
        n_filtered = 2
        if band is not None:
            bandwidth = min(band[1], 0.5 / repetition_time) - band[0]
            n_filtered = n_uncensored - round(2 * bandwidth * n_uncensored * repetition_time)
        return cls(n_volumes, n_volumes - n_uncensored, n_filtered, n_confounds, n_aggressive)

    @property
    def remaining(self) -> int:
        """The degrees of freedom that remain after cleaning."""
        n_lost = self.censored + self.filter + self.confounds + self.aggressive_components
        return self.volumes - n_lost

    def __str__(self) -> str:
        return (
            f"{self.volumes} volumes - {self.censored} censored - {self.filter} filtered out - "
            f"{self.confounds} confounds - {self.aggressive_components} aggressively removed "
            f"components = {self.remaining}"
        )
