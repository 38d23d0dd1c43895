"""A subject's features and observed maps in a model's space, as arrays on disk."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bidsapp.activation.features import RestFeatures
from bidsapp.core.space import Space
from bidsapp.io.files import read_arrays


def features_to_arrays(features: RestFeatures) -> dict[str, np.ndarray]:
    """Convert ``features`` to arrays for an ``.npz`` file, with float16 connectivity and modes."""
    return {
        "connectivity": features.connectivity.astype(np.float16),
        "amplitude": features.amplitude,
        "modes": features.modes.astype(np.float16),
    }


def features_from_arrays(arrays: Mapping[str, np.ndarray], space: Space) -> RestFeatures:
    """Build the features in ``space`` from ``arrays``. The modes are empty if not stored there."""
    connectivity = arrays["connectivity"].astype(np.float32)
    modes = arrays.get("modes", connectivity[:0]).astype(np.float32)
    return RestFeatures(connectivity, arrays["amplitude"], modes, space)


def read_features(path: Path, space: Space, with_modes: bool) -> RestFeatures:
    """Read the features in ``space`` from ``path``. The modes are empty unless ``with_modes``."""
    return features_from_arrays(read_arrays(path, lambda key: with_modes or key != "modes"), space)


def observed_to_arrays(maps: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Convert ``maps`` to one float32 array each, so that they can be read separately."""
    return {str(index): values.astype(np.float32) for index, values in enumerate(maps)}


def read_observed_maps(path: Path, map_index: int | None = None) -> np.ndarray:
    """Read all maps at ``path``, or only the one at ``map_index``, as ``(maps, locations)``."""
    arrays = read_arrays(path, lambda key: map_index is None or key == str(map_index))
    return np.array(list(arrays.values()))
