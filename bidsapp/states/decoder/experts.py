"""The decoder's experts. Each computes a log-likelihood for every volume and state."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, ndimage

from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.fitted import Fitted
from bidsapp.states import embedding
from bidsapp.states.gaussians import ClassMoments, compute_log_densities, fit_discriminant
from bidsapp.states.runs import StandardisedRun

_GAUSSIAN_RANK = 20
_GROUP_RIDGE = 0.1


@dataclass(eq=False)
class RunFeatures:
    """The lazily computed features of a ``run``. None depends on its labels.

    ``connectivity`` is the group's correlation, ``axes`` its leading eigenvectors, and ``window``
    a width in volumes.
    """

    run: StandardisedRun
    connectivity: np.ndarray
    axes: np.ndarray
    window: int

    @cached_property
    def filtered(self) -> np.ndarray:
        """The run times its inverse covariance, which suppresses spontaneous patterns."""
        run, filtered = self.run, np.zeros_like(self.run.values)
        factor = linalg.cho_factor(run.blend_covariance(self.connectivity))
        filtered[:, run.region_mask] = linalg.cho_solve(factor, run.values[:, run.region_mask].T).T
        return filtered

    @cached_property
    def tangents(self) -> np.ndarray:
        """The strided windows in the tangent space of the SPD manifold."""
        components = embedding.compute_whitened_components(self.run, self.axes)
        return embedding.compute_tangent_windows(components, self.window)

    @cached_property
    def components(self) -> np.ndarray:
        """The whitened ``(volumes, components)`` projection on the leading axes."""
        return embedding.compute_whitened_components(self.run, self.axes[:, :_GAUSSIAN_RANK])


@dataclass(frozen=True, eq=False)
class LabelledFeatures:
    """A training run's ``features``, with the state ``codes`` and visit ``ages`` of its volumes.

    Censored volumes are left out. An unknown state has a negative code.
    """

    features: RunFeatures
    codes: np.ndarray
    ages: np.ndarray


type RunLoader = Callable[[], Iterable[LabelledFeatures]]
"""Returns a new iterable for each pass over the training runs."""


@dataclass(eq=False)
class Expert(Fitted):
    """The interface of the decoder's experts, which tell ``n_states`` apart."""

    n_states: int

    def fit(self, load_runs: RunLoader) -> Self:
        """Fit the states to the runs from ``load_runs``, and return the expert."""
        raise NotImplementedError

    def compute_log_likelihoods(self, features: RunFeatures) -> np.ndarray:
        """Return ``(uncensored volumes, states, phases)`` for ``features``; phases may be 1."""
        raise NotImplementedError


@dataclass(eq=False)
class ActivationExpert(Expert):
    """Projects the volumes at ``lags`` from each volume on the states' mean patterns.

    A response rises and adapts, so each phase of a visit has a separate pattern. The later phases
    begin at the ages in ``phase_starts``. Only the first ``n_phases`` are told apart.
    """

    phase_starts: np.ndarray
    n_phases: int
    lags: np.ndarray
    slow_noise_weight: float = 0
    """The extra weight in the noise covariance of window means, which a block does not average."""

    def fit(self, load_runs: RunLoader) -> Self:
        """Fit a class to each phase of each state, in three passes over ``load_runs`` at most."""
        n_classes = self.n_states * self.n_phases
        sums, counts = np.zeros(1), np.zeros(1)
        for run in load_runs():
            masks = np.arange(n_classes)[:, None] == self._encode_classes(run)
            sums, counts = sums + masks @ run.features.run.values, counts + masks.sum(axis=1)
        self._set_patterns(
            linalg.orth(self._shrink_means(sums, counts).T, rcond=1e-6), run.features
        )
        runs = ((self._project_run(run.features), self._encode_classes(run)) for run in load_runs())
        moments = ClassMoments(runs, n_classes, pooled=True)
        means = self._shrink_means(moments.means * counts[:, None], counts)
        covariance = moments.pooled_covariance
        if self.slow_noise_weight:
            scatter = sum(self._compute_slow_scatter(run, means) for run in load_runs())
            covariance = covariance + self.slow_noise_weight * scatter / counts.sum()
        phases = np.arange(len(self.phase_starts) + 1).clip(max=self.n_phases - 1)
        classes = self.n_phases * np.arange(self.n_states)[:, None] + phases
        self.weights_ = fit_discriminant(means, covariance, shrinkage=1e-4)[:, classes.ravel()]
        return self

    def compute_log_likelihoods(self, features: RunFeatures) -> np.ndarray:
        """Return the ``(uncensored volumes, states, phases)`` discriminants of ``features``."""
        scores = self._project_run(features) @ self.weights_[:-1] + self.weights_[-1]
        return scores.reshape(len(scores), self.n_states, -1)

    def _set_patterns(self, patterns: np.ndarray, features: RunFeatures) -> None:
        self.patterns_ = patterns

    def _match_patterns(self, features: RunFeatures) -> np.ndarray:
        return features.filtered @ self.patterns_

    def _encode_classes(self, run: LabelledFeatures) -> np.ndarray:
        phases = np.searchsorted(self.phase_starts, run.ages, "right")
        return run.codes * self.n_phases + phases.clip(max=self.n_phases - 1)

    def _shrink_means(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return class means that are shrunk to the state's mean where a phase has few volumes."""
        shape = self.n_states, self.n_phases, -1
        sums, counts = sums.reshape(shape), counts.reshape(shape)
        state_means = divide_or_zero(sums.sum(1, keepdims=True), counts.sum(1, keepdims=True))
        return np.vstack((sums + 5 * state_means) / (counts + 5))

    def _compute_slow_scatter(self, run: LabelledFeatures, means: np.ndarray) -> np.ndarray:
        residuals = self._project_run(run.features) - means[self._encode_classes(run)]
        residuals[run.codes < 0] = 0
        window_means = ndimage.uniform_filter1d(residuals, run.features.window, axis=0)
        return window_means.T @ window_means

    def _project_run(self, features: RunFeatures) -> np.ndarray:
        run, max_lag = features.run, self.lags.max()
        matches = run.restore_censored_rows(self._match_patterns(features), fill_value=0)
        rows = np.flatnonzero(run.sample_mask)[:, None] + max_lag + self.lags
        return np.pad(matches, ((max_lag, max_lag), (0, 0)))[rows].reshape(len(rows), -1)


class ContextExpert(ActivationExpert):
    """Filters with the group's covariance alone, and is meant for ``lags`` that span blocks.

    A run's own covariance cancels part of the signal if the run has few degrees of freedom.
    """

    def _set_patterns(self, patterns: np.ndarray, features: RunFeatures) -> None:
        covariance = features.connectivity + _GROUP_RIDGE * np.eye(len(patterns))
        self.patterns_ = linalg.solve(covariance, patterns, assume_a="pos")

    def _match_patterns(self, features: RunFeatures) -> np.ndarray:
        return features.run.values @ self.patterns_


class GeometryExpert(Expert):
    """Discriminates windows in the tangent space of the SPD manifold, mostly by connectivity."""

    def fit(self, load_runs: RunLoader) -> Self:
        """Fit a linear discriminant of the states to the windows of ``load_runs``."""

        def label_windows(run: LabelledFeatures) -> tuple[np.ndarray, np.ndarray]:
            centres = embedding.compute_window_centres(len(run.codes), run.features.window)
            return run.features.tangents, run.codes[centres]

        moments = ClassMoments(map(label_windows, load_runs()), self.n_states, pooled=True)
        self.weights_ = fit_discriminant(moments.means, moments.pooled_covariance, shrinkage=0.8)
        return self

    def compute_log_likelihoods(self, features: RunFeatures) -> np.ndarray:
        """Return the ``(uncensored volumes, states, 1)`` discriminants of ``features``."""
        scores = features.tangents @ self.weights_[:-1] + self.weights_[-1]
        scores = embedding.interpolate_to_volumes(scores, len(features.run), features.window)
        return scores[..., None]


class GaussianExpert(Expert):
    """A mean and a covariance for each state. It needs no window, so its boundaries are sharp."""

    def fit(self, load_runs: RunLoader) -> Self:
        """Fit a Gaussian to the volumes of each state in ``load_runs``."""
        runs = ((run.features.components, run.codes) for run in load_runs())
        moments = ClassMoments(runs, self.n_states, pooled=False)
        size = moments.means.shape[1]  # This many pseudo-observations regularise a rare state.
        self.means_, counts = moments.means, moments.counts[:, None, None]
        self.covariances_ = (moments.scatter + size * np.eye(size)) / (counts + size)
        return self

    def compute_log_likelihoods(self, features: RunFeatures) -> np.ndarray:
        """Return the ``(uncensored volumes, states, 1)`` log-densities of ``features``."""
        return compute_log_densities(features.components, self.means_, self.covariances_)[..., None]
