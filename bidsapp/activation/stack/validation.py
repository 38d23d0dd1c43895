"""Statistics of out-of-fold predictions, accumulated one subject at a time."""

import numpy as np

from bidsapp.core.arrays import RunningMean, divide_or_zero

_GAIN_PRIOR = 2.0  # In multiples of the sum of squares at an average location.


class OutOfFoldStatistics:
    """Running sums over held-out subjects. ``scales`` holds the SD of each map."""

    def __init__(self, scales: np.ndarray) -> None:
        self._scales = scales[:, None]
        self._squared_errors = RunningMean()
        self._slope_sums = np.zeros(1)

    def add_subject(self, observed: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> None:
        """Compare ``observed`` with the prediction ``mean + deviation`` and with ``mean``.

        All are ``(maps, locations)``.
        """
        predictions = mean + deviation, mean
        self._squared_errors.add(np.array([(observed - maps) ** 2 for maps in predictions]))
        x, y = (divide_or_zero(maps, self._scales) for maps in (deviation, observed - mean))
        products = np.where(np.isfinite(observed), x * np.array([y, x]), 0)
        self._slope_sums = self._slope_sums + products.sum(axis=1)

    def compute_gain(self) -> np.ndarray:
        """Return each location's slope of residuals on predicted deviations, shrunk towards 1."""
        products, squares = self._slope_sums
        prior = _GAIN_PRIOR * squares.mean() + 1e-12
        return ((products + prior) / (squares + prior)).clip(0, 2).astype(np.float32)

    def compute_reliability(self) -> np.ndarray:
        """Return the ``(maps, locations)`` fraction of the mean's squared error removed."""
        model, baseline = self._squared_errors.get_mean()
        return divide_or_zero(baseline - model, baseline).astype(np.float32)

    def compute_rmse(self) -> np.ndarray:
        """Return the model's ``(maps, locations)`` root mean square error."""
        return np.sqrt(self._squared_errors.get_mean()[0]).astype(np.float32)
