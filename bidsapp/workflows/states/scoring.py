"""The group's state tables: held-out scores with their baselines, paired tests, and dynamics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd

from bidsapp.core.grouping import group_by_key
from bidsapp.core.progress import track_progress
from bidsapp.core.serialisation import encode
from bidsapp.core.space import Parcels
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import models, tables
from bidsapp.io.entities import format_entities, normalise_entities
from bidsapp.settings import Settings
from bidsapp.states.baselines import Baselines, Labelling
from bidsapp.states.dynamics import describe_dynamics
from bidsapp.states.estimator import StateModel
from bidsapp.states.labels import UNLABELLED
from bidsapp.states.scores import compute_paired_tests, score_run
from bidsapp.workflows.cohort.tables import SplitDescription
from bidsapp.workflows.participant.records import ProcessedRun
from bidsapp.workflows.states import outputs
from bidsapp.workflows.states.events import LabelledRun
from bidsapp.workflows.states.labelling import read_states
from bidsapp.workflows.states.models import get_state_spec
from bidsapp.workflows.states.records import LabellingRecord, UnseenOrderMetadata
from bidsapp.workflows.states.training import StateFit, load_state_estimator, predict_states

if TYPE_CHECKING:
    from bidsapp.states.neural.estimator import NeuralStates


@dataclass(frozen=True)
class StateFold:
    """The ``training`` and ``held_out`` runs with events of one ``task``, in one split."""

    task: str
    fold: int | None
    training: Sequence[LabelledRun]
    held_out: Sequence[LabelledRun]
    families: Mapping[str, str]
    """The family of each subject."""

    @property
    def runs(self) -> list[LabelledRun]:
        """The training runs, then the held-out runs."""
        return [*self.training, *self.held_out]


class RunPrediction(NamedTuple):
    """The ``labelling`` of ``run`` by ``fit``. It ``is_scored`` if held out and with events."""

    run: ProcessedRun
    fit: StateFit
    labelling: LabellingRecord
    is_scored: bool


def score_states(
    dataset: OutputDataset,
    folds: Sequence[StateFold],
    labellings: Sequence[LabellingRecord],
    orders: Sequence[JobRecord[UnseenOrderMetadata]],
    split: SplitDescription,
    settings: Settings,
) -> Step[None]:
    """Declare in ``dataset`` the scoring of all models' ``labellings`` of the held-out runs.

    ``folds`` have those runs, ``orders`` the scores on unseen block orders, and ``settings`` the
    state count and the resources. ``split`` is stored for the methods text.
    """
    inputs = [labelling.get_path(outputs.STATES) for labelling in labellings]
    inputs += dict.fromkeys(run.events.path for fold in folds for run in fold.runs)
    order_scores = pd.DataFrame([row for record in orders for row in record.metadata.rows])
    job_settings = {
        "models": list_model_digests(labellings),
        "n_states": settings.training.n_states,
        "split": encode(split),
        "orders_digest": tables.compute_table_hash(order_scores),
    }
    job = DerivativeJob(dataset, "scores", {"desc": "states"}, job_settings, inputs)

    def write_scores() -> None:
        by_scan = group_by_key(labellings, lambda labelling: labelling.metadata.scan)
        rows, confusion = list[dict[str, object]](), Counter[tuple[str, ...]]()
        for fold in folds:
            scorer = _FoldScorer(dataset, fold, settings, confusion)
            for run in track_progress("Scoring held-out runs", fold.held_out):
                rows += scorer.score_methods(run, by_scan[run.record.metadata.scan])
        if rows:
            job.write_output(outputs.STATES_METRICS, scores := pd.DataFrame(rows))
            job.write_output(outputs.STATES_TESTS, _compute_task_tests(scores, labellings))
            counts = [[part or None for part in key] + [n] for key, n in sorted(confusion.items())]
            columns = list(outputs.STATES_CONFUSION.columns)
            job.write_output(outputs.STATES_CONFUSION, pd.DataFrame(counts, columns=columns))
        if len(order_scores):
            unique_scores = order_scores.drop_duplicates(["model", "run", "volumes"])
            job.write_output(outputs.STATES_ORDERS, unique_scores)

    return JobStep(job, write_scores)


def write_dynamics(dataset: OutputDataset, predictions: Sequence[RunPrediction]) -> Step[None]:
    """Declare in ``dataset`` the table of occupancy and transitions of all ``predictions``."""
    job_settings = {"models": list_model_digests(p.labelling for p in predictions)}
    inputs = [prediction.labelling.get_path(outputs.STATES) for prediction in predictions]
    job = DerivativeJob(dataset, "dynamics", {"desc": "states"}, job_settings, inputs)

    def write_table() -> None:
        job.write_output(outputs.DYNAMICS, pd.concat(map(_build_dynamics_table, predictions)))

    return JobStep(job, write_table)


class _FoldScorer:
    """Scores the held-out runs of one fold, and counts their volumes into ``confusion``."""

    def __init__(
        self,
        dataset: OutputDataset,
        fold: StateFold,
        settings: Settings,
        confusion: Counter[tuple[str, ...]],
    ) -> None:
        self._root, self._fold, self._confusion = dataset.root, fold, confusion
        self._untrained_models: dict[str, tuple[StateModel, Parcels]] = {}
        self._resources, self._is_external = settings.resources, bool(settings.model)
        self._baselines = fit_baselines(fold.training)
        self._n_states = settings.training.n_states or len(self._baselines.conditions)

    def score_methods(
        self, run: LabelledRun, labellings: Sequence[LabellingRecord]
    ) -> Iterator[dict[str, object]]:
        """Yield a row of scores on ``run`` for each of its ``labellings``, and each baseline."""
        conditions = {record.metadata.model: record.metadata.conditions for record in labellings}
        predicted = {record.metadata.model: read_states(record) for record in labellings}
        sample_mask = np.all([states != UNLABELLED for states in predicted.values()], axis=0)
        true_states = np.where(sample_mask, run.read_true_states(), UNLABELLED)
        if (true_states == UNLABELLED).all():
            return
        methods = {name: to_labelling(predicted[name], conditions[name]) for name in predicted}
        for model in predicted:
            if get_state_spec(model).untrained_baseline_phrase and not self._is_external:
                states = self._predict_untrained(model, run.record)
                methods["untrained"] = to_labelling(states, conditions[model])
        state_counts = set(map(len, conditions.values()))
        methods |= self._predict_baselines(run.record, sample_mask, state_counts)
        for name, (clusters, labels, n_states) in methods.items():
            scores = score_run(true_states, clusters, labels, run.record.metadata.repetition_time)
            pairs = zip(true_states.tolist(), labels.tolist(), strict=True)
            self._confusion.update((name, self._fold.task, *pair) for pair in pairs if pair[0])
            yield {"model": name, **describe_run(run.record), "n_states": n_states, **scores}

    def _predict_baselines(
        self, run: ProcessedRun, sample_mask: np.ndarray, state_counts: set[int]
    ) -> dict[str, Labelling]:
        """Purity grows with the cluster count, so each of ``state_counts`` gets an equal cut."""
        cuts = {"equal_cut": self._n_states}
        cuts |= {f"equal_cut_{n}": n for n in sorted(state_counts - {self._n_states})}
        return {
            **{name: self._baselines.predict_equal_cut(sample_mask, n) for name, n in cuts.items()},
            "time_only": self._baselines.predict_time_only(len(sample_mask), get_entities(run)),
            "majority": self._baselines.predict_majority(len(sample_mask)),
        }

    def _predict_untrained(self, model: str, run: ProcessedRun) -> np.ndarray:
        if model not in self._untrained_models:
            directory = StateFit(model, self._fold.task, self._fold.fold).get_directory(self._root)
            trained, parcels = load_state_estimator(models.open_model(directory), self._resources)
            self._untrained_models[model] = cast("NeuralStates", trained).copy_untrained(), parcels
        estimator, parcels = self._untrained_models[model]
        return predict_states(estimator, run, parcels)


def fit_baselines(runs: Sequence[LabelledRun]) -> Baselines:
    """Return the baselines that are fitted to the events of the training ``runs``."""
    schedules = [run.read_true_states() for run in runs]
    return Baselines(schedules, [get_entities(run.record) for run in runs])


def get_entities(run: ProcessedRun) -> dict[str, str]:
    """Return the normalised BIDS entities of ``run``."""
    return dict(normalise_entities(run.metadata.entities))


def to_labelling(states: np.ndarray, conditions: Mapping[str, str]) -> Labelling:
    """Return the ``states`` of a run's volumes with their entries of ``conditions``, or ""."""
    labels = np.array([conditions.get(state, UNLABELLED) for state in states])
    return Labelling(states, labels, len(conditions))


def describe_run(run: ProcessedRun) -> dict[str, str]:
    """Return the table columns that identify ``run``."""
    entities = run.metadata.entities
    subject = f"sub-{entities['sub']}"
    return {"subject": subject, "task": entities["task"], "run": format_entities(entities)}


def list_model_digests(labellings: Iterable[LabellingRecord]) -> list[str]:
    """Return the distinct digests of the models behind ``labellings``, for a cache key."""
    return sorted({labelling.metadata.model_digest for labelling in labellings})


def _build_dynamics_table(prediction: RunPrediction) -> pd.DataFrame:
    run, fit, labelling, _ = prediction
    states, conditions = read_states(labelling), labelling.metadata.conditions
    table = describe_dynamics(states, list(conditions), run.metadata.repetition_time)
    table.insert(1, "condition", [name or None for name in conditions.values()])
    columns = {"model": fit.model, **describe_run(run), "model_task": fit.task, "fold": fit.fold}
    columns["in_sample"] = str(labelling.metadata.is_in_sample).lower()
    columns["supervised"] = str(get_state_spec(fit.model).is_supervised).lower()
    return pd.DataFrame(columns, table.index).join(table)


def _compute_task_tests(
    scores: pd.DataFrame, labellings: Sequence[LabellingRecord]
) -> pd.DataFrame:
    names = {labelling.metadata.model for labelling in labellings}
    tests = {
        task: compute_paired_tests(rows, [name for name in rows["model"].unique() if name in names])
        for task, rows in scores.groupby("task", sort=False)
    }
    return pd.concat(tests, names=["task"]).reset_index("task").reset_index(drop=True)
