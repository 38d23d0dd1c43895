"""The corrected false-positive rate of the tests of effects, in simulated studies without one.

python -m benchmarks.dynamics.null_studies [STUDY_COUNT]
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from bidsapp.states.inference import effects
from bidsapp.states.inference.design import EffectDesign

STATES = list("1234")
REPETITION_TIME = 2.0
N_PERMUTATIONS = 499

type Scenario = Callable[[np.random.Generator], pd.DataFrame]
"""Returns a row for each run, with its ``length``, its ``censored`` fraction and a ``trait``."""


def simulate_counts(runs: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Return the state counts of a Markov chain for each of ``runs``, drawn with ``rng``.

    Visits last about 6 volumes. Subjects differ in that length through ``trait``, and families in
    their preferred states. Censoring comes in gaps of 3 volumes.
    """
    size, (run_count, length) = len(STATES), (len(runs), runs["length"].max())
    families = pd.factorize(runs.get("family", runs["subject"]))[0]
    preferences = rng.dirichlet(np.full(size, 30), families.max() + 1)[families].cumsum(axis=1)
    draws = (rng.random((run_count, length, 1)) > preferences[:, None, :-1]).sum(axis=2)
    is_redrawn = rng.random(draws.shape) < 0.22 * np.exp(0.2 * runs[["trait"]].to_numpy())
    last_draws = np.maximum.accumulate(is_redrawn * np.arange(length), axis=1)
    codes = np.take_along_axis(draws, last_draws, axis=1)
    is_kept = rng.random((run_count, length // 3 + 1)) >= runs[["censored"]].to_numpy()
    is_kept = is_kept.repeat(3, axis=1)[:, :length] & (np.arange(length) < runs[["length"]].values)
    rows = size * np.arange(run_count)[:, None] + codes
    pairs = ((size + 1) * rows[:, :-1] + codes[:, 1:])[is_kept[:, :-1] & is_kept[:, 1:]]
    cells = np.r_[pairs, ((size + 1) * rows + size)[is_kept]]
    return np.bincount(cells, minlength=run_count * size * (size + 1)).reshape(run_count, size, -1)


def create_groups(
    rng: np.random.Generator,
    sizes: tuple[int, ...] = (20, 20),
    lengths: tuple[int, ...] = (300, 300, 300),
    censored: tuple[float, ...] = (0, 0, 0),
) -> pd.DataFrame:
    """Return groups of ``sizes``, with their run ``lengths`` and ``censored`` fractions."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    columns = {"length": np.take(lengths, groups), "censored": np.take(censored, groups)}
    runs = pd.DataFrame({"group": groups.astype(str), "trait": rng.normal(size=len(groups))})
    return runs.assign(subject=runs.index, **columns)


def create_families(rng: np.random.Generator) -> pd.DataFrame:
    """Return two groups of families of one to three members with one trait, drawn with ``rng``."""
    runs = create_groups(rng, (12, 12)).rename(columns={"subject": "family"})
    runs = runs.loc[runs.index.repeat(rng.integers(1, 4, len(runs)))]
    return runs.assign(subject=range(len(runs)))


def create_confounded_scores(rng: np.random.Generator) -> pd.DataFrame:
    """Return a score that correlates with motion, which alone sets the dynamics, from ``rng``."""
    runs = create_groups(rng)
    return runs.assign(motion=runs["trait"], score=runs["trait"] + rng.normal(size=len(runs)))


def create_sessions(rng: np.random.Generator, **differences: tuple[float, ...]) -> pd.DataFrame:
    """Return three sessions with ``differences`` of 20 subjects. ``rng`` drops 15% of the runs."""
    runs = create_groups(rng, (20, 20, 20), **differences).rename(columns={"group": "session"})
    runs = runs.assign(subject=runs.index % 20, trait=np.tile(runs["trait"][:20], 3))
    return runs[rng.random(len(runs)) > 0.15]


_SHORT, _CENSORED = {"lengths": (450, 150, 300)}, {"censored": (0.02, 0.3, 0.1)}
SCENARIOS: dict[str, tuple[Scenario, list[str]]] = {
    "two groups of 20": (create_groups, ["group"]),
    "2% and 30% censored": (partial(create_groups, **_CENSORED), ["group"]),
    "450 and 150 volumes": (partial(create_groups, **_SHORT), ["group"]),
    "both": (partial(create_groups, **_SHORT, **_CENSORED), ["group"]),
    "both, groups of 100": (
        partial(create_groups, sizes=(100, 100), **_SHORT, **_CENSORED),
        ["group"],
    ),
    "both, 30 and 12": (partial(create_groups, sizes=(30, 12), **_SHORT, **_CENSORED), ["group"]),
    "both, three groups": (
        partial(create_groups, sizes=(20, 20, 20), **_SHORT, **_CENSORED),
        ["group"],
    ),
    "families": (create_families, ["group"]),
    "score confounded by motion": (create_confounded_scores, ["score", "motion"]),
    "three sessions": (create_sessions, ["session"]),
    "both, three sessions": (partial(create_sessions, **_SHORT, **_CENSORED), ["session"]),
}
"""By name: the design, and the effect followed by its covariates."""


def has_false_positive(name: str, seed: int) -> bool:
    """Return whether the study of scenario ``name`` from ``seed`` has a corrected p up to 0.05."""
    (create_runs, (effect, *covariates)), rng = SCENARIOS[name], np.random.default_rng(seed)
    design = EffectDesign(runs := create_runs(rng), effect, covariates)
    ratios = effects.pool_observations(design, simulate_counts(runs, rng), REPETITION_TIME)
    tests = effects.compute_effect_tests(design, ratios, STATES, N_PERMUTATIONS, seed)
    return bool(tests["p_corrected"].min() <= 0.05)


if __name__ == "__main__":
    study_count = int(sys.argv[1]) if sys.argv[1:] else 1000
    for name in SCENARIOS:
        rate = np.mean([has_false_positive(name, seed) for seed in range(study_count)])
        print(f"{name}: {rate:.1%}", flush=True)
