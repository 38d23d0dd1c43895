"""Random features, runs and maps for tests."""

import numpy as np

from bidsapp.activation.features import RestFeatures
from bidsapp.activation.scores import compute_paired_correlations
from bidsapp.core.space import Parcels


def make_parcels(n_parcels):
    coordinates = np.random.default_rng(0).normal(size=(n_parcels, 3))
    hemispheres = np.where(coordinates[:, 0] < 0, "L", "R")
    return Parcels(tuple(map(str, range(n_parcels))), hemispheres, coordinates)


def make_subjects(rng, n_subjects, n_locations=300, n_features=6):
    space = make_parcels(n_locations)
    features = rng.normal(size=(n_subjects, n_features, n_locations)).astype("f4")
    return [RestFeatures(x, np.ones(n_locations, "f4"), x.copy(), space) for x in features]


def compute_mean_r(maps, predictions):
    return np.nanmean(
        [compute_paired_correlations(*pair) for pair in zip(maps, predictions, strict=True)]
    )


def simulate_study():
    """Return six subjects' ``(80, 40)`` rest runs and ``(2, 40)`` task maps."""
    rng = np.random.default_rng(0)
    networks = rng.normal(size=(3, 40)) + 0.6 * rng.normal(size=(6, 3, 40))
    runs = rng.normal(size=(6, 80, 3)) @ networks + rng.normal(size=(6, 80, 40))
    return runs, rng.normal(size=(2, 3)) @ networks + rng.normal(size=(6, 2, 40))
