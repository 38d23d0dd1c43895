"""Time and memory of the state models on one core, beside their references.

python -m benchmarks.states.speed [memory] [network] [hmm] [training]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from hmmlearn.hmm import GaussianHMM as ReferenceHMM
from threadpoolctl import threadpool_limits

from benchmarks.states import data
from bidsapp.core.fitted import set_options
from bidsapp.io.checkpoints import spill_to_disk
from bidsapp.states.decoder import StateDecoder
from bidsapp.states.geometric import GeometricStates
from bidsapp.states.geometric.heads import compute_strided_centres
from bidsapp.states.hmm import HiddenMarkovStates
from bidsapp.states.hmm.markov import GaussianHMM
from bidsapp.states.runs import StandardisedRun
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.workflows.states.models import get_state_spec
from tests.states import reference
from tests.states.simulation import StateSimulator


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the CPU time of calling ``function``."""
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def compare_times(
    label: str, function: Callable[[], object], reference_function: Callable[[], object]
) -> None:
    """Print ``label`` and the median of three times of ``function`` and ``reference_function``."""
    seconds, reference_seconds = np.median(
        [(measure_seconds(function), measure_seconds(reference_function)) for _ in range(3)], axis=0
    )
    times = f"{seconds:.3f} s against {reference_seconds:.3f} s"
    print(f"{label}: {times}, {reference_seconds / seconds:.1f} times faster", flush=True)


def benchmark_network() -> None:
    """Time the geometric network at three atlas sizes, beside its reference implementation."""
    for n_regions in (100, 268, 1000):
        _time_network(
            *StateSimulator(n_regions, 6, activation=0.2, lengths=(66, 69)).simulate_runs(
                range(8), 1
            )
        )


def _time_network(runs: list[np.ndarray], states: list[np.ndarray]) -> None:
    model, run = GeometricStates(n_steps=5).fit(runs, states), StandardisedRun(runs[0])
    compute_loss, trainer = (
        model._create_batch_loss(StateTrainingSet(runs, states)),
        model._create_trainer(),
    )
    rng, weights = np.random.default_rng(0), reference.copy_weights(model.network_)
    steps = [
        measure_seconds(lambda i=i: trainer.update_weights(compute_loss(i % 8, rng)))
        for i in range(100)
    ]
    label_seconds = measure_seconds(lambda: model.predict(runs[0]))
    map_seconds = measure_seconds(lambda: model.attention(runs[0], states[0]))
    print(
        f"{runs[0].shape[1]} regions: a step {np.mean(steps):.4f} s, labelling {label_seconds:.3f} "
        f"s, attention {map_seconds:.3f} s"
    )
    centres = compute_strided_centres(len(run), int(model.window_))
    with torch.no_grad():
        compare_times(
            "Forward",
            lambda: model._compute_responses(model._recentre_run(run), centres),
            lambda: reference.compute_head_responses(model, weights, run, centres),
        )


def benchmark_hmm() -> None:
    """Time the HMM against hmmlearn: same sequences and tolerance, separate initialisations."""
    for name, n_states in (("multitask", 4), ("hcp-rest-task", 6)):
        runs = [scan.broadband for scan in data.load_real_study(name)]
        model = HiddenMarkovStates(n_states=n_states, observations="volumes").fit(runs)
        sequences = [model.extractor_.transform(StandardisedRun(run)) for run in runs]
        for n_starts in (1, 16):
            _compare_hmms(f"{name}, {n_starts} starts", sequences, n_states, n_starts)


def _compare_hmms(label: str, sequences: list[np.ndarray], n_states: int, n_starts: int) -> None:
    points, lengths, model = np.vstack(sequences), list(map(len, sequences)), GaussianHMM()
    options = {"n_iter": 300, "tol": model.tolerance * len(points), "implementation": "scaling"}
    reference_model = ReferenceHMM(n_states, "full", random_state=0, **options)
    seconds = measure_seconds(
        lambda: model.fit(sequences, n_states, n_starts, np.random.default_rng(0))
    )
    reference_seconds = measure_seconds(lambda: reference_model.fit(points, lengths))
    likelihoods = (
        sum(model.compute_posteriors(s).log_likelihood for s in sequences),
        reference_model.score(points, lengths),
    )
    print(
        f"{label}: {seconds:.2f} s against {reference_seconds:.2f} s for one of hmmlearn, "
        f"{reference_seconds / seconds:.1f} times faster; "
        f"log-likelihood per volume {np.round(np.divide(likelihoods, len(points)), 4)}"
    )


def benchmark_training() -> None:
    """Time the fit and prediction of the decoder and the geometric network."""
    study = data.load_real_study("hcp-wm")
    for model in (StateDecoder(repetition_time=0.72), GeometricStates(n_states=12)):
        fit_seconds = measure_seconds(lambda model=model: data.fit_model(model, study))
        predict_seconds = measure_seconds(
            lambda model=model: [model.predict(s.broadband) for s in study[:20]]
        )
        times = f"{fit_seconds:.0f} s on 140 runs, {predict_seconds / 20:.3f} s a scan"
        print(f"{type(model).__name__}: {times}")
    simulator = StateSimulator(268, activation=0.05, coupling=0.3, lengths=(60, 72))
    runs, states = simulator.simulate_runs(range(12))
    model = StateDecoder(repetition_time=1).fit(runs, states)
    predict_seconds = measure_seconds(lambda: [model.predict(run) for run in runs]) / len(runs)
    print(f"StateDecoder, 268 regions, {list(model.experts_)}: {predict_seconds:.3f} s a scan")


def _fit_large_study(name: str) -> str:
    simulator, states = StateSimulator(400, 6, activation=0.1, lengths=(30, 38)), []

    def iterate_runs() -> object:
        for seed in range(1000):
            run, labels = simulator.simulate_run(seed)
            states.append(labels)
            yield run.astype(np.float32)

    model = get_state_spec(name).get_estimator_class()()
    set_options(model, repetition_time=1)
    # The group level also keeps its runs on disk.
    with spill_to_disk(iterate_runs(), Path(tempfile.gettempdir())) as lazy_runs:
        fit_seconds = measure_seconds(lambda: model.fit(lazy_runs, states))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{name}, 1000 runs of 400 regions and 400 volumes: {fit_seconds:.0f} s, {peak:.2f} GB"


def benchmark_memory() -> None:
    """Print the time and peak memory of each model on 1000 runs, in a fresh process."""
    for name in ("geometric", "decoder", "hmm"):
        with multiprocessing.get_context("spawn").Pool(1, _limit_threads) as pool:
            print(pool.apply(_fit_large_study, [name]), flush=True)


def _limit_threads() -> None:
    threadpool_limits(1)
    torch.set_num_threads(1)


if __name__ == "__main__":
    _limit_threads()
    sections = {
        "memory": benchmark_memory,
        "network": benchmark_network,
        "hmm": benchmark_hmm,
        "training": benchmark_training,
    }
    for name in sys.argv[1:] or sections:
        sections[name]()
