"""Tests of whether the dynamics of states differ by group, score, session or task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.core.permutation import Regression, run_permutation_tests
from bidsapp.core.seeds import create_rng
from bidsapp.errors import DataError, format_list, prefix_errors
from bidsapp.states import validation
from bidsapp.states.inference import measures
from bidsapp.states.inference.design import EffectDesign, compute_differences
from bidsapp.states.inference.measures import Ratios

DEFAULT_PERMUTATIONS = 10_000


def compare_dynamics(
    labels: Sequence[Any],
    states: Sequence[Any] | np.ndarray,
    repetition_time: float,
    runs: pd.DataFrame,
    effect: str,
    *,
    covariates: Sequence[str] = (),
    skip_gap_edges: bool = True,
    n_permutations: int = DEFAULT_PERMUTATIONS,
    seed: int = 0,
) -> pd.DataFrame:
    """Test ``effect`` on occupancy, dwell time, visit rate and transition probabilities.

    ``labels`` is one model's ``predict`` of a list of runs, ``states`` its ``states_``, and
    ``repetition_time`` is in seconds. ``runs`` has a row for each run, with the columns
    ``subject``, ``effect``, the ``covariates``, and optionally ``family``. An effect named
    ``session`` or ``task`` is tested within subjects. ``seed`` draws the ``n_permutations``.
    ``skip_gap_edges`` omits the pairs of volumes beside censored ones, which is needless for
    ``caps`` and ``leida``. Returns the columns of ``dynamics_tests.tsv`` from ``term`` on.
    Raises ``ValueError`` for invalid input.
    """
    validation.check_positive("repetition_time", repetition_time)
    validation.check_integer("n_permutations", n_permutations, 1)
    validation.check_run_count("labels", labels, len(runs))
    design = EffectDesign(runs, effect, [covariates] if isinstance(covariates, str) else covariates)
    counts = []
    for index, run_labels in enumerate(labels):
        with prefix_errors(f"labels[{index}]"):
            counts.append(measures.count_states(run_labels, states, skip_gap_edges))
    ratios = pool_observations(design, np.array(counts), repetition_time)
    return compute_effect_tests(design, ratios, states, n_permutations, seed)


def pool_observations(design: EffectDesign, counts: np.ndarray, repetition_time: float) -> Ratios:
    """Return the measures of each observation of ``design``, from the ``counts`` of its runs.

    ``counts`` and ``repetition_time`` are as in ``measures.compute_ratios``. Raises ``DataError``
    if an observation has no counted pair of volumes.
    """
    pooled = np.zeros((len(design.observations), *counts.shape[1:]))
    np.add.at(pooled, design.run_indices, counts)
    if len(subjects := design.observations["subject"][~pooled[..., :-1].any(axis=(1, 2))]):
        raise DataError(
            f"Censoring leaves no pair of volumes in {format_list(subjects)}. Exclude those runs."
        )
    return measures.compute_ratios(pooled, repetition_time)


def compute_effect_tests(
    design: EffectDesign,
    ratios: Ratios,
    states: Sequence[Any] | np.ndarray,
    n_permutations: int,
    seed: int,
) -> pd.DataFrame:
    """Return a row for each contrast of ``design`` and each measure of ``states``.

    ``ratios`` has a row for each observation. ``seed`` draws the ``n_permutations``.
    """
    regressions, tables, is_defined = [], [], []
    for contrast in design.contrasts:
        values = measures.linearise_ratios(ratios, contrast.groups)
        is_defined.append(np.isfinite(values).all(axis=0))
        values = np.where(is_defined[-1], values, 0)
        if design.is_paired:
            values = compute_differences(values, contrast.groups, contrast.subject_mask)
        regressions.append(Regression(contrast.matrix, values))
        table = measures.list_measures(states).assign(n=contrast.subject_mask.sum())
        means = [ratios.pool_rows(rows) for rows in contrast.groups]
        table["mean_reference"], table["mean"] = means if len(means) == 2 else (np.nan, means[0])
        tables.append(table.assign(term=contrast.term))
    rng, families = create_rng(seed, "permutations"), design.families.tolist()
    tests = run_permutation_tests(regressions, families, design.is_paired, n_permutations, rng)
    tests[~np.concatenate(is_defined)] = np.nan
    columns = "term measure state estimate ci_low ci_high n p p_corrected mean mean_reference"
    return pd.concat(tables, ignore_index=True).join(tests)[columns.split()]
