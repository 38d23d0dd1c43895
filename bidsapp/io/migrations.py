"""In-memory migration of older model formats. The stored files are never changed."""

from typing import Any

import numpy as np
import scipy

from bidsapp.core.space import Space, get_hemisphere_masks


def upgrade_description(stored: dict[str, Any]) -> None:
    """Update ``stored``, the content of a ``model.json``, to the current format, in place.

    Before format 3, the geometric network had no window mean, learnt metric or validation.
    Before format 7, it had no attention heads, and a loss that is gone. Before format 4, ``glm``
    stored only its seed.
    """
    if _is_early_geometric(stored["model"], stored["format_version"]):
        parameters = stored["details"]["parameters"]
        parameters |= {"validation_fraction": 0}
        parameters["architecture"] |= {"window_mean": False, "metric_size": None}
    if stored["model"] == "geometric" and stored["format_version"] < 7:
        stored["details"]["parameters"].pop("guidance", None)
        stored["details"]["parameters"]["architecture"]["head_size"] = None
    if _is_early_glm(stored["model"], stored["format_version"]):
        stored["details"]["parameters"] = {"seed": stored["details"]["seed"]}


def upgrade_arrays(
    model: str, format_version: int, arrays: dict[str, np.ndarray], space: Space
) -> None:
    """Update in place the ``arrays`` of a ``model`` in ``space``, stored as ``format_version``.

    Before format 3, the geometric network stored neither the condition of each cluster nor
    validation losses. Before format 4, the basis of ``glm`` was one ICA of the whole brain. Before
    format 7, ``stack`` had eight residual models, and no calibrated interval.
    """
    if _is_early_geometric(model, format_version):
        arrays |= {"conditions": np.full(len(arrays["centroids"]), ""), "validation": np.zeros(0)}
    if _is_early_glm(model, format_version):
        arrays |= _split_basis(arrays.pop("basis"), get_hemisphere_masks(space))
    if model == "stack" and format_version < 7:
        arrays |= _extend_stack(arrays)


def _extend_stack(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The added learners get zero weight, and the interval is Student's for the stored RMSE."""
    n_maps, count = len(arrays["group_mean"]), int(arrays["n_held_out"])
    zeros = np.zeros((3, *arrays["members.group.maps"].shape), np.float32)
    return {
        "members.flow.sources": zeros[0],
        "members.fingerprint.fingerprints": np.zeros((0, 0), np.float32),
        "members.learned_means": zeros[:2],
        "members.corrections.maps": zeros,
        "blend.weights": np.append(arrays["blend.weights"], np.zeros(5)),
        "interval.half_widths": float(scipy.special.stdtrit(count, 0.95)) * arrays["error"],
        "interval.exponent": np.array(0.0),
        "interval.correlation": np.where(np.eye(n_maps), 1.0, np.nan),
        "held_out.correlations": arrays["correlations"],
        "held_out.n_subjects": np.array(count),
        "held_out.subject_counts": np.full(n_maps, count),
        "held_out.covariances": np.full((3, n_maps, 3, n_maps), np.nan),
        "held_out.laterality": np.full((2, n_maps, 2, n_maps), np.nan),
    }


def _split_basis(networks: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
    """Cuts the whole-brain ``networks`` at the midline, with one of ``masks`` per hemisphere."""
    return {
        "basis.maps": np.vstack([networks * mask for mask in masks]),
        "basis.map_sides": np.arange(len(masks)).repeat(len(networks)),
        "basis.sides": masks.argmax(axis=0),
        "n_features": np.array(len(masks) * len(networks)),
    }


def _is_early_glm(model: str, format_version: int) -> bool:
    return model == "glm" and format_version < 4


def _is_early_geometric(model: str, format_version: int) -> bool:
    return model == "geometric" and format_version < 3
