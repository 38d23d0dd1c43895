"""Random tiles: a partition of the brain into regions that each have a separate regression."""

import numpy as np

from bidsapp.core import regions, voronoi
from bidsapp.core.space import Parcels, Space, Voxels

N_CORTICAL_TILES = 100
"""The paper's 50 per hemisphere."""

MIN_LOCATIONS_PER_FEATURE = 2
"""A tile is fitted within one subject, so it needs more locations than there are features."""


def compute_default_tile_size(space: Space, n_features: int) -> float:
    """Return the paper's locations per tile of ``space``, or the minimum for ``n_features``."""
    n_cortical = np.count_nonzero(~regions.get_subcortex_mask(space))
    return max(n_cortical / N_CORTICAL_TILES, MIN_LOCATIONS_PER_FEATURE * n_features)


def draw_tiles(
    space: Space, coordinates: np.ndarray, tile_size: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a tile index for each location of ``space``, drawn with ``rng``.

    Tiles are Voronoi cells of about ``tile_size`` locations among the ``(locations, dimensions)``
    ``coordinates``. If there are several, each lies within one hemisphere's cortex or subcortex.
    Tiles of voxels and vertices grow through neighbours, and so are contiguous.
    """
    is_subcortex, tiles = regions.get_subcortex_mask(space), np.full(space.size, -1)
    if space.size < 2 * tile_size:
        return tiles + 1
    for region in regions.split_by_hemisphere(space, ~is_subcortex) + regions.split_by_hemisphere(
        space, is_subcortex
    ):
        points = coordinates[region]
        n_cells = max(1, round(len(points) / tile_size))
        centres = voronoi.compute_cell_centres(points, n_cells, int(rng.integers(len(points))))
        cells = voronoi.find_nearest_indices(centres, points)
        if n_cells > 1 and not isinstance(space, Parcels) and space.coordinates is not None:
            seeds = voronoi.find_nearest_indices(points, centres)
            grown = voronoi.grow_cells(
                points, seeds, _compute_neighbour_distance(space, points, seeds)
            )
            cells = np.where(grown < 0, cells, grown)  # Disconnected points join the nearest tile.
        tiles[region] = tiles.max() + 1 + cells
    return np.unique(tiles, return_inverse=True)[1]


def _compute_neighbour_distance(space: Space, points: np.ndarray, seeds: np.ndarray) -> float:
    if isinstance(space, Voxels):  # Voxels may be anisotropic.
        return 1.01 * float(np.linalg.norm(space.affine[:3, :3], axis=0).max())
    return voronoi.estimate_neighbour_distance(points, points[seeds])


def get_tile_indices(tiles: np.ndarray) -> list[np.ndarray]:
    """Return the location indices of each tile, given each location's index in ``tiles``."""
    return np.split(np.argsort(tiles, kind="stable"), np.bincount(tiles).cumsum()[:-1])
