"""Real and simulated studies as arrays, and their scores."""

import logging
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.cli.app import main
from bidsapp.core.split import create_cv_splits
from bidsapp.io import parcel_tables
from bidsapp.io.entities import format_entities, parse_entities
from bidsapp.settings import Settings
from bidsapp.states.baselines import Baselines
from bidsapp.states.estimator import StateModel
from bidsapp.states.scores import score_run
from bidsapp.workflows.cohort.selection import load_cohort
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.outputs import BROADBAND
from bidsapp.workflows.states.events import EventSource


@dataclass(frozen=True)
class Scan:
    """One run's ``broadband`` and band-pass ``filtered`` series, with its true ``states``."""

    name: str
    subject: str
    repetition_time: float
    broadband: np.ndarray
    filtered: np.ndarray
    states: np.ndarray

    @property
    def entities(self) -> dict[str, str]:
        """The BIDS entities of the run, ``sub`` included."""
        return parse_entities(Path(self.name)) | {"sub": self.subject}

    def get_series(self, model: StateModel) -> np.ndarray:
        """Return the series that ``model`` expects."""
        return self.broadband if model.wants_broadband else self.filtered

    def transform_series(self, transform: Callable[[np.ndarray], np.ndarray]) -> Scan:
        """Return a copy with ``transform`` applied to both series."""
        return replace(self, broadband=transform(self.broadband), filtered=transform(self.filtered))

    def select_regions(self, regions: np.ndarray) -> Scan:
        """Return a copy with only the columns ``regions``."""
        return self.transform_series(lambda values: values[:, regions])


type Study = Sequence[Scan]


def get_data_directory() -> Path:
    """Return the directory of the real datasets, from ``STATECAST_TEST_DATA``."""
    return Path(os.environ["STATECAST_TEST_DATA"]).resolve()


def load_real_study(name: str) -> list[Scan]:
    """Return the scans of the archive ``name``, after the participant level with its defaults."""
    with tempfile.TemporaryDirectory() as work_directory:
        with tarfile.open(get_data_directory() / f"{name}.tar.xz") as archive:
            archive.extractall(work_directory, filter="data")
        bids_directory, output_directory = Path(work_directory, name), Path(work_directory, "out")
        assert (
            main(
                [
                    str(bids_directory),
                    str(output_directory),
                    "participant",
                    "--nprocs",
                    "1",
                    "--no-reports",
                ]
            )
            == 0
        )
        logging.getLogger("bidsapp").setLevel(logging.ERROR)
        return read_study(bids_directory, output_directory)


def read_study(bids_directory: Path, output_directory: Path) -> list[Scan]:
    """Return the scans of ``bids_directory`` from their derivatives in ``output_directory``."""
    cohort, scans = load_cohort(Settings(bids_directory, output_directory)), []
    for run in cohort.dataset.runs:
        record = cohort.get_record(run)
        series = results.load_series(record, spec=BROADBAND)
        event_source = run.events and EventSource(run.events, "trial_type", 5)
        states = (
            event_source.read_states(series.times)
            if event_source
            else np.full(len(series.times), "")
        )
        values = series.values, results.load_series(record).values
        scans.append(
            Scan(
                format_entities(run.entities), run.subject, series.repetition_time, *values, states
            )
        )
    return scans


def load_hcp_networks() -> np.ndarray:
    """Return the network name of each of the 100 parcels of ``hcp-wm``."""
    table = get_data_directory() / "hcp-wm-parcels.csv"
    return parcel_tables.read_label_parcels(np.arange(1, 101), table).networks


def simulate_study(n_regions: int, snr_db: float, n_subjects: int = 40) -> list[Scan]:
    """Simulate the paper's three states of three modules, in random order and length.

    Each of ``n_subjects`` has 300 volumes of ``n_regions``, with a signal-to-noise ratio of
    ``snr_db`` decibels.
    """
    rng, scans = np.random.default_rng(0), []
    modules = np.array([rng.permutation(n_regions) % 3 for _ in range(3)])
    for subject in map(str, range(n_subjects)):
        states = np.repeat(rng.permutation(3), 60 + rng.multinomial(120, rng.dirichlet([1] * 3)))
        values = np.take_along_axis(rng.normal(size=(300, 3)), modules[states], axis=1)
        values += 10 ** (-snr_db / 20) * rng.normal(size=values.shape)
        scans.append(Scan(subject, subject, 1, values, values, states.astype(str)))
    return scans


def split_folds(study: Study, n_folds: int = 5) -> Iterator[tuple[Study, Study]]:
    """Yield the training and held-out scans of ``study`` for ``n_folds``, as ``--cv`` does."""
    for split in create_cv_splits({s.subject: s.subject for s in study}, n_folds, 0).folds:
        yield tuple(
            [s for s in study if s.subject in subjects] for subjects in (split.train, split.test)
        )


def fit_model(model: StateModel, study: Study) -> StateModel:
    """Fit ``model`` to the scans of ``study``, and return it."""
    runs, states = [scan.get_series(model) for scan in study], [scan.states for scan in study]
    return model.fit(runs, states, [scan.subject for scan in study])


def score_model(model: StateModel, study: Study) -> pd.DataFrame:
    """Return the scores of ``model``, with a row for each scan of ``study``.

    ``confidence`` is the mean probability of the predicted state.
    """
    rows = []
    for scan in study:
        probabilities = model.predict_proba(scan.get_series(model))
        codes, confidence = (
            probabilities.argmax(axis=1),
            probabilities.max(axis=1)[scan.states != ""].mean(),
        )
        row = score_run(scan.states, codes, model.conditions_[codes], scan.repetition_time)
        rows.append({"subject": scan.subject, **row, "confidence": confidence})
    return pd.DataFrame(rows)


def score_baselines(training: Study, study: Study, n_segments: int) -> pd.DataFrame:
    """Score on ``study`` the baselines fitted to ``training``, with a cut into ``n_segments``."""
    baselines, rows = Baselines([s.states for s in training], [s.entities for s in training]), []
    for scan in study:
        n_volumes = len(scan.states)
        for name, (clusters, predicted, _) in {
            "equal_cut": baselines.predict_equal_cut(np.ones(n_volumes, bool), n_segments),
            "time_only": baselines.predict_time_only(n_volumes, scan.entities),
            "majority": baselines.predict_majority(n_volumes),
        }.items():
            row = score_run(scan.states, clusters, predicted, scan.repetition_time)
            rows.append({"model": name, "subject": scan.subject, **row})
    return pd.DataFrame(rows)
