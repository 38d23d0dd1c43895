"""Weighted least squares in the cosine domain, where stationary noise is nearly uncorrelated."""

import numpy as np
from scipy import fft, linalg


class SpectralRegression:
    """A regression on a ``(volumes, regressors)`` ``design``, which may be rank-deficient.

    ``frequency_weights`` scale the cosine coefficients of design and data; None gives ordinary
    least squares. ``rank`` overrides the numerical rank of the design.
    """

    def __init__(
        self,
        design: np.ndarray,
        frequency_weights: np.ndarray | None = None,
        rank: int | None = None,
    ) -> None:
        self.design = design
        self._weights = np.ones(len(design)) if frequency_weights is None else frequency_weights
        coefficients = self._compute_weighted_dct(design)
        left, singular_values, right = linalg.svd(coefficients, full_matrices=False)
        self.rank = rank or int(np.count_nonzero(singular_values > 1e-10 * singular_values[0]))
        self._basis, self._right = left[:, : self.rank], right[: self.rank]
        self._singular_values = singular_values[: self.rank]
        self.degrees_of_freedom = len(design) - self.rank
        self.residual_fractions = (1 - (self._basis**2).sum(axis=1)).clip(1e-9)
        """One minus each frequency's leverage: its contribution to the degrees of freedom."""

    def is_estimable(self, contrast: np.ndarray) -> bool:
        """Return whether the ``(regressors,)`` ``contrast`` lies in the design's row space.

        It does not if its regressors are zero, or collinear with others.
        """
        return np.allclose(contrast @ self._right.T @ self._right, contrast, rtol=0, atol=1e-6)

    def compute_estimators(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the ``(contrasts, frequencies)`` weights that map coefficients to effects.

        ``contrasts`` is ``(contrasts, regressors)``.
        """
        return contrasts @ self._right.T / self._singular_values @ self._basis.T

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted cosine coefficients of ``values``, and their residuals.

        ``values`` is ``(volumes, locations)``, and both results are ``(frequencies, locations)``.
        """
        coefficients, basis = self._compute_weighted_dct(values), self._basis.astype(values.dtype)
        fitted = basis @ (basis.T @ coefficients)
        return coefficients, np.subtract(coefficients, fitted, out=fitted)

    def compute_residual_spectrum(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the expected squared residual at each frequency.

        ``spectrum`` holds the ``(frequencies,)`` variances of the weighted coefficients.
        """
        leaked = self._basis @ (self._basis.T * spectrum @ self._basis)
        expected = spectrum * (2 * self.residual_fractions - 1) + np.vecdot(leaked, self._basis)
        return expected.clip(1e-12 * spectrum)

    def _compute_weighted_dct(self, values: np.ndarray) -> np.ndarray:
        coefficients = fft.dct(values, axis=0, norm="ortho")
        coefficients *= self._weights[:, None].astype(values.dtype)
        return coefficients
