"""A model's accuracy in training subjects that an inner fold held out.

Only means and covariances over subjects are kept, so that nothing of an individual is stored.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from bidsapp.activation.laterality import compute_hemisphere_differences
from bidsapp.activation.scores import compute_paired_correlations
from bidsapp.core.arrays import RunningMean, divide_or_zero
from bidsapp.core.fitted import Fitted
from bidsapp.core.space import Space


class HeldOutScores(Fitted):
    """The scores of a model and of the group mean over ``n_subjects_`` held-out subjects.

    ``correlations_`` is ``(2, maps)``: the mean r of the model, and of the group mean.
    ``covariances_``, ``(3, maps, 3, maps)``, is the mean covariance over locations of the observed,
    predicted and group mean maps. ``laterality_``, ``(2, maps, 2, maps)``, is the covariance over
    subjects of the observed and the predicted left-right difference. Either is NaN if unknown.
    """

    def initialise_sums(self, space: Space) -> Self:
        """Reset the sums for maps in ``space``, and return the object."""
        self._space, self._differences = space, list[np.ndarray]()
        self._correlations, self._covariances = RunningMean(), RunningMean()
        return self

    def add_subject(
        self, observed: np.ndarray, predicted: np.ndarray, baseline: np.ndarray
    ) -> None:
        """Add one subject's ``observed``, ``predicted`` and ``baseline`` ``(maps, locations)``."""
        maps = np.array([observed, predicted, baseline])
        maps[:, ~np.isfinite(maps).all(axis=0)] = np.nan
        self._correlations.add(
            np.array([compute_paired_correlations(maps[0], m) for m in maps[1:]])
        )
        self._covariances.add(_compute_covariance(maps.reshape(-1, maps.shape[2])))
        # A fold's baseline is anticorrelated with the subjects that it omits, so it is subtracted.
        pair = np.vstack([maps[0], maps[1] - maps[2]])
        self._differences.append(compute_hemisphere_differences(pair, self._space))

    def finish_sums(self) -> Self:
        """Set the fitted arrays, free the sums, and return the object."""
        self.correlations_ = self._correlations.get_mean()
        n_maps, differences = self.correlations_.shape[1], pd.DataFrame(self._differences)
        self.n_subjects_ = np.array(len(differences))
        self.subject_counts_ = differences.count().to_numpy()[:n_maps]
        self.covariances_ = self._covariances.get_mean().reshape(3, n_maps, 3, n_maps)
        covariance = differences.cov(min_periods=3) if len(differences) > 2 else np.nan
        self.laterality_ = np.broadcast_to(covariance, (2 * n_maps,) * 2).reshape(2, n_maps, 2, -1)
        del self._space, self._differences, self._correlations, self._covariances
        return self

    def compute_correlations(self, weights: np.ndarray) -> np.ndarray:
        """Return the r of the model and of the group mean for the ``(maps,)`` contrast ``weights``.

        For a single map it is the mean r of the subjects, and else the r of their mean covariance.
        """
        if len(indices := np.flatnonzero(weights)) == 1:
            return self.correlations_[:, indices[0]]
        return _compute_contrast_correlation(self.covariances_, weights, indices)[0, 1:]

    def compute_laterality_validity(self, weights: np.ndarray) -> tuple[float, int]:
        """Return r over subjects of predicted and observed laterality, and the subject count.

        ``weights`` is the ``(maps,)`` contrast. r is NaN if the hemispheres were unknown.
        """
        indices = np.flatnonzero(weights)
        correlation = _compute_contrast_correlation(self.laterality_, weights, indices)[0, 1]
        return float(correlation), int(self.subject_counts_[indices].min())


def _compute_covariance(rows: np.ndarray) -> np.ndarray:
    """Return the covariance between ``rows``, skipping NaN; NaN for a pair without overlap."""
    is_finite = np.isfinite(rows).astype(np.float32)
    means = divide_or_zero(np.nansum(rows, axis=1), is_finite.sum(axis=1))
    centred, counts = np.nan_to_num(rows - means[:, None]), is_finite @ is_finite.T
    return np.where(counts > 0, divide_or_zero(centred @ centred.T, counts), np.nan)


def _compute_contrast_correlation(
    covariances: np.ndarray, weights: np.ndarray, indices: Sequence[int] | np.ndarray
) -> np.ndarray:
    selected, weights = covariances[:, indices][..., indices], weights[indices]
    covariance = np.einsum("m,imjn,n->ij", weights, selected, weights)
    deviations = np.sqrt(covariance.diagonal().clip(0))
    return divide_or_zero(covariance, np.outer(deviations, deviations)).clip(-1, 1)
