"""The observations of the hidden Markov model: a few features of unit variance for each volume."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bidsapp.core.decomposition import compute_principal_maps
from bidsapp.core.fitted import Fitted
from bidsapp.states import embedding
from bidsapp.states.runs import StandardisedRun

_N_ACTIVATION_FEATURES = 10
_N_VOLUME_FEATURES = 20
_N_WINDOW_FEATURES = 10


class ActivationFeatures(Fitted):
    """The group's leading principal components at their relative variances.

    With a spherical covariance, states differ along the directions that carry most variance, which
    subjects share. A full covariance weights all directions equally, and on nearly Gaussian data
    its optimum follows the noise of the sample.
    """

    name, covariance_type = "activation", "spherical"

    def fit(self, connectivity: np.ndarray, runs: Sequence[StandardisedRun]) -> Self:
        """Fit the axes to the group's ``connectivity``. ``runs`` is ignored."""
        self.axes_ = embedding.compute_leading_axes(connectivity, _N_ACTIVATION_FEATURES)
        return self

    def transform(self, run: StandardisedRun) -> np.ndarray:
        """Return the ``(volumes, features)`` of ``run``, NaN for censored volumes.

        They have a mean square of 1 in every run, so that no state stands for a subject's scale.
        """
        components = run.values @ self.axes_
        return run.restore_censored_rows(components / max(components.std(), 1e-12))


class VolumeFeatures(Fitted):
    """The group's leading principal components, whitened in each run.

    Without whitening, the states' covariances tell subjects apart. Models before format 7 lack
    ``is_whitened_``, and were fitted without it.
    """

    name, covariance_type = "volumes", "full"

    def fit(self, connectivity: np.ndarray, runs: Sequence[StandardisedRun]) -> Self:
        """Fit the axes to the group's ``connectivity``. ``runs`` is ignored."""
        axes = embedding.compute_leading_axes(connectivity, _N_VOLUME_FEATURES)
        self.axes_ = axes / np.sqrt((axes.T @ connectivity @ axes).diagonal())
        self.is_whitened_ = np.array(True)
        return self

    def transform(self, run: StandardisedRun) -> np.ndarray:
        """Return the ``(volumes, features)`` of ``run``, NaN for censored volumes."""
        if hasattr(self, "is_whitened_"):
            return run.restore_censored_rows(embedding.compute_whitened_components(run, self.axes_))
        return run.restore_censored_rows(run.values @ self.axes_)


class WindowFeatures(Fitted):
    """The leading tangent-space components of each ``window`` of volumes.

    States differ in their mean there, and share a covariance: with one for each state, the
    likelihood has many local optima, most of them poor.
    """

    name, covariance_type = "windows", "tied"

    def __init__(self, window: int) -> None:
        self.window = window

    def fit(self, connectivity: np.ndarray, runs: Sequence[StandardisedRun]) -> Self:
        """Fit the region axes to the group's ``connectivity``, and the window axes to ``runs``."""
        self.axes_ = embedding.compute_leading_axes(connectivity, embedding.RANK)
        tangents = np.vstack([self._compute_tangents(run) for run in runs])
        axes = compute_principal_maps(tangents, _N_WINDOW_FEATURES).T.astype(float)
        self.window_axes_ = axes / (tangents @ axes).std(axis=0).clip(1e-12)
        return self

    def transform(self, run: StandardisedRun) -> np.ndarray:
        """Return the ``(volumes, features)`` of ``run``, NaN for censored volumes."""
        points = self._compute_tangents(run) @ self.window_axes_
        points = embedding.interpolate_to_volumes(points, len(run), self.window)
        return run.restore_censored_rows(points)

    def _compute_tangents(self, run: StandardisedRun) -> np.ndarray:
        components = embedding.compute_whitened_components(run, self.axes_)
        return embedding.compute_tangent_windows(components, self.window)


type FeatureExtractor = ActivationFeatures | VolumeFeatures | WindowFeatures
