"""Corrections of the mean map's sampling noise, which are the same for every subject."""

import numpy as np

from bidsapp.activation.stack.template import GroupTemplate
from bidsapp.activation.stack.warps import regress_out_networks
from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.fitted import Fitted

CORRECTION_NAMES = ("mean_smoothing", "mean_network_shrinkage", "mean_fine_shrinkage")


class MeanCorrections(Fitted):
    """``maps_``, ``(corrections, locations, maps)``, in the order of ``CORRECTION_NAMES``.

    The first moves the mean map towards its mean activity flow. The others are Wiener filters over
    the contrasts, for the part of the maps that the group's networks explain, and for the rest.
    """

    def initialise_sums(self, template: GroupTemplate) -> None:
        """Reset the sums over subjects, for the maps of ``template``."""
        self._template, self._scales = template, template.maps_.std(axis=0)
        self._products = np.zeros((2, len(self._scales), len(self._scales)))

    def add_subject(self, residuals: np.ndarray) -> None:
        """Add one subject's ``(locations, maps)`` task ``residuals``."""
        parts = self._split_maps(residuals)
        self._products += parts.swapaxes(1, 2) @ parts

    def solve_weights(self, n_subjects: int, mean_flow: np.ndarray) -> None:
        """Set ``maps_`` from the sums over ``n_subjects``, and their ``mean_flow`` of the maps."""
        parts = self._split_maps(self._template.maps_).astype(float)
        noise = self._products / n_subjects**2
        inverse = np.linalg.pinv(parts.swapaxes(1, 2) @ parts + noise, 1e-6, hermitian=True)
        shrinkages = -parts @ inverse @ noise * self._scales
        self.maps_ = np.array([mean_flow - self._template.maps_, *shrinkages], np.float32)
        del self._template, self._scales, self._products

    def _split_maps(self, maps: np.ndarray) -> np.ndarray:
        standardised = divide_or_zero(maps - maps.mean(axis=0), self._scales)
        fine = regress_out_networks(standardised, self._template)
        return np.array([standardised - fine, fine])
