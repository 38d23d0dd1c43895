"""k-means whose starts advance together, so that one matrix product serves all of them."""

import numpy as np

from bidsapp.core.arrays import compute_sums_of_squares

_SEEDING_POINTS = 1000
_SEEDING_TRIALS = 4
_ROUND_ITERATIONS = 8
_MAX_ITERATIONS = 300


def fit_centres(
    points: np.ndarray, n_clusters: int, n_starts: int, tolerance: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the ``(n_clusters, features)`` centres of ``(points, features)`` ``points``.

    ``rng`` draws ``n_starts`` k-means++ initialisations. Each round of Lloyd's algorithm drops the
    half with the higher inertia, and the last one is refined to ``tolerance``.
    """
    centres = _seed_centres(points, n_clusters, n_starts, rng)
    while len(centres) > 1:
        for _ in range(_ROUND_ITERATIONS):
            centres, scores = _update_centres(points, centres)
        centres = centres[np.argsort(-scores, kind="stable")[: len(centres) // 2]]
    return refine_centres(points, centres[0], tolerance)


def refine_centres(points: np.ndarray, centres: np.ndarray, tolerance: float) -> np.ndarray:
    """Run Lloyd's algorithm on ``points`` from the ``(clusters, features)`` ``centres``.

    It stops once no centre moves by a squared distance of more than ``tolerance``.
    """
    for _ in range(_MAX_ITERATIONS):
        previous, centres = centres, _update_centres(points, centres[None])[0][0]
        if compute_sums_of_squares((centres - previous).T).max() <= tolerance:
            break
    return centres


def compute_similarities(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return ``c'x - c'c / 2`` for each row c of ``centres`` and each row x of ``points``.

    The result is ``(centres, points)``. The squared distance is ``x'x`` minus twice this value.
    """
    similarities = centres @ points.T
    similarities -= compute_sums_of_squares(centres.T)[:, None] / 2
    return similarities


def _update_centres(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One iteration on ``(starts, clusters, features)``, and each start's summed similarity."""
    flat_centres = centres.reshape(-1, points.shape[1])
    memberships = compute_similarities(points, flat_centres)
    by_start = memberships.reshape(*centres.shape[:2], -1)
    maxima = by_start.max(axis=1, keepdims=True)
    np.equal(by_start, maxima, out=by_start)
    counts = memberships.sum(axis=1, keepdims=True)
    means = np.where(counts > 0, memberships @ points / counts.clip(1), flat_centres)
    return means.reshape(centres.shape), maxima.sum(axis=(1, 2), dtype=float)


def _seed_centres(
    points: np.ndarray, n_clusters: int, n_starts: int, rng: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++ on a sample: each centre is the best of a few distance-weighted draws."""
    sample = points[rng.choice(len(points), min(len(points), _SEEDING_POINTS), replace=False)]
    norms, starts = compute_sums_of_squares(sample.T), np.arange(n_starts)
    distances = np.full((n_starts, 1, len(sample)), 4 * norms.max())
    indices = np.empty((n_starts, n_clusters), int)
    for cluster in range(n_clusters):
        cumulative = distances.cumsum(axis=2)
        thresholds = rng.random((n_starts, _SEEDING_TRIALS, 1)) * cumulative[..., -1:]
        trials = (cumulative < thresholds).sum(axis=2)
        trial_distances = norms - 2 * compute_similarities(sample, sample[trials.ravel()])
        trial_distances = trial_distances.reshape(*trials.shape, -1).clip(0, distances)
        best = trial_distances.sum(axis=2).argmin(axis=1) * (cluster > 0)
        indices[:, cluster], distances = trials[starts, best], trial_distances[starts, best, None]
    return sample[indices]
