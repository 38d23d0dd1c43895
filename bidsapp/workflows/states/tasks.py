"""The plan for each task: its state models, its valid runs and its training subjects."""

import logging
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bidsapp.core.grouping import group_by_key
from bidsapp.core.split import Split, Splits
from bidsapp.errors import DataError, MissingInputError, format_list
from bidsapp.io.datasets.records import Run
from bidsapp.registry import DEFAULT_STATE_MODELS, DEFAULT_STATE_MODELS_WITHOUT_EVENTS, STATE_MODELS
from bidsapp.settings import DEFAULT_LAG_S, Settings, Training
from bidsapp.states.blocks import NoBlocksError
from bidsapp.states.runs import DEFAULT_WINDOW
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.tables import Exclusion
from bidsapp.workflows.participant.outputs import BROADBAND
from bidsapp.workflows.states.events import EventSource, LabelledRun
from bidsapp.workflows.states.models import get_state_spec

logger = logging.getLogger(__name__)

_MAX_SINGLE_STATE_FRACTION = 0.9


@dataclass(frozen=True)
class StateTask:
    """The ``models`` to train on the ``runs`` of the task ``name``, under ``splits``.

    Models that several tasks share have those tasks' names, joined by ``+``.
    """

    name: str
    runs: Sequence[Run]
    events: Mapping[str, EventSource]
    """By run name, for the runs with valid events."""
    splits: Splits
    models: Sequence[str]
    repetition_time: float = math.nan
    """That of most training runs, in seconds. All ``runs`` are within 1% of it."""


def plan_state_tasks(
    cohort: Cohort, splits: Splits, settings: Settings
) -> tuple[list[StateTask], list[Exclusion]]:
    """Return the tasks of ``cohort`` that support a model under ``splits``, and the excluded runs.

    Raises ``DataError`` if there is none, or if none supports a model that ``settings`` name.
    """
    planner, tasks, reasons = _TaskPlanner(cohort, splits, settings), [], []
    shared = [planner.plan_shared_task()] if "task" in settings.training.effect else []
    for name, runs in group_by_key(cohort.dataset.runs, lambda run: run.task).items():
        if shared and not any(run.events for run in runs):
            continue
        try:
            tasks.append(planner.plan_task(runs))
        except (DataError, MissingInputError) as error:
            reasons.append(f"Task {name}: {error}")
            planner.exclusions += [Exclusion.for_run(run, error, "states") for run in runs]
    if shared:
        tasks = [
            replace(t, models=[m for m in t.models if m not in shared[0].models]) for t in tasks
        ]
    tasks, training = [task for task in (*tasks, *shared) if task.models], settings.training
    # If the dataset has events, models of rest alone do not satisfy an explicit --analysis.
    is_rest_only = all(cohort.is_rest(r) for t in tasks for r in t.runs) and cohort.list_task_runs()
    if reasons and (not tasks or (training.analysis and not training.state_model and is_rest_only)):
        raise DataError(" ".join(reasons))
    planned_models = {model for task in tasks for model in task.models}
    if missing_models := [model for model in training.state_model if model not in planned_models]:
        unsupervised = _select_unsupervised_models(STATE_MODELS)
        names = [name for name in unsupervised if not get_state_spec(name).selects_state_count]
        raise DataError(
            "".join(f"{text} " for text in reasons + planner.design_errors)
            + "No task has the events that "
            f"{format_list(missing_models)} would learn from; see --raw-dir. Without events, "
            f"choose caps, leida or hmm, or give --n-states to one of {format_list(names)}."
        )
    for reason in reasons:
        logger.warning("No state model. %s", reason)
    return tasks, planner.exclusions


@dataclass
class _TaskPlanner:
    cohort: Cohort
    splits: Splits
    settings: Settings
    exclusions: list[Exclusion] = field(default_factory=list)
    design_errors: list[str] = field(default_factory=list)
    """One message for each task whose events are not a block design."""

    def plan_task(self, runs: Sequence[Run]) -> StateTask:
        """Return the plan for the ``runs`` of one task. Raises if its data are invalid."""
        task, training, splits = runs[0].task, self.settings.training, self.splits
        events, errors = self._collect_events(runs)
        models = _select_models_without_events(training)
        if not events:
            splits = self._create_unscored_splits(runs)
            if not models:
                return StateTask(task, runs, events, splits, [])
        valid_runs, repetition_time = self._select_runs(runs, splits)
        events = {run.name: events[run.name] for run in valid_runs if run.name in events}
        if events:
            labelled_runs = [run for run in valid_runs if run.name in events]
            models = _select_models_with_events(labelled_runs, splits, training)
            reasons = {
                run.name: f"Labelled, but not scored. {errors.get(run.name, 'It has no events.')}"
                for run in valid_runs
                if run.name not in events
            }
            self._exclude_runs(runs, reasons)
        elif not (training.state_model or errors or self.cohort.is_rest(runs[0])):
            logger.warning("Task %s has no events, so its states are unnamed; see --raw-dir.", task)
        return StateTask(task, valid_runs, events, splits, models, repetition_time)

    def plan_shared_task(self) -> StateTask:
        """Return the plan of the models that all tasks share, so that they can be compared."""
        if not (models := _select_models_without_events(self.settings.training)):
            raise DataError(
                "--effect task needs states that all tasks share. Add caps, leida or hmm to "
                "--state-model."
            )
        splits = self._create_unscored_splits(self.cohort.dataset.runs)
        runs, repetition_time = self._select_runs(self.cohort.dataset.runs, splits)
        name = "+".join(sorted({run.task for run in runs}))
        return StateTask(name, runs, {}, splits, models, repetition_time)

    def _create_unscored_splits(self, runs: Sequence[Run]) -> Splits:
        """Nothing is scored, so there are no folds, and all but the test subjects train."""
        test = self.splits.final.test
        subjects = sorted({run.subject for run in runs} - set(test))
        return Splits(Split(tuple(subjects), test), families=self.splits.families)

    def _collect_events(
        self, runs: Sequence[Run]
    ) -> tuple[dict[str, EventSource], dict[str, Exception]]:
        """Return the valid events and the errors, by run name.

        No events are returned if more runs lack a block design than have valid events.
        """
        events, errors = dict[str, EventSource](), dict[str, Exception]()
        for run in runs:
            if run.events and not self.cohort.is_rest(run):
                try:
                    events[run.name] = self._validate_events(run)
                except (DataError, MissingInputError) as error:
                    errors[run.name] = error
        design_errors = [error for error in errors.values() if isinstance(error, NoBlocksError)]
        if len(design_errors) > len(events):
            self.design_errors.append(f"Task {runs[0].task}: {design_errors[0]}")
            logger.warning("The state models do without events. %s", self.design_errors[-1])
            return {}, errors
        if errors and not events:
            training, first_error = self.settings.training, next(iter(errors.values()))
            if set(_select_models_without_events(training)) != set(training.state_model):
                raise first_error
            logger.warning("The events are not used. %s", first_error)
        return events, errors

    def _validate_events(self, run: Run) -> EventSource:
        assert run.events
        record = self.cohort.get_record(run)
        column = self.settings.resolve_condition_column(record.metadata.condition_column)
        if record.metadata.events_error and column == record.metadata.condition_column:
            raise DataError(record.metadata.events_error)
        lag = self.settings.training.hemodynamic_lag  # If None, the graph selects it for each fold.
        events = EventSource(run.events, column, DEFAULT_LAG_S if lag is None else lag)
        if len(set(events.read_blocks().condition) - {""}) == 1:
            states = LabelledRun(record, events).read_true_states().tolist()
            if states.count(statistics.mode(states)) > _MAX_SINGLE_STATE_FRACTION * len(states):
                raise NoBlocksError(f"{run.events}: one state fills the run.")
        return events

    def _select_runs(self, runs: Sequence[Run], splits: Splits) -> tuple[list[Run], float]:
        """Return the runs with the models' series at the modal repetition time, and that time."""
        if not (training_runs := [run for run in runs if run.subject in splits.final.train]):
            raise DataError("All of its subjects are held out. Change the split.")
        records = map(self.cohort.get_record, training_runs)
        repetition_time = statistics.mode(record.metadata.repetition_time for record in records)
        reasons = {r.name: text for r in runs if (text := self._find_error(r, repetition_time))}
        if all(run.name in reasons for run in training_runs):
            name = training_runs[0].name
            raise DataError(f"No training run is usable. {name}: {reasons[name]}")
        self._exclude_runs(runs, reasons)
        return [run for run in runs if run.name not in reasons], repetition_time

    def _find_error(self, run: Run, repetition_time: float) -> str:
        """Return the reason to exclude ``run``, or "" if it is valid."""
        record, training = self.cohort.get_record(run), self.settings.training
        specs = list(map(get_state_spec, training.state_model or DEFAULT_STATE_MODELS))
        series_specs = [BROADBAND, *(spec.get_input_series(training) for spec in specs)]
        if not all(map(record.get_paths, series_specs)):
            return f"The participant level refused its time series. {record.output_errors[0]}"
        actual = record.metadata.repetition_time
        if not math.isclose(actual, repetition_time, rel_tol=0.01):
            return (
                f"It has a repetition time of {actual:g} s, and most training runs "
                f"{repetition_time:g} s. Train one model for each repetition time."
            )
        volume_count = record.metadata.usable_volume_count or math.inf
        has_window = any(spec.uses_window(training) for spec in specs)
        window = training.window or DEFAULT_WINDOW
        if has_window and volume_count < window + (training.n_states or 2):
            return (
                f"Its {volume_count} usable volumes are too few for a window of {window}. "
                "Lower --window or --n-states."
            )
        return ""

    def _exclude_runs(self, runs: Sequence[Run], reasons: Mapping[str, str]) -> None:
        """Exclude those ``runs`` whose names are keys of ``reasons``."""
        rows = [Exclusion.for_run(r, reasons[r.name], "states") for r in runs if r.name in reasons]
        if rows:
            names = format_list(row.run for row in rows)
            logger.warning("States of %s. The first: %s", names, rows[0].reason)
        self.exclusions += rows


def _select_models_with_events(
    labelled_runs: Sequence[Run], splits: Splits, training: Training
) -> list[str]:
    subjects = {run.subject for run in labelled_runs}
    training_sets = (subjects.intersection(split.train) for split in splits.all)
    family_count = min(len({splits.families[s] for s in members}) for members in training_sets)
    if not family_count:
        raise DataError("No training subject has events. Change the split.")
    if training.state_model:
        return list(dict.fromkeys(training.state_model))
    models = []
    for name in DEFAULT_STATE_MODELS:
        if family_count >= (minimum := get_state_spec(name).min_training_families):
            models.append(name)
        else:
            message = "Task %s gets no %s, which needs %d unrelated training subjects."
            logger.warning(message, labelled_runs[0].task, name, minimum)
    return models


def _select_models_without_events(training: Training) -> list[str]:
    names = training.state_model or DEFAULT_STATE_MODELS_WITHOUT_EVENTS
    unsupervised = _select_unsupervised_models(names)
    return [n for n in unsupervised if training.n_states or get_state_spec(n).selects_state_count]


def _select_unsupervised_models(names: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if not get_state_spec(name).is_supervised]
