"""The highest separate peaks of a task map."""

import numpy as np

from bidsapp.core.space import Parcels, Space

MIN_DISTANCE_MM = 20.0


def find_peak_indices(values: np.ndarray, space: Space, count: int) -> list[int]:
    """Return the indices of up to ``count`` positive peaks of ``(locations,)`` ``values``.

    They are in descending order. In a ``space`` of voxels or fsLR vertices, a peak is the highest
    location within ``MIN_DISTANCE_MM``. Elsewhere, every location counts.
    """
    values = np.nan_to_num(values)
    coordinates = None if isinstance(space, Parcels) else space.coordinates
    candidates, peaks = values.copy(), list[int]()
    while len(peaks) < count and candidates.max(initial=0) > 0:
        index = int(candidates.argmax())
        neighbours = np.array([index])
        if coordinates is not None:
            distances = np.linalg.norm(coordinates - coordinates[index], axis=1)
            neighbours = np.flatnonzero(distances < MIN_DISTANCE_MM)
        if values[index] >= values[neighbours].max():
            peaks.append(index)
        candidates[neighbours[values[neighbours] <= values[index]]] = 0
    return peaks
