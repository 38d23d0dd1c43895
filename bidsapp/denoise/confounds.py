"""Named sets of confound regressors, built from fMRIPrep's base columns."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, format_list

type Columns = dict[str, np.ndarray]

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
GRAY_MATTER = "gray_matter"
"""Not one of fMRIPrep's columns: the caller computes it from the data."""
GLOBAL_SIGNAL = "global_signal"
DEEP_TISSUES = ("white_matter", "csf")
TISSUES = (GRAY_MATTER, GLOBAL_SIGNAL, *DEEP_TISSUES)
TISSUE_MEANS = {"paper": (GRAY_MATTER, *DEEP_TISSUES), "36P": (GLOBAL_SIGNAL, *DEEP_TISSUES)}

COMPCOR = tuple(f"a_comp_cor_{i:02d}" for i in range(5))
_PRESETS = ("paper", "24P", "36P", "acompcor", "none")
_DIFFERENCE_MEASURES = ("_derivative1", "framewise_displacement", "dvars", "rmsd")


def build_regressors(
    table: pd.DataFrame,
    names: Sequence[str],
    excluded_columns: Collection[str] = (),
    compcor_columns: Sequence[str] = COMPCOR,
) -> pd.DataFrame:
    """Return the ``(volumes, regressors)`` table for ``names``, which are presets or columns.

    ``table`` has the run's confounds. Presets omit the base columns in ``excluded_columns``, but
    explicitly named columns are always included. ``compcor_columns`` are the components of the
    ``acompcor`` preset. Raises ``DataError`` if a column is missing or not finite.
    """
    selected: Columns = {}
    for name in names:
        if name in _PRESETS:
            selected |= _build_preset(table, name, excluded_columns, compcor_columns)
        else:
            selected |= select_columns(table, [name])
    values = np.reshape(list(selected.values()), (len(selected), len(table)))
    return pd.DataFrame(values.T, columns=list(selected))


def select_columns(table: pd.DataFrame, names: Sequence[str]) -> Columns:
    """Return copies of the columns ``names`` of ``table``, by name.

    A NaN in the first row of a difference measure becomes 0. Raises ``DataError`` for any other
    non-finite value, or a missing column.
    """
    if missing_columns := [name for name in names if name not in table]:
        raise DataError(
            f"It has no column {format_list(missing_columns)}. Choose --confounds from "
            f"{format_list(_PRESETS)}, or from its columns: {format_list(table.columns)}."
        )
    selected = {name: table[name].to_numpy(float, copy=True) for name in names}
    for name, values in selected.items():
        if any(part in name for part in _DIFFERENCE_MEASURES):
            values[(table.index == 0) & np.isnan(values)] = 0
    if nonfinite_columns := [name for name in names if not np.isfinite(selected[name]).all()]:
        raise DataError(
            f"The column {format_list(nonfinite_columns)} has n/a values. "
            "Preprocess this run again, or choose --confounds that do not need it."
        )
    return selected


def get_motion_parameters(table: pd.DataFrame) -> np.ndarray:
    """Return ``(volumes, 6)`` from ``table``: translations (mm), then rotations (radians)."""
    return np.column_stack(list(select_columns(table, MOTION).values()))


def count_dummies(table: pd.DataFrame) -> int:
    """Return the number of volumes up to the last that ``table`` marks as non-steady-state."""
    is_dummy = (table.filter(regex="^non_steady_state_outlier") > 0).any(axis=1).to_numpy()
    return int(np.flatnonzero(is_dummy).max(initial=-1)) + 1


def compute_framewise_displacement(motion: np.ndarray) -> np.ndarray:
    """Return Power's framewise displacement in mm, ``(volumes,)``, for a head radius of 50 mm.

    ``motion`` is ``(volumes, 6)``: translations in mm, then rotations in radians.
    """
    return np.abs(np.diff(motion, axis=0, prepend=motion[:1])) @ np.repeat([1.0, 50.0], 3)


def _build_preset(
    table: pd.DataFrame,
    name: str,
    excluded_columns: Collection[str],
    compcor_columns: Sequence[str],
) -> Columns:
    def select_included(names: Sequence[str]) -> Columns:
        return select_columns(table, [column for column in names if column not in excluded_columns])

    if name == "none":
        return {}
    if name in ("24P", "36P"):
        linear = _add_derivatives(select_included(MOTION + TISSUE_MEANS.get(name, ())))
        return linear | {f"{key}_power2": values**2 for key, values in linear.items()}
    tissue_signals = select_included(TISSUE_MEANS.get(name, compcor_columns))
    return tissue_signals | _add_derivatives(select_included(MOTION))


def _add_derivatives(base: Columns) -> Columns:
    return base | {f"{key}_derivative1": np.diff(v, prepend=v[:1]) for key, v in base.items()}
