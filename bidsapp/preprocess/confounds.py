"""The confounds table of a preprocessed run, with fMRIPrep's column names and definitions."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from bidsapp.core.arrays import compute_sums_of_squares, divide_or_zero, normalise_columns
from bidsapp.core.decomposition import compute_leading_axes
from bidsapp.denoise.confounds import GLOBAL_SIGNAL, MOTION, Columns, compute_framewise_displacement

COMPCOR_MASKS = {"a": "combined", "c": "CSF", "w": "WM", "t": "variance"}
"""By the first letter of a CompCor column."""

_COMPONENT_COUNT = 6
_HIGH_PASS_SECONDS = 128
_OUTLIER_FD_MM, _OUTLIER_DVARS = 0.5, 1.5
_RMSD_RADIUS_MM = 80
_MAX_SAMPLE_VOXELS = 20000


def compute_confounds(
    values: np.ndarray,
    motion: np.ndarray,
    tissue_masks: Mapping[str, np.ndarray],
    repetition_time: float,
    dummy_count: int,
) -> pd.DataFrame:
    """Return the confounds of the ``(volumes, voxels)`` ``values`` in the brain, a row per volume.

    ``motion`` is ``(volumes, 6)``, in mm and radians. ``tissue_masks`` has ``csf`` and
    ``white_matter``, each ``(voxels,)``; an empty one gets no columns. ``repetition_time`` is in
    seconds. The first ``dummy_count`` volumes are 0 in the CompCor and cosine columns.
    """
    combined = np.any(list(tissue_masks.values()), axis=0)
    masks = {GLOBAL_SIGNAL: np.ones_like(combined), **tissue_masks, "csf_wm": combined}
    signals = {
        name: (values @ mask.astype(np.float32)).astype(float) / mask.sum()
        for name, mask in masks.items()
        if mask.any()
    }
    changes = _measure_changes(values, motion, dummy_count)
    noise_masks = {"a": combined, "c": tissue_masks["csf"], "w": tissue_masks["white_matter"]}
    components = _compute_compcor(values[dummy_count:], noise_masks, repetition_time)
    is_outlier = changes["framewise_displacement"] > _OUTLIER_FD_MM
    is_outlier |= changes["std_dvars"] > _OUTLIER_DVARS
    return pd.DataFrame(
        _expand_columns(signals)
        | changes
        | {name: np.pad(column, (dummy_count, 0)) for name, column in components}
        | _build_spikes("non_steady_state_outlier", np.arange(len(values)) < dummy_count)
        | _expand_columns(dict(zip(MOTION, motion.T, strict=True)))
        | _build_spikes("motion_outlier", is_outlier)
    )


def _expand_columns(columns: Columns) -> Columns:
    expanded: Columns = {}
    for name, column in columns.items():
        derivative = np.diff(column, prepend=np.nan)
        expanded |= {name: column, f"{name}_derivative1": derivative}
        expanded |= {f"{name}_power2": column**2, f"{name}_derivative1_power2": derivative**2}
    return expanded


def _build_spikes(prefix: str, is_marked: np.ndarray) -> Columns:
    return {
        f"{prefix}{number:02d}": (np.arange(len(is_marked)) == index).astype(int)
        for number, index in enumerate(np.flatnonzero(is_marked))
    }


def _measure_changes(values: np.ndarray, motion: np.ndarray, dummy_count: int) -> Columns:
    """DVARS is for a median intensity of 1000, and is standardised as by Nichols (2013)."""
    dvars = np.array([np.sqrt(np.mean((b - a) ** 2, dtype=float)) for a, b in pairwise(values)])
    sample = _subsample_columns(values[dummy_count:])
    lower, median, upper = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
    normalised = normalise_columns(sample)
    autocorrelation = np.einsum("ij,ij->j", normalised[1:], normalised[:-1])
    expected_dvars = np.mean((upper - lower) / 1.349 * np.sqrt(2 * (1 - autocorrelation)))
    steps = np.diff(motion, axis=0)
    weights = np.repeat([1, 0.4 * _RMSD_RADIUS_MM**2], 3)  # Jenkinson's, for small angles.
    columns = {
        "dvars": 1000 * divide_or_zero(dvars, np.median(median)),
        "std_dvars": divide_or_zero(dvars, expected_dvars),
        "framewise_displacement": compute_framewise_displacement(motion)[1:],
        "rmsd": np.sqrt(steps**2 @ weights),
    }
    return {name: np.r_[np.nan, column] for name, column in columns.items()}


def _compute_compcor(
    values: np.ndarray, masks: Mapping[str, np.ndarray], repetition_time: float
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the components of each mask and of the 2% most variable voxels, then the cosines."""
    phases = np.pi * (np.arange(len(values)) + 0.5) / len(values)
    cosine_count = int(2 * len(values) * repetition_time / _HIGH_PASS_SECONDS)
    cosines = np.sqrt(2 / len(values)) * np.cos(np.outer(phases, 1 + np.arange(cosine_count)))

    def high_pass(columns: np.ndarray) -> np.ndarray:
        columns, basis = columns - columns.mean(axis=0), cosines.astype(np.float32)
        return columns - basis @ (basis.T @ columns)

    sample = high_pass(_subsample_columns(values))
    variances = compute_sums_of_squares(sample)
    regions = {"t": sample[:, variances >= np.quantile(variances, 0.98)]}
    regions |= {prefix: high_pass(values[:, mask]) for prefix, mask in masks.items() if mask.any()}
    for prefix, region in regions.items():
        count = min(_COMPONENT_COUNT, region.shape[1])
        for index, component in enumerate(compute_leading_axes(normalise_columns(region), count).T):
            yield f"{prefix}_comp_cor_{index:02d}", component
    yield from ((f"cosine{index:02d}", cosine) for index, cosine in enumerate(cosines.T))


def _subsample_columns(values: np.ndarray) -> np.ndarray:
    return values[:, :: 1 + values.shape[1] // _MAX_SAMPLE_VOXELS]
