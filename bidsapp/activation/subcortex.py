"""Subcortical parts, as Tavor et al. (2016) divide them: 16 per hemisphere of HCP's layout."""

import numpy as np

from bidsapp.core.arrays import normalise_columns
from bidsapp.core.decomposition import compute_independent_maps, compute_principal_maps
from bidsapp.core.regions import get_subcortex_mask
from bidsapp.core.space import Grayordinates, Space

N_PARTS = {
    **dict.fromkeys(["ACCUMBENS", "PALLIDUM"], 1),
    **dict.fromkeys(["AMYGDALA", "CAUDATE", "HIPPOCAMPUS", "PUTAMEN"], 2),
    **dict.fromkeys(["CEREBELLUM", "THALAMUS"], 3),
}
_MIN_VOXELS_PER_PART = 8  # A smaller structure is not divided.


def compute_subcortical_parts(
    principal: np.ndarray, space: Space, rng: np.random.Generator
) -> np.ndarray:
    """Return ``(parts, locations)`` maps from the ``(rank, locations)`` ``principal`` maps.

    There are no parts if ``space`` has no subcortex. ``rng`` initialises the ICA.
    """
    parts = [np.zeros((0, space.size), np.float32)]
    for voxels, n_parts in find_structures(space):
        structure_maps = _divide_structure(principal[:, voxels], n_parts, rng)
        parts.append(np.zeros((len(structure_maps), space.size), np.float32))
        parts[-1][:, voxels] = structure_maps
    return np.vstack(parts)


def find_structures(space: Space) -> list[tuple[np.ndarray, int]]:
    """Return the location indices and the part count of each subcortical structure in ``space``."""
    if not (isinstance(space, Grayordinates) and get_subcortex_mask(space).any()):
        return []
    return [
        (voxels, n_parts if len(voxels) >= n_parts * _MIN_VOXELS_PER_PART else 1)
        for hemisphere in ("LEFT", "RIGHT")
        for name, n_parts in N_PARTS.items()
        if len(voxels := np.flatnonzero(space.structures == f"CIFTI_STRUCTURE_{name}_{hemisphere}"))
    ]


def _divide_structure(principal: np.ndarray, n_parts: int, rng: np.random.Generator) -> np.ndarray:
    if n_parts == 1:
        return np.ones((1, principal.shape[1]))
    if n_parts == 2:
        return _compute_normalised_cut(principal)
    return compute_independent_maps(principal, n_parts, rng)


def _compute_normalised_cut(principal: np.ndarray) -> np.ndarray:
    """Bisect the graph whose edge weights are one plus the voxels' correlations."""
    factor = np.vstack([np.ones(principal.shape[1]), normalise_columns(principal)])
    degrees = (factor.sum(axis=1) @ factor).clip(1e-6)
    fiedler = compute_principal_maps(factor / np.sqrt(degrees), 2)[1]
    return np.array([fiedler > 0, fiedler <= 0])
