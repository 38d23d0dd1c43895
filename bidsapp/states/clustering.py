"""Three methods that cluster the points of one run into ``(points, clusters)`` memberships."""

import warnings

import numpy as np
from scipy import spatial, special
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from bidsapp.core.decomposition import compute_principal_axes

_NEIGHBOUR_FRACTION = 0.02


def find_k_means_centres(
    points: np.ndarray, n_clusters: int, seed: int, n_starts: int = 10
) -> np.ndarray:
    """Return ``n_clusters`` centres of ``points``: the best of ``n_starts`` fits from ``seed``."""
    with warnings.catch_warnings():
        # Mean shift may leave fewer distinct points than clusters; the extra clusters stay empty.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = cluster.KMeans(n_clusters, n_init=n_starts, random_state=seed)
        return model.fit(points).cluster_centers_


def cluster_by_k_means(points: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """Return soft memberships of ``points`` in ``n_clusters``, from k-means with ``seed``.

    The clusters are equal spherical Gaussians, as wide as the mean distance to the nearest centre.
    """
    points = _reduce_dimensions(points)
    distances = compute_squared_distances(points, find_k_means_centres(points, n_clusters, seed))
    return special.softmax(-distances / max(distances.min(axis=1).mean(), 1e-12), axis=1)


def cluster_by_normalised_cut(points: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """Return one-hot memberships of ``points`` in ``n_clusters``, by spectral clustering.

    The affinity is Gaussian, with the median distance as its width. ``seed`` seeds scikit-learn.
    """
    distances = _compute_pairwise_distances(points)
    affinity = np.exp(-distances / max(np.median(distances), 1e-30)) + 1e-12
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        labels = cluster.spectral_clustering(affinity, n_clusters=n_clusters, random_state=seed)
    return np.eye(n_clusters)[labels]


def cluster_by_density_peaks(points: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return one-hot memberships of ``points`` in ``n_clusters`` (Rodriguez and Laio 2014).

    The centres are dense points that lie far from any denser point.
    """
    distances = _compute_pairwise_distances(points)
    pairs = spatial.distance.squareform(distances, checks=False)
    density = np.exp(-distances / max(np.quantile(pairs, _NEIGHBOUR_FRACTION), 1e-30)).sum(axis=1)
    order = np.argsort(-density, kind="stable")
    to_denser = np.where(np.tri(len(order), k=-1), distances[np.ix_(order, order)], np.inf)
    peaks = np.argsort(-density[order] * np.sqrt(to_denser.min(axis=1)), kind="stable")
    labels = np.full(len(order), -1)
    labels[peaks[:n_clusters]] = np.arange(n_clusters)
    for rank in np.flatnonzero(labels < 0):
        labels[rank] = labels[to_denser[rank].argmin()]
    return np.eye(n_clusters)[labels[np.argsort(order)]]


def compute_squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distance between each row of ``left`` and each of ``right``."""
    return spatial.distance.cdist(left, right, "sqeuclidean")


def _compute_pairwise_distances(points: np.ndarray) -> np.ndarray:
    points = _reduce_dimensions(points)
    return compute_squared_distances(points, points)


def _reduce_dimensions(points: np.ndarray) -> np.ndarray:
    """Preserve all distances in no more dimensions than there are points."""
    if points.shape[1] <= len(points):
        return points
    eigenvalues, axes = compute_principal_axes(points)
    return axes * np.sqrt(eigenvalues)
