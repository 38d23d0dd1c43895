"""Rest summaries and per-run contrast estimates as arrays on disk."""

from pathlib import Path

import numpy as np

from bidsapp.activation.summary import RestSummary
from bidsapp.core.arrays import to_float16_in_place
from bidsapp.core.data import Maps
from bidsapp.io.files import read_arrays
from bidsapp.io.spaces import space_from_arrays, space_to_arrays


def summary_to_arrays(summary: RestSummary) -> dict[str, np.ndarray]:
    """Convert ``summary`` to arrays for an ``.npz`` file, overwriting its maps in place.

    The maps are stored as float16, which changes no correlation by more than 0.001.
    """
    return {
        "maps": to_float16_in_place(summary.maps),
        "n_volumes": summary.n_volumes.astype(np.int32),
        "amplitude": summary.amplitude.astype(np.float32),
        **space_to_arrays(summary.space),
    }


def read_summary(path: Path, with_maps: bool = True) -> RestSummary:
    """Read the summary at ``path``. Its maps stay float16, and are empty unless ``with_maps``."""
    arrays = read_arrays(path, lambda name: with_maps or name != "maps")
    maps = arrays.get("maps", np.zeros((0, len(arrays["n_volumes"]))))
    return RestSummary(maps, arrays["n_volumes"], arrays["amplitude"], space_from_arrays(arrays))


def maps_to_arrays(maps: Maps) -> dict[str, np.ndarray]:
    """Convert ``maps`` and their space to arrays for an ``.npz`` file, with float32 values."""
    return {"maps": maps.values.astype(np.float32), **space_to_arrays(maps.space)}


def read_stored_maps(path: Path) -> Maps:
    """Read the maps that ``maps_to_arrays`` stored at ``path``."""
    arrays = read_arrays(path)
    return Maps(arrays["maps"], space_from_arrays(arrays))
