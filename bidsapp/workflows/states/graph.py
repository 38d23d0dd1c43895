"""The group level's states branch: fit, label each run, map, score, test."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bidsapp.core.split import Split, Splits
from bidsapp.engine.graph import Graph, JobSpec, bind_step
from bidsapp.engine.job_records import JobRecord
from bidsapp.io.datasets.records import Run
from bidsapp.settings import Settings
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.tables import Exclusion, describe_split
from bidsapp.workflows.states import scoring
from bidsapp.workflows.states.effect_plan import EffectTest, plan_effect_tests
from bidsapp.workflows.states.effect_tests import write_effect_tests
from bidsapp.workflows.states.events import EventSource, LabelledRun, TrainingRun
from bidsapp.workflows.states.labelling import label_run
from bidsapp.workflows.states.lag import select_task_lag
from bidsapp.workflows.states.models import MapStepInputs, get_state_spec
from bidsapp.workflows.states.orders import score_unseen_order
from bidsapp.workflows.states.records import UnseenOrderMetadata
from bidsapp.workflows.states.reliability import write_reliability
from bidsapp.workflows.states.scoring import RunPrediction, StateFold
from bidsapp.workflows.states.tasks import StateTask, plan_state_tasks
from bidsapp.workflows.states.training import StateFit, fit_states


def add_states(graph: Graph, cohort: Cohort, splits: Splits, settings: Settings) -> list[Exclusion]:
    """Add to ``graph`` the jobs of the state models that ``settings`` select for ``cohort``.

    They are trained and scored on ``splits``. Returns the excluded runs. Raises ``DataError``,
    before it adds a job, if no task supports a model, or if an effect cannot be tested.
    """
    tasks, exclusions = plan_state_tasks(cohort, splits, settings)
    tests, test_exclusions = plan_effect_tests(cohort, tasks, settings)
    builder = _GraphBuilder(graph, cohort, settings)
    for task in tasks:
        if settings.training.hemodynamic_lag is None and task.events:
            builder.select_lags(task)
        for model in task.models:
            builder.add_model(task, model)
    builder.add_tables(tasks, splits)
    builder.add_effect_tests(tests)
    return exclusions + test_exclusions


@dataclass
class _GraphBuilder:
    graph: Graph
    cohort: Cohort
    settings: Settings
    lags: dict[tuple[str, int | None], float] = field(default_factory=dict)
    """The selected haemodynamic lag of each task and fold."""
    predictions: list[RunPrediction] = field(default_factory=list)
    final_fit_jobs: list[JobSpec] = field(default_factory=list)

    def select_lags(self, task: StateTask) -> None:
        """Select the haemodynamic lag of ``task`` on the training runs of each of its splits."""
        for split in task.splits.all:
            runs = self._list_labelled_runs(task, split, split.train)
            lag = select_task_lag(runs, task.splits.families, self.settings.random_seed)
            self.lags[task.name, split.fold] = lag

    def add_model(self, task: StateTask, model: str) -> None:
        """Add the jobs that fit ``model`` to ``task``, label each run, and map the states."""
        fit_jobs = {split.fold: self._add_fit(task, model, split) for split in task.splits.all}
        predictions = []
        for run in task.runs:
            split, record = task.splits.get_subject_split(run.subject), self.cohort.get_record(run)
            fit, label = StateFit(model, task.name, split.fold), f"{model}_{run.name}"
            events_path = run.events if run.name in task.events else None
            directory, after = fit.get_directory(self.settings.output_dir), [fit_jobs[split.fold]]
            call = bind_step(label_run, record, events_path, directory, self.settings)
            job = self.graph.add_job(
                call, stage="apply", partition=run.subject, label=label, after=after
            )
            is_scored = run.name in task.events and run.subject in split.test
            predictions.append(RunPrediction(record, fit, job.record, is_scored))
        self._add_maps(task, model, fit_jobs[None], predictions)
        if get_state_spec(model).selects_state_count:
            self._add_reliability(task, model, fit_jobs[None])
        self.predictions += predictions
        self.final_fit_jobs.append(fit_jobs[None])

    def add_tables(self, tasks: Sequence[StateTask], splits: Splits) -> None:
        """Add the jobs that write the scores and dynamics of all ``tasks`` under ``splits``."""
        folds, orders = [], []
        for task in tasks:
            for split in task.splits.all:
                if held_out := self._list_labelled_runs(task, split, split.test):
                    training = self._list_labelled_runs(task, split, split.train)
                    fold = StateFold(task.name, split.fold, training, held_out, splits.families)
                    folds.append(fold)
                    orders += self._add_unseen_order(task, fold)
        scored = [prediction.labelling for prediction in self.predictions if prediction.is_scored]
        subjects = {run.subject for task in tasks for run in task.runs}
        description = describe_split("states", splits, subjects, self.settings)
        call = bind_step(scoring.score_states, folds, scored, orders, description, self.settings)
        self.graph.add_job(call, stage="score")
        self.graph.add_job(bind_step(scoring.write_dynamics, self.predictions), stage="score")

    def add_effect_tests(self, tests: Sequence[EffectTest]) -> None:
        """Add the job that runs ``tests``. Without any, it removes the tables of earlier calls."""
        predictions, after = (self.predictions, self.final_fit_jobs) if tests else ([], [])
        call = bind_step(write_effect_tests, tests, predictions, self.settings)
        self.graph.add_job(call, stage="score", after=after)

    def _add_reliability(self, task: StateTask, model: str, fit_job: JobSpec) -> None:
        directory = StateFit(model, task.name).get_directory(self.settings.output_dir)
        runs = list(map(self.cohort.get_record, task.runs))
        call = bind_step(write_reliability, directory, runs, task.splits.families, self.settings)
        self.graph.add_job(call, stage="score", label=f"{model}_{task.name}", after=[fit_job])

    def _add_unseen_order(
        self, task: StateTask, fold: StateFold
    ) -> list[JobRecord[UnseenOrderMetadata]]:
        """The time-only baseline learns several orders only if entities besides ``sub`` differ."""
        entities = (scoring.get_entities(run.record) | {"sub": ""} for run in fold.training)
        has_variants = len({frozenset(variant.items()) for variant in entities}) > 1
        records = []
        for model in task.models:
            if has_variants and get_state_spec(model).is_supervised:
                call = bind_step(score_unseen_order, model, fold, self.settings)
                label = f"{model}_{task.name}_{fold.fold or ''}"
                records.append(self.graph.add_job(call, stage="fit", label=label, mem_gb=2).record)
        return records

    def _add_fit(self, task: StateTask, model: str, split: Split) -> JobSpec:
        fit, runs = (
            StateFit(model, task.name, split.fold),
            self._list_runs(task, split, split.train),
        )
        call = bind_step(fit_states, fit, runs, task.splits.families, self.settings)
        label = f"{model}_{task.name}_{split.label}"
        return self.graph.add_job(call, stage="fit", label=label, mem_gb=2)

    def _add_maps(
        self, task: StateTask, model: str, fit_job: JobSpec, predictions: list[RunPrediction]
    ) -> None:
        scored = [prediction for prediction in predictions if prediction.is_scored]
        labellings = [prediction.labelling for prediction in scored or predictions]
        directory = StateFit(model, task.name).get_directory(self.settings.output_dir)
        parcel_table = self.cohort.find_parcel_table(self.settings)
        inputs = MapStepInputs(directory, labellings, parcel_table, self.settings.resources)
        spec, final, label = get_state_spec(model), task.splits.final, f"{model}_{task.name}"
        runs = self._list_labelled_runs(task, final, final.train)
        replication = spec.bind_replication_step(inputs, runs, task.splits.families, self.settings)
        for call in filter(None, [replication, spec.bind_map_step(inputs)]):
            self.graph.add_job(call, stage="score", label=label, after=[fit_job], mem_gb=2)

    def _list_runs(
        self, task: StateTask, split: Split, subjects: Sequence[str]
    ) -> list[TrainingRun]:
        """Training takes its repetition time from the first run, so the modal one comes first."""

        def compute_deviation(run: Run) -> float:
            return abs(self.cohort.get_record(run).metadata.repetition_time - task.repetition_time)

        runs = sorted((run for run in task.runs if run.subject in subjects), key=compute_deviation)
        return [
            TrainingRun(self.cohort.get_record(run), self._get_events(task, split, run.name))
            for run in runs
        ]

    def _get_events(self, task: StateTask, split: Split, run_name: str) -> EventSource | None:
        events = task.events.get(run_name)
        return events and replace(events, lag=self.lags.get((task.name, split.fold), events.lag))

    def _list_labelled_runs(
        self, task: StateTask, split: Split, subjects: Sequence[str]
    ) -> list[LabelledRun]:
        runs = self._list_runs(task, split, subjects)
        return [LabelledRun(run.record, run.events) for run in runs if run.events]
