"""The retest reliability of a model's dynamics, and their test against stationary surrogates."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import scipy  # Imports scipy.signal, which is slow, on first use.

from bidsapp.errors import DataError
from bidsapp.states.estimator import StateModel
from bidsapp.states.inference import effects, measures
from bidsapp.states.inference.design import MIN_FAMILIES, EffectDesign
from bidsapp.states.labels import encode_run_lengths

_MIN_SEGMENT_VOLUMES = 30
_TAPER_FRACTION = 0.25


def randomise_phases(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a stationary surrogate of ``(volumes, regions)`` ``values``, with phases from ``rng``.

    All regions get the same phase shifts, which preserves spectra and cross-spectra. The ends are
    tapered first: the jump between them would otherwise spread over the surrogate as noise, and
    shorten its visits.
    """
    taper = scipy.signal.windows.tukey(len(values), _TAPER_FRACTION)[:, None]
    spectrum = np.fft.rfft((values - values.mean(axis=0)) * taper, axis=0)
    shifts = np.exp(2j * np.pi * rng.random((len(spectrum), 1)))
    return np.fft.irfft(spectrum * shifts, len(values), axis=0)


def count_surrogate_states(
    model: StateModel, run: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Return the state counts of ``model`` in a surrogate from ``rng`` and in ``run``, stacked.

    Both cover the longest uncensored segment, as interpolated gaps would smooth the surrogate.
    Returns None if that segment is too short for the test or for the model.
    """
    is_observed = np.isfinite(run).any(axis=1)
    starts, lengths = encode_run_lengths(is_observed)
    longest = (lengths * is_observed[starts]).argmax()
    if len(segment := run[starts[longest] :][: lengths[longest]]) >= _MIN_SEGMENT_VOLUMES:
        with suppress(DataError):
            labels = model.predict([randomise_phases(segment, rng), segment])
            return np.array([measures.count_states(values, model.states_) for values in labels])
    return None


def compare_with_surrogates(
    counts: Sequence[np.ndarray | None],
    runs: pd.DataFrame,
    states: Sequence[str],
    repetition_time: float,
    seed: int,
) -> pd.DataFrame | None:
    """Test each measure of ``states`` in the data minus that in the surrogates, within subjects.

    ``counts`` has the result of ``count_surrogate_states`` for each of ``runs``, which has the
    columns ``subject`` and ``family``. ``repetition_time`` is in seconds, and ``seed`` draws the
    permutations. Returns None if too few unrelated subjects have counts.
    """
    runs = runs[[pair is not None for pair in counts]]
    if runs["family"].nunique() < MIN_FAMILIES:
        return None
    pairs = runs.iloc[np.arange(len(runs)).repeat(2)].assign(session=[0, 1] * len(runs))
    design, stacked = (
        EffectDesign(pairs, "session"),
        np.vstack([c for c in counts if c is not None]),
    )
    ratios = effects.pool_observations(design, stacked, repetition_time)
    return effects.compute_effect_tests(design, ratios, states, effects.DEFAULT_PERMUTATIONS, seed)


def compute_intraclass_correlations(values: np.ndarray, subjects: Sequence[str]) -> np.ndarray:
    """Return ICC(1, 1) of each column of ``(runs, measures)`` ``values``, from a one-way ANOVA.

    ``subjects`` has one entry for each run. Only subjects with two or more finite values count.
    The result is NaN if there are fewer than three of them, or if the column is constant.
    """
    groups = pd.DataFrame(values).groupby(np.asarray(subjects))
    sizes = groups.count().where(groups.count() > 1)
    subject_count, run_count = sizes.count().where(sizes.count() >= MIN_FAMILIES), sizes.sum()
    deviations = groups.mean() - (sizes * groups.mean()).sum() / run_count
    between = (sizes * deviations**2).sum() / (subject_count - 1)
    within = ((sizes - 1) * groups.var()).sum() / (run_count - subject_count)
    mean_size = (run_count - (sizes**2).sum() / run_count) / (subject_count - 1)
    total = between + (mean_size - 1) * within
    return ((between - within) / total.where(total > 1e-20)).to_numpy()
