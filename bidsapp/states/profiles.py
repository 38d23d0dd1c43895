"""The contrast of each state against the other states, in activation and in connectivity."""

from typing import Self

import numpy as np

from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.fitted import Fitted
from bidsapp.states.gaussians import ClassMoments, LabelledPoints


class Profiles(Fitted):
    """Each state minus the mean of the other states. NaN where no run has the state or region.

    ``activation_`` is ``(states, regions)``, in SDs of a run. ``connectivity_`` is
    ``(states, regions, regions)``, in Pearson r. They describe the data, unlike a classifier's
    weights, which are also large where they cancel noise (Haufe et al. 2014).
    """

    def fit(self, runs: LabelledPoints, n_states: int) -> Self:
        """Compute the contrasts from standardised ``runs`` with codes of ``n_states`` states."""
        moments = ClassMoments(runs, n_states, pooled=False)
        norms = np.sqrt(moments.scatter.diagonal(0, 1, 2).clip(0))
        correlations = divide_or_zero(moments.scatter, norms[:, :, None] * norms[:, None])
        is_observed = norms > 0
        is_edge_observed = is_observed[:, :, None] & is_observed[:, None]
        self.activation_ = subtract_other_states(moments.means, is_observed)
        self.connectivity_ = subtract_other_states(correlations, is_edge_observed)
        return self


def subtract_other_states(values: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Return each row of ``values`` minus the mean of the other rows, where ``is_observed``."""
    values, n_others = values * is_observed, is_observed.sum(axis=0) - 1
    other_means = divide_or_zero(values.sum(axis=0) - values, n_others)
    return np.where(is_observed & (n_others > 0), values - other_means, np.nan).astype(np.float32)
