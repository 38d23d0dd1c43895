"""The fsLR spheres, computed as subdivided icosahedra.

CIFTI files contain no geometry. Reproducing the meshes' vertex order avoids a download.
"""

import math
from functools import cache

import numpy as np

_LONG, _SHORT = np.array([1 + 5**0.5, 2]) / math.sqrt(10 + 2 * 5**0.5)
_CORNERS = np.array(
    [
        *[(_LONG, 0, _SHORT), (0, -_SHORT, _LONG), (-_LONG, 0, _SHORT), (0, _SHORT, _LONG)],
        *[(_SHORT, -_LONG, 0), (-_SHORT, -_LONG, 0), (-_SHORT, _LONG, 0), (_SHORT, _LONG, 0)],
        *[(_LONG, 0, -_SHORT), (0, -_SHORT, -_LONG), (-_LONG, 0, -_SHORT), (0, _SHORT, -_LONG)],
    ]
)
_FACES = (
    *[(0, 7, 8), (0, 3, 7), (0, 1, 3), (1, 2, 3), (1, 5, 2), (5, 9, 10), (10, 11, 6)],
    *[(4, 1, 0), (4, 5, 1), (4, 9, 5), (5, 10, 2), (10, 6, 2), (6, 11, 7), (11, 9, 8)],
    *[(9, 4, 8), (8, 4, 0), (11, 8, 7), (6, 7, 3), (6, 3, 2), (11, 10, 9)],
)
_EDGE_ANGLE = math.atan(2)


def count_sphere_vertices(n_divisions: int) -> int:
    """Return the vertex count of a sphere with ``n_divisions`` segments per edge: 32,492 for 57."""
    return 10 * n_divisions**2 + 2


@cache
def compute_left_sphere(n_vertices: int) -> np.ndarray | None:
    """Return the left sphere as ``(n_vertices, 3)`` unit vectors.

    Returns None if no fsLR mesh has ``n_vertices`` vertices. The right sphere is the mirror image.
    The 12 corners come first, then each face's interior, preceded by its unvisited edges.
    """
    n = math.isqrt(n_vertices // 10)
    if n < 2 or count_sphere_vertices(n) != n_vertices:
        return None
    edge_weights = np.array([(n - i, i) for i in range(1, n)])
    face_weights = np.array([(n - i - j, i, j) for j in range(1, n) for i in range(1, n - j)])
    vertex_blocks, visited_edges = [_CORNERS], set()
    for a, b, c in _FACES:
        for edge in map(sorted, ((a, b), (a, c), (b, c))):
            if tuple(edge) not in visited_edges:
                visited_edges.add(tuple(edge))
                vertex_blocks.append(np.sin(_EDGE_ANGLE * edge_weights / n) @ _CORNERS[edge])
        vertex_blocks.append(
            np.sin(_EDGE_ANGLE * face_weights.reshape(-1, 3) / n) @ _CORNERS[[a, b, c]]
        )
    points = np.vstack(vertex_blocks)
    return points / np.linalg.norm(points, axis=1, keepdims=True)
