"""Division of points into compact cells of similar size."""

import numpy as np
from scipy import sparse, spatial

_MAX_FITTED_POINTS = 10_000


def compute_cell_centres(points: np.ndarray, n_cells: int, first_index: int = 0) -> np.ndarray:
    """Return ``(n_cells, d)`` centres of ``n_cells`` cells for ``(n, d)`` ``points``.

    Farthest-point sampling from ``points[first_index]`` initialises Lloyd's algorithm.
    """
    seeds = [points[first_index]]
    points = points[:: 1 + len(points) // _MAX_FITTED_POINTS]
    distances = np.full(len(points), np.inf)
    while len(seeds) < n_cells:
        distances = np.minimum(distances, ((points - seeds[-1]) ** 2).sum(axis=1))
        seeds.append(points[distances.argmax()])
    centres = np.array(seeds, dtype=float)
    for _ in range(30):
        cells = find_nearest_indices(centres, points)
        counts = np.bincount(cells, minlength=n_cells)
        sums = np.column_stack([np.bincount(cells, axis, n_cells) for axis in points.T])
        centres[counts > 0] = sums[counts > 0] / counts[counts > 0, None]
    return centres


def find_nearest_indices(candidates: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of ``(m, d)`` ``candidates`` for ``(n, d)`` ``points``."""
    return spatial.KDTree(candidates).query(points)[1]


def estimate_neighbour_distance(points: np.ndarray, query_points: np.ndarray) -> float:
    """Return a distance that connects direct neighbours among ``(n, d)`` mesh or grid ``points``.

    It is 1.3 times the median spacing at ``query_points``, a subset of ``points``.
    """
    return 1.3 * float(np.median(spatial.KDTree(points).query(query_points, 2)[0][:, 1]))


def grow_cells(points: np.ndarray, seeds: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the cell of each of ``(n, d)`` ``points``, as an index into ``seeds``.

    ``seeds`` are indices of points. Each point takes the seed with the shortest path along edges of
    at most ``max_distance``, so that no cell spans a gap. Unreachable points get -1.
    """
    pairs = spatial.KDTree(points).query_pairs(max_distance, output_type="ndarray").astype(np.int32)
    lengths = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    graph = sparse.csr_array((lengths, tuple(pairs.T)), (len(points),) * 2)
    *_, sources = sparse.csgraph.dijkstra(
        graph, directed=False, indices=seeds, return_predecessors=True, min_only=True
    )
    cell_indices = np.zeros(len(points), int)
    cell_indices[seeds] = np.arange(len(seeds))
    return np.where(sources < 0, -1, cell_indices[sources.clip(0)])
