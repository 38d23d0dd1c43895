"""The linear model of one effect: its observations, its covariates and its contrasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bidsapp.core.arrays import normalise_columns
from bidsapp.errors import DataError, format_list

WITHIN_SUBJECT_EFFECTS = ("session", "task")
MIN_FAMILIES = 3
"""The unrelated subjects that each group, or each pair of sessions, needs."""

_MAX_LEVELS = 16


@dataclass(frozen=True, eq=False)
class Contrast:
    """The ``term`` that the last column of the ``(subjects, p)`` ``matrix`` estimates."""

    term: str
    levels: list[str]
    """The reference level and the other one. Empty for a slope."""
    matrix: np.ndarray
    groups: Sequence[np.ndarray]
    """The observation indices of the two levels, the reference first; or of all, for a slope."""
    subject_mask: np.ndarray
    """The subjects of ``groups``. In a paired design, the others have rows of zeros."""


class EffectDesign:
    """The design that tests ``effect`` with ``covariates``, which are columns of ``runs``.

    ``runs`` has a row for each run without missing values, with a ``subject`` and optionally a
    ``family``. Numeric columns with over two values are continuous, and others are categorical.
    An observation pools the runs of a subject, or for ``session`` and ``task`` those of a subject
    at one level. Every pair of levels is a contrast. Raises ``DataError`` if the effect cannot be
    estimated.
    """

    def __init__(self, runs: pd.DataFrame, effect: str, covariates: Sequence[str] = ()) -> None:
        self.effect, self.is_paired = effect, effect in WITHIN_SUBJECT_EFFECTS
        _check_columns(runs, effect, covariates)
        if _is_numeric(runs[effect]) and runs[effect].nunique() == 2:
            levels = runs[effect].astype("category").cat.rename_categories("{:.15g}".format)
            runs = runs.assign(**{effect: levels})
        grouped = runs.groupby(["subject", *[effect] * self.is_paired], observed=True)
        self.run_indices = grouped.ngroup().to_numpy()
        """The observation of each run."""
        first_runs = runs.iloc[np.unique(self.run_indices, return_index=True)[1]]
        self.observations = first_runs.reset_index(drop=True)
        if not self.is_paired and grouped[effect].nunique().max() > 1:
            raise DataError(
                f"The effect {effect} varies within a subject. Only session and task may."
            )
        subjects = self.observations.drop_duplicates("subject")
        self.subjects = pd.Index(subjects["subject"])
        self.families = subjects.get("family", subjects["subject"]).to_numpy(str)
        self._covariates = {
            name: _encode_column(runs[name]).groupby(self.run_indices).mean().to_numpy(float)
            for name in covariates
        }
        self.covariates: list[str] = []
        """Those in a contrast's matrix. Covariates that are constant within subjects cancel."""
        self.contrasts = (
            self._build_paired_contrasts() if self.is_paired else self._build_contrasts()
        )

    @property
    def is_continuous(self) -> bool:
        """Whether the effect is a slope rather than differences between levels."""
        return not self.is_paired and _is_numeric(self.observations[self.effect])

    def _list_levels(self) -> list[str]:
        levels = list(self.observations[self.effect].drop_duplicates().sort_values())
        if len(levels) > _MAX_LEVELS:
            raise DataError(
                f"The effect {self.effect} has {len(levels)} levels ({format_list(levels, 4)}), "
                f"and the limit is {_MAX_LEVELS}. Merge levels, or select fewer."
            )
        return levels

    def _build_contrasts(self) -> list[Contrast]:
        values, intercept = self.observations[self.effect], np.ones((len(self.subjects), 1))
        if self.is_continuous:
            self._check_family_count(mask := intercept[:, 0] > 0, "with a value")
            centred = (values - values.mean()).to_numpy(float)[:, None]
            matrix = self._add_covariates(np.hstack([intercept, centred]), self._covariates, mask)
            return [Contrast(self.effect, [], matrix, [np.flatnonzero(mask)], mask)]
        masks = {level: (values == level).to_numpy() for level in self._list_levels()}
        for level, mask in masks.items():
            self._check_family_count(mask, f"at the level {level}")
        contrasts = []
        for first, second in combinations(masks, 2):
            columns = [masks[level] for level in masks if level not in (first, second)]
            effects = np.column_stack([intercept, *columns, masks[second]])
            matrix = self._add_covariates(effects, self._covariates, intercept[:, 0] > 0)
            groups = [np.flatnonzero(masks[level]) for level in (first, second)]
            mask = masks[first] | masks[second]
            contrasts.append(_compare_levels(first, second, matrix, groups, mask))
        return contrasts

    def _build_paired_contrasts(self) -> list[Contrast]:
        """Pairs of levels that too few subjects share are omitted, unless that leaves none."""
        table = self.observations[["subject", self.effect]].assign(row=self.observations.index)
        indices = table.pivot(index="subject", columns=self.effect, values="row")
        masks = {
            pair: indices[list(pair)].reindex(self.subjects).notna().all(axis=1).to_numpy()
            for pair in combinations(self._list_levels(), 2)
        }
        family_counts = {pair: len(set(self.families[mask])) for pair, mask in masks.items()}
        first, second = largest = max(masks, key=family_counts.__getitem__)
        self._check_family_count(masks[largest], f"with both {first} and {second}")
        contrasts = []
        for pair in (pair for pair in masks if family_counts[pair] >= MIN_FAMILIES):
            mask = masks[pair]
            groups = [indices.loc[self.subjects[mask], level].to_numpy(int) for level in pair]
            differences = {
                name: compute_differences(values, groups, mask)
                for name, values in self._covariates.items()
            }
            matrix = self._add_covariates(mask[:, None].astype(float), differences, mask)
            contrasts.append(_compare_levels(pair[0], pair[1], matrix, groups, mask))
        return contrasts

    def _check_family_count(self, mask: np.ndarray, description: str) -> None:
        if (count := len(set(self.families[mask]))) < MIN_FAMILIES:
            raise DataError(
                f"Too few subjects to test {self.effect}: {count} unrelated ones {description}, "
                f"and {MIN_FAMILIES} are needed."
            )

    def _add_covariates(
        self, effects: np.ndarray, covariates: dict[str, np.ndarray], mask: np.ndarray
    ) -> np.ndarray:
        """Return ``effects`` with the columns of ``covariates`` that vary inserted before them."""
        matrix, names = effects, list[str]()
        for name, values in covariates.items():
            varying = values[:, np.abs(values).max(axis=0) > 1e-9]
            if not varying.size:
                continue
            matrix, names = np.hstack([varying, matrix]), [*names, name]
            if matrix.shape[1] + 2 > mask.sum():
                raise DataError(
                    f"Too few subjects to test {self.effect} with the covariates "
                    f"{format_list(names)}: {mask.sum()}, and {matrix.shape[1] + 2} are needed."
                )
            if not _has_full_rank(matrix):
                is_confounded = not _has_full_rank(np.hstack([varying, effects]))
                others = "" if is_confounded else f" and {format_list(names[:-1])} together"
                raise DataError(
                    f"The covariate {name} is collinear with the effect {self.effect}{others}, so "
                    "they cannot be told apart. Leave it out."
                )
        self.covariates += [name for name in names if name not in self.covariates]
        return matrix


def compute_differences(
    values: np.ndarray, groups: Sequence[np.ndarray], subject_mask: np.ndarray
) -> np.ndarray:
    """Return the rows of ``values`` in the second of ``groups`` minus those in the first.

    The result has a row for each entry of ``subject_mask``, which is zero where that is false.
    """
    differences = np.zeros((len(subject_mask), values.shape[1]))
    differences[subject_mask] = values[groups[1]] - values[groups[0]]
    return differences


def _compare_levels(
    first: object, second: object, matrix: np.ndarray, groups: list[np.ndarray], mask: np.ndarray
) -> Contrast:
    return Contrast(f"{second} - {first}", [str(first), str(second)], matrix, groups, mask)


def _check_columns(runs: pd.DataFrame, effect: str, covariates: Sequence[str]) -> None:
    names = ["subject", effect, *covariates]
    if missing := [name for name in names if name not in runs]:
        raise DataError(f"runs has no column {format_list(missing)}, only {format_list(runs)}.")
    if effect in covariates:
        raise DataError(f"The covariate {effect} is collinear with the effect: it is the effect.")
    if incomplete := [name for name in (*names, "family") if name in runs and runs[name].hasnans]:
        raise DataError(f"runs has missing values in {format_list(incomplete)}. Drop those rows.")
    if runs.empty:
        raise DataError(f"Too few subjects to test {effect}: none has all the values.")
    for name in (name for name in names[1:] if runs[name].nunique() < 2):
        role = "effect" if name == effect else "covariate"
        raise DataError(
            f"The {role} {name} is constant: it is {runs[name].iloc[0]} for all "
            f"{runs['subject'].nunique()} subjects that can be tested."
        )


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _encode_column(column: pd.Series) -> pd.DataFrame:
    """Return a column at unit norm, or an indicator for each level but the first."""
    column = column.reset_index(drop=True)
    if _is_numeric(column):
        return pd.DataFrame(normalise_columns(column.to_numpy(float)[:, None]))
    return pd.get_dummies(column.astype(str), drop_first=True, dtype=float)


def _has_full_rank(matrix: np.ndarray) -> bool:
    unit_columns = matrix / np.linalg.norm(matrix, axis=0)
    return bool(np.linalg.matrix_rank(unit_columns, tol=1e-6) == matrix.shape[1])
