"""The experiments of Dan et al. (2022), at a size for two cores.

python -m benchmarks.states.paper DIRECTORY

Writes every score, the paired tests and two figures into DIRECTORY. Without STATECAST_TEST_DATA
it runs the simulations alone.
"""

import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.states import data, figures
from benchmarks.states.accuracy import select_direction
from benchmarks.states.data import Study
from bidsapp.core.fitted import set_options
from bidsapp.registry import STATE_MODELS
from bidsapp.states.estimator import StateModel
from bidsapp.states.geometric import GeometricStates
from bidsapp.states.network import Architecture
from bidsapp.states.scores import compute_paired_tests
from bidsapp.workflows.states.models import get_state_spec

WINDOWS = (10, 20, 30, 45, 60)
ABLATIONS = {
    "all parts": Architecture(),
    "no attention": Architecture(attention=False),
    "no CNN": Architecture(cnn=False),
    "neither": Architecture(attention=False, cnn=False),
    "convolutional": Architecture(head_size=None),
}


@dataclass(frozen=True)
class Setting:
    """One point of one experiment."""

    experiment: str
    level: object
    training: Study
    test: Study
    options: dict[str, int]
    models: dict[str, StateModel] = field(default_factory=dict)
    """By default, all state models."""

    def iterate_estimators(self) -> Iterator[tuple[str, StateModel]]:
        """Yield the name of each model and the model, with ``options`` set."""
        options = self.options | {"repetition_time": self.test[0].repetition_time}
        for name, model in (
            self.models or {n: get_state_spec(n).get_estimator_class()() for n in STATE_MODELS}
        ).items():
            set_options(model, **options)
            yield name, model


def iterate_ablations(
    name: str, training: Study, test: Study, options: dict[str, int]
) -> Iterator[Setting]:
    """Yield each ablation for the study ``name``, with ``training``, ``test`` and ``options``."""
    models = {level: GeometricStates(architecture=value) for level, value in ABLATIONS.items()}
    for level, model in (models | {"paper preset": GeometricStates.paper()}).items():
        yield Setting(f"{name}: ablation", level, training, test, options, {"geometric": model})


def iterate_simulations() -> Iterator[Setting]:
    """Yield the settings of the simulated experiments."""

    def create_arguments(n_regions: int = 25, snr_db: float = 0.5, window: int = 30) -> tuple:
        study = data.simulate_study(n_regions, snr_db)
        return study[:20], study[20:], {"window": window, "n_states": 3, "n_steps": 300}

    for window in WINDOWS:
        yield Setting("simulation: window", window, *create_arguments(window=window))
    for snr_db in (60, 20, 10, 0.5, -5, -10):
        yield Setting("simulation: SNR in dB", snr_db, *create_arguments(snr_db=snr_db))
    for n_regions in (10, 25, 50, 100):
        yield Setting("simulation: regions", n_regions, *create_arguments(n_regions))
    yield from iterate_ablations("simulation", *create_arguments())


def iterate_working_memory() -> Iterator[Setting]:
    """Yield the settings of the experiments on ``hcp-wm``."""
    training, test = next(data.split_folds(data.load_real_study("hcp-wm")))
    options = {"window": 20, "n_states": 12, "n_steps": 400}
    yield from iterate_ablations("hcp-wm", training, test, options)
    for window in WINDOWS:
        yield Setting("hcp-wm: window", window, training, test, options | {"window": window})
    networks, added = data.load_hcp_networks(), ["Default", "Cont", "Vis", "SomMot"]
    for count, level in enumerate(("DMN", "+CEN", "+VN", "+SMN", "all"), 1):
        regions = np.isin(networks, added[:count]) | (level == "all")
        studies = ([scan.select_regions(regions) for scan in study] for study in (training, test))
        yield Setting("hcp-wm: networks", level, *studies, options | {"window": 30})
    for first in ("LR", "RL"):
        for second in ("LR", "RL"):
            studies = select_direction(first, training), select_direction(second, test)
            yield Setting("hcp-wm: direction", f"{first} to {second}", *studies, options)


def evaluate_setting(setting: Setting) -> pd.DataFrame:
    """Return the scores and run times of every model and baseline in ``setting``."""
    tables = []
    for name, model in setting.iterate_estimators():
        start_time = time.perf_counter()
        data.fit_model(model, setting.training)
        fit_end_time, table = time.perf_counter(), data.score_model(model, setting.test)
        cost = {
            "train_s": fit_end_time - start_time,
            "scan_s": (time.perf_counter() - fit_end_time) / len(table),
        }
        tables.append(
            table.assign(model=name, parameters=model.summary().get("n_parameters"), **cost)
        )
    tables.append(data.score_baselines(setting.training, setting.test, setting.options["n_states"]))
    return pd.concat(tables).assign(experiment=setting.experiment, level=str(setting.level))


def compare_with_geometric(scores: pd.DataFrame) -> pd.DataFrame:
    """Test the geometric network against every other method, in each setting of ``scores``."""
    settings = scores.groupby(["experiment", "level"], sort=False)
    return pd.concat(
        {key: compute_paired_tests(rows, ["geometric"]) for key, rows in settings},
        names=["experiment", "level"],
    )


if __name__ == "__main__":
    (output_directory := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    settings = [
        *(iterate_working_memory() if os.environ.get("STATECAST_TEST_DATA") else ()),
        *iterate_simulations(),
    ]
    results = pd.concat(
        Parallel(2, max_nbytes=None, verbose=10)(map(delayed(evaluate_setting), settings))
    )
    results.to_csv(output_directory / "scores.tsv", sep="\t", index=False)
    compare_with_geometric(results).droplevel(2).to_csv(output_directory / "tests.tsv", sep="\t")
    figures.draw_figures(results, output_directory)
    for experiment, rows in results.groupby("experiment", sort=False):
        table = rows.pivot_table("purity", "model", "level", sort=False)
        print(f"Purity, {experiment}\n{table.round(2).to_string()}\n")
    default_window = results.query("experiment == 'hcp-wm: window' and level == '20'")
    print(default_window.groupby("model", sort=False).mean(numeric_only=True).round(3).to_string())
