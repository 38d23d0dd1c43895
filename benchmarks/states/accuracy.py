"""Five-fold scores of the state models on real data, and on perturbed control data.

python -m benchmarks.states.accuracy [decoder] [hmm]
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from benchmarks.states import data
from benchmarks.states.data import Scan, Study
from bidsapp.states.decoder import StateDecoder
from bidsapp.states.hmm import HiddenMarkovStates
from bidsapp.states.labels import encode_run_lengths
from bidsapp.states.scores import SCORES

RNG = np.random.default_rng(0)


def replace_with_noise(study: Study) -> Study:
    """Return ``study`` with white noise in place of its series."""
    return [scan.transform_series(lambda values: RNG.normal(size=values.shape)) for scan in study]


def shuffle_blocks(scan: Scan) -> Scan:
    """Return ``scan`` with its blocks in random order, each cut to 60 to 100% of its length."""
    starts, lengths = encode_run_lengths(scan.states)
    lengths = np.ceil(lengths * RNG.uniform(0.6, 1, len(lengths))).astype(int)
    rows = np.concatenate([starts[i] + np.arange(lengths[i]) for i in RNG.permutation(len(starts))])
    return replace(scan.transform_series(lambda values: values[rows]), states=scan.states[rows])


def mask_shared_volumes(scan: Scan, reference: Scan) -> Scan:
    """Return ``scan`` without the labels that ``reference`` has at the same volume."""
    return replace(scan, states=np.where(scan.states == reference.states, "", scan.states))


def select_direction(direction: str, study: Study) -> Study:
    """Return the scans of ``study`` with the phase-encoding ``direction``."""
    return [scan for scan in study if f"dir-{direction}" in scan.name]


def evaluate_decoder(training: Study, tests: dict[str, Study]) -> pd.DataFrame:
    """Fit a decoder to ``training``, and score it on each of the ``tests``."""
    model = data.fit_model(StateDecoder(repetition_time=training[0].repetition_time), training)
    return score_with_baselines({"decoder": model}, training, tests)


def score_with_baselines(models: dict, training: Study, tests: dict[str, Study]) -> pd.DataFrame:
    """Score ``models``, and baselines fitted to ``training``, on each of the ``tests``."""
    n_states, tables = len(next(iter(models.values())).states_), []
    for case, study in tests.items():
        model_scores = [
            data.score_model(model, study).assign(model=name) for name, model in models.items()
        ]
        table = pd.concat([*model_scores, data.score_baselines(training, study, n_states)])
        tables.append(table.assign(case=case))
    return pd.concat(tables)


def iterate_decoder_jobs() -> Iterator[object]:
    """Yield the joblib jobs of the ``decoder`` section."""
    for name in ("hcp-wm", "multitask", "pain"):
        study = data.load_real_study(name)
        for training, test in data.split_folds(study):
            tests = {name: test, f"{name}, blocks shuffled": list(map(shuffle_blocks, test))}
            tests[f"{name}, white noise"] = replace_with_noise(test)
            yield delayed(evaluate_decoder)(training, tests)
            for source, target in permutations(("LR", "RL") if name == "hcp-wm" else (), 2):
                runs, unseen = select_direction(source, training), select_direction(target, test)
                differing = [mask_shared_volumes(scan, runs[0]) for scan in unseen]
                case = f"{name}, {source} to {target}"
                yield delayed(evaluate_decoder)(
                    runs, {case: unseen, f"{case}, differing": differing}
                )


def evaluate_hmm(training: Study, test: Study, case: str) -> pd.DataFrame:
    """Fit an HMM to ``training`` without labels, and score it on ``test`` as ``case``."""
    model = HiddenMarkovStates(n_states=4).fit([scan.broadband for scan in training])
    table = score_with_baselines(
        {"hmm": model}, training, {f"multitask, events hidden, {case}": test}
    )
    return table.assign(accuracy=np.nan)


def compare_seeds(name: str, study: Study, n_states: int | None) -> pd.DataFrame:
    """Return the ARI between HMMs of ``n_states`` from three seeds, on the ``study`` ``name``."""
    runs = [scan.broadband for scan in study]
    models = [HiddenMarkovStates(n_states=n_states, seed=seed).fit(runs) for seed in range(3)]
    labels = [np.concatenate([model.predict(run) for run in runs]) for model in models]
    description = ", ".join(f"{len(model.states_)} in {model.observations_}" for model in models)
    agreement = [adjusted_rand_score(*pair) for pair in combinations(labels, 2)]
    return pd.DataFrame({"case": f"{name}, between seeds", "model": description, "ari": agreement})


def iterate_hmm_jobs() -> Iterator[object]:
    """Yield the joblib jobs of the ``hmm`` section."""
    studies = {name: data.load_real_study(name) for name in ("multitask", "hcp-rest-task")}
    tasks = studies["multitask"]
    yield delayed(evaluate_hmm)(tasks, tasks, "fitted to all")
    yield from (delayed(evaluate_hmm)(*fold, "held out") for fold in data.split_folds(tasks))
    for name, study in studies.items():
        yield from (delayed(compare_seeds)(name, study, n_states) for n_states in (4, None))


if __name__ == "__main__":
    sections = {
        "decoder": iterate_decoder_jobs,
        "hmm": iterate_hmm_jobs,
    }
    for name in sys.argv[1:] or sections:
        rows = pd.concat(Parallel(2, max_nbytes=None)(list(sections[name]())))
        means = rows.groupby(["case", "model"], sort=False)[[*SCORES, "confidence"]].mean()
        print(means.round(3).to_string(), end="\n\n", flush=True)
