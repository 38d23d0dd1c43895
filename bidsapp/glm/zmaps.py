"""Observed task maps: a first-level GLM per run, then fixed effects over runs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bidsapp.core.arrays import divide_or_zero, iterate_column_blocks, normalise_columns
from bidsapp.errors import DataError
from bidsapp.glm.design import compute_drifts, compute_regressor, select_events
from bidsapp.glm.noise_model import NoiseModel
from bidsapp.glm.regression import SpectralRegression

type Weights = Mapping[str, float]

_MAX_CALIBRATION_LOCATIONS = 4000


class Estimates(NamedTuple):
    """Effects and their variances, ``(contrasts, locations)``, NaN where there are no data."""

    effects: np.ndarray
    variances: np.ndarray
    degrees_of_freedom: np.ndarray
    """``(contrasts,)``: the degrees of freedom of each contrast's variance."""


class TaskModel:
    """A run's design matrix over its uncensored volumes, and its estimable contrasts.

    ``times`` holds the volume times and ``events`` the event timing, in seconds. ``confounds`` is
    ``(volumes, confounds)``, ``sample_mask`` is true for uncensored volumes, and ``contrasts`` maps
    names to condition weights. A contrast is omitted if one of its conditions does not occur in the
    run, and listed as inestimable if one is fully censored or collinear with other regressors.
    Events without a condition get a column too, so that they do not count as baseline. Raises a
    ``DataError`` if no degrees of freedom remain.
    """

    def __init__(
        self,
        times: np.ndarray,
        events: pd.DataFrame,
        confounds: np.ndarray,
        sample_mask: np.ndarray,
        contrasts: Mapping[str, Weights],
    ) -> None:
        by_condition = select_events(events, times).groupby("condition")
        columns = {name: compute_regressor(rows, times) for name, rows in by_condition}
        regressors = np.column_stack(list(columns.values()))
        is_named = [name != "" for name in columns]
        drifts, self.high_pass_hz = compute_drifts(regressors[:, is_named], times)
        design = np.hstack([regressors, normalise_columns(confounds), drifts])
        self.is_modulated = bool(np.any(events.get("modulation", 1) != 1))
        self._sample_mask, self._condition_count = sample_mask, len(columns)
        self._ols = SpectralRegression(design[sample_mask])
        if self._ols.degrees_of_freedom < 1:
            raise DataError(
                "The task model has no degrees of freedom, so there are no z-maps: "
                f"{sample_mask.sum()} volumes - {len(columns)} conditions - "
                f"{design.shape[1] - len(columns)} confounds and drifts. Choose fewer --confounds, "
                "or a --condition-column with fewer levels."
            )
        self._set_contrasts(contrasts, list(columns), design.shape[1])

    def estimate_effects(self, values: np.ndarray) -> Estimates:
        """Return the estimates for ``(volumes, locations)`` ``values``, some of which must vary."""
        blocks = list(iterate_column_blocks(values.shape[1]))
        is_varying = np.concatenate([np.ptp(values[self._sample_mask, b], 0) > 0 for b in blocks])
        indices = np.flatnonzero(is_varying)[:: 1 + is_varying.sum() // _MAX_CALIBRATION_LOCATIONS]
        sample = values[np.ix_(self._sample_mask, indices)].astype(float)
        noise = NoiseModel(self._ols, self._condition_count, self._contrast_matrix, sample)
        results = np.empty((2, len(self.contrasts), values.shape[1]))
        for block in blocks:
            fitted = noise.estimate_effects(values[self._sample_mask, block])
            results[..., block] = np.where(is_varying[block], fitted, np.nan)
        return Estimates(results[0], results[1], noise.degrees_of_freedom)

    def _set_contrasts(
        self, contrasts: Mapping[str, Weights], conditions: list[str], column_count: int
    ) -> None:
        padding = 0, column_count - len(conditions)
        vectors = {
            name: np.pad([weights.get(condition, 0.0) for condition in conditions], padding)
            for name, weights in contrasts.items()
            if set(weights) <= set(conditions)
        }
        self.inestimable_contrasts = [
            name for name in vectors if not self._ols.is_estimable(vectors[name])
        ]
        self.contrasts = {
            name: contrasts[name] for name in vectors if name not in self.inestimable_contrasts
        }
        self._contrast_matrix = np.reshape(
            [vectors[name] for name in self.contrasts], (-1, column_count)
        )


def compute_fixed_effects_z(
    effects: np.ndarray, variances: np.ndarray, degrees_of_freedom: np.ndarray
) -> np.ndarray:
    """Return the ``(locations,)`` z of the inverse-variance weighted mean of ``effects``.

    ``effects`` and ``variances`` are ``(runs, locations)``, and NaN where uncovered. The weights
    are estimates, with each run's ``degrees_of_freedom``. Meier's (1953) variance and degrees of
    freedom correct for that.
    """
    precisions = divide_or_zero(1, variances.astype(float))
    total = precisions.sum(axis=0)
    weights, inverse_dof = divide_or_zero(precisions, total), 1 / degrees_of_freedom
    inflation = 1 + 4 * inverse_dof @ (weights * (1 - weights))
    t = np.nansum(weights * effects, axis=0) * np.sqrt(total / inflation)
    dof = divide_or_zero(1, inverse_dof @ weights**2)
    tail = special.stdtr(dof.clip(1), -np.abs(t)).clip(1e-300)
    return np.where(total > 0, -np.sign(t) * special.ndtri(tail), np.nan)
