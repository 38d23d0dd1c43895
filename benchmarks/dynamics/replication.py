"""How well the states of separate sets of real subjects agree.

python -m benchmarks.dynamics.replication [caps] [hmm] [multitask]
"""

import sys

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from benchmarks.states import data
from bidsapp import CoactivationStates, HiddenMarkovStates, LeidaStates
from bidsapp.states.estimator import StateModel


def compare_halves(name: str, models: list[StateModel], split_count: int) -> None:
    """Print the agreement of each of ``models`` over ``split_count`` halvings of study ``name``.

    Each half gets a complete fit, including any choice of the state count. The ARI is taken within
    each half's rest runs, whose subjects are new to the other half's model, and averaged.
    """
    study = [scan for scan in data.load_real_study(name) if "rest" in scan.name]
    subjects = sorted({scan.subject for scan in study})
    for model in models:
        scores, state_counts = [], []
        for seed in range(split_count):
            order = np.random.default_rng(seed).permutation(subjects)
            halves = [[s for s in study if s.subject in order[start::2]] for start in range(2)]
            fits = [data.fit_model(clone(model), half) for half in halves]
            scores.append(np.mean([_compute_agreement(fits, half) for half in halves]))
            state_counts += [len(fit.states_) for fit in fits]
        summary = f"median {np.median(scores):.2f}, from {min(scores):.2f} to {max(scores):.2f}"
        print(f"{name}, {model}: {summary}; states {sorted(set(state_counts))}", flush=True)


def _compute_agreement(models: list[StateModel], study: data.Study) -> float:
    labels = (model.predict([scan.get_series(model) for scan in study]) for model in models)
    return adjusted_rand_score(*map(np.concatenate, labels))


def compare_pattern_models() -> None:
    """Print the agreement of ``caps`` and ``leida``."""
    compare_halves("hcp-rest-task", [CoactivationStates(n_states=4), LeidaStates(n_states=4)], 10)
    for name in ("hcp-rest-task", "song", "psilocybin"):
        compare_halves(name, [CoactivationStates(), LeidaStates()], 3)


def compare_hidden_markov_models() -> None:
    """Print the agreement of ``hmm`` with its defaults."""
    for name in ("song", "psilocybin"):
        compare_halves(name, [HiddenMarkovStates()], 3)


def score_multitask() -> None:
    """Print the held-out ARI of ``hmm`` against the four tasks, whose labels it does not use."""
    scores = [
        data.score_model(data.fit_model(HiddenMarkovStates(n_states=4), training), test)["ari"]
        for training, test in data.split_folds(data.load_real_study("multitask"))
    ]
    print(f"multitask, held out: {np.concatenate(scores).mean():.3f}", flush=True)


if __name__ == "__main__":
    sections = {
        "caps": compare_pattern_models,
        "hmm": compare_hidden_markov_models,
        "multitask": score_multitask,
    }
    for section in sys.argv[1:] or sections:
        sections[section]()
