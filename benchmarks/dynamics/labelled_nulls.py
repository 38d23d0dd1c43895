"""False-positive rates that include the labelling, on stationary series without any states.

python -m benchmarks.dynamics.labelled_nulls [effects] [surrogates]
"""

import logging
import sys

import numpy as np
import pandas as pd
from scipy import signal

from bidsapp import CoactivationStates, HiddenMarkovStates, LeidaStates
from bidsapp.states.estimator import StateModel
from bidsapp.states.inference import effects, measures, reliability
from bidsapp.states.inference.design import EffectDesign
from bidsapp.workflows.states.models import get_state_spec

REPETITION_TIME = 2.0
GROUP_SIZE, POOL_SIZE = 20, 1500
LOADINGS = np.random.default_rng(0).normal(size=(4, 16)) * [[1.5], [1], [0.8], [0.6]]
GROUPS = {"reference": (450, 0.02), "30% censored": (450, 0.3), "150 volumes": (150, 0.02)}
"""The volume count and the censored fraction."""


def simulate_run(rng: np.random.Generator, volume_count: int, censored: float = 0) -> np.ndarray:
    """Return ``volume_count`` band-passed volumes from ``rng``, with a ``censored`` fraction."""
    noise = rng.normal(size=(volume_count + 200, sum(LOADINGS.shape)))
    band = signal.butter(2, [0.009, 0.08], "bandpass", fs=1 / REPETITION_TIME)
    values = signal.lfilter(*band, noise, axis=0)[200:] @ np.vstack([LOADINGS, np.eye(16)])
    values[(rng.random(volume_count) < censored).repeat(3)[:volume_count]] = np.nan
    return values


def create_models() -> dict[str, StateModel]:
    """Return the unfitted models by name."""
    hmm = HiddenMarkovStates(n_states=4, observations="activation")
    return {"caps": CoactivationStates(n_states=4), "leida": LeidaStates(n_states=4), "hmm": hmm}


def measure_effect_rates(name: str, model: StateModel) -> None:
    """Print the rates of ``model``, called ``name``, in 1000 studies from pools of runs."""
    rng = np.random.default_rng(1)
    states = model.fit([simulate_run(rng, 300) for _ in range(20)]).states_
    pools, skip_gap_edges = {}, get_state_spec(name).smooths_labels
    for group, arguments in GROUPS.items():
        labels = (model.predict(simulate_run(rng, *arguments)) for _ in range(POOL_SIZE))
        pools[group] = np.array([measures.count_states(x, states, skip_gap_edges) for x in labels])
    runs = pd.DataFrame({"subject": range(2 * GROUP_SIZE), "group": list("ab") * GROUP_SIZE})
    design, reference = EffectDesign(runs, "group"), pools.pop("reference")
    for group, pool in pools.items():
        p_values = []
        for seed in range(1000):
            samples = [
                rng.choice(counts, GROUP_SIZE, replace=False) for counts in (reference, pool)
            ]
            counts = np.stack(samples, axis=1).reshape(len(runs), *pool.shape[1:])
            ratios = effects.pool_observations(design, counts, REPETITION_TIME)
            tests = effects.compute_effect_tests(design, ratios, states, 199, seed)
            p_values.append(tests["p_corrected"].min())
        print(f"{name}, {group}: {np.mean(np.array(p_values) <= 0.05):.1%}", flush=True)


def measure_surrogate_rate(name: str, model: StateModel) -> None:
    """Print how often ``model``, called ``name``, differs from the null in its training runs."""
    rng, p_values = np.random.default_rng(2), []
    units = pd.DataFrame({"subject": range(GROUP_SIZE), "family": range(GROUP_SIZE)})
    for seed in range(100):
        states = model.fit(runs := [simulate_run(rng, 150) for _ in units.index]).states_
        counts = [reliability.count_surrogate_states(model, run, rng) for run in runs]
        tests = reliability.compare_with_surrogates(counts, units, states, REPETITION_TIME, seed)
        p_values.append(tests["p_corrected"].min())
    print(f"{name}, against surrogates: {np.mean(np.array(p_values) <= 0.05):.0%}", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    sections = {"effects": measure_effect_rates, "surrogates": measure_surrogate_rate}
    for section in sys.argv[1:] or sections:
        for name, model in create_models().items():
            sections[section](name, model)
