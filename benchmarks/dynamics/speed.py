"""CPU time and memory of ``caps`` and of the permutation tests on one core, beside their peers.

python -m benchmarks.dynamics.speed [caps] [permutations] [memory]
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from nilearn.mass_univariate import permuted_ols
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize, scale
from threadpoolctl import threadpool_limits

from benchmarks.states import data
from bidsapp import CoactivationStates, compare_dynamics
from bidsapp.core.lazy_sequence import LazySequence
from bidsapp.states.inference import effects, measures
from bidsapp.states.inference.design import EffectDesign
from tests.states.simulation import StateSimulator


def measure_cpu_time[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the CPU seconds of calling ``function``, and its result."""
    start_time = time.process_time()
    result = function()
    return time.process_time() - start_time, result


def fit_reference(runs: list[np.ndarray], n_states: int, n_starts: int, seed: int) -> float:
    """Return scikit-learn's inertia per volume of ``runs``, in single precision like ours.

    ``n_states``, ``n_starts`` and ``seed`` are passed to ``KMeans``.
    """
    points = normalize(np.vstack([scale(run.astype(float)) for run in runs]).astype(np.float32))
    return KMeans(n_states, n_init=n_starts, random_state=seed).fit(points).inertia_ / len(points)


def benchmark_caps() -> None:
    """Time a whole fit, with its ten split-half models, against k-means on the same vectors."""
    runs = [scan.broadband for scan in data.load_real_study("hcp-rest-task")]

    def fit_caps(n_states: int, seed: int) -> float:
        return float(CoactivationStates(n_states=n_states, seed=seed).fit(runs).inertia_)

    for n_states in (4, 8):
        fits = {"caps": partial(fit_caps, n_states)}
        fits |= {f"KMeans, n_init={n}": partial(fit_reference, runs, n_states, n) for n in (1, 10)}
        for name, fit in fits.items():
            results = [measure_cpu_time(partial(fit, seed)) for seed in range(3)]
            seconds, inertia = np.mean(results, axis=0)
            print(f"{n_states} states, {name}: {seconds:.2f} s, inertia {inertia:.5f}", flush=True)


def benchmark_permutations() -> None:
    """Time 10,000 permutations of 1000 subjects with three covariates on all measures."""
    rng, covariates = np.random.default_rng(0), ["age", "motion", "score"]
    runs = pd.DataFrame(rng.normal(size=(1000, 3)), columns=covariates)
    runs = runs.assign(subject=runs.index, group=rng.choice(["a", "b"], len(runs)))
    for n_states in (4, 8):
        labels, states = rng.integers(n_states, size=(len(runs), 100)).repeat(4, 1), range(n_states)
        test = partial(compare_dynamics, labels, states, 2, runs, "group", covariates=covariates)
        seconds, table = measure_cpu_time(test)
        design = EffectDesign(runs, "group", covariates)
        counts = np.array([measures.count_states(values, states) for values in labels])
        ratios = effects.pool_observations(design, counts, 2)
        test = partial(effects.compute_effect_tests, design, ratios, states, 10_000, 0)
        arrays = (runs[["group"]] == "b").to_numpy(float), ratios.compute_values()
        reference = partial(permuted_ols, *arrays, runs[covariates].to_numpy(), verbose=0)
        print(
            f"{n_states} states, {len(table)} measures: {seconds:.1f} s from labels, "
            f"{measure_cpu_time(test)[0]:.1f} s from measures, against "
            f"{measure_cpu_time(reference)[0]:.1f} s for nilearn"
        )


def benchmark_memory() -> None:
    """Print the peak allocation of fitting ``caps`` to lazy runs of 400 volumes and 200 regions."""
    simulator = StateSimulator(200, 4, activation=0.3, lengths=(49, 51))
    for subject_count in (100, 1000):
        runs = LazySequence(lambda seed: simulator.simulate_run(seed)[0], range(subject_count))
        tracemalloc.start()
        CoactivationStates(n_states=4).fit(runs)
        print(f"{subject_count} subjects: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    threadpool_limits(1)
    sections = {
        "caps": benchmark_caps,
        "permutations": benchmark_permutations,
        "memory": benchmark_memory,
    }
    for section in sys.argv[1:] or sections:
        sections[section]()
