"""The plan for ``--effect``: the runs and the design of each test, checked before any training."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import DataError, format_list
from bidsapp.io import tables
from bidsapp.io.datasets.participants import read_variables
from bidsapp.io.datasets.records import Run
from bidsapp.settings import Settings
from bidsapp.states.inference.design import WITHIN_SUBJECT_EFFECTS, EffectDesign
from bidsapp.workflows.cohort.outputs import EXCLUDED
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.tables import Exclusion
from bidsapp.workflows.participant.outputs import QUALITY
from bidsapp.workflows.states.models import get_state_spec
from bidsapp.workflows.states.records import EffectDescription
from bidsapp.workflows.states.tasks import StateTask

logger = logging.getLogger(__name__)

MOTION = "mean_fd"
_ANALYSIS = "dynamics"


@dataclass(frozen=True, eq=False)
class EffectTest:
    """The test in ``description``: its ``design``, of the ``runs`` that are indexed by name."""

    description: EffectDescription
    runs: pd.DataFrame
    design: EffectDesign


def plan_effect_tests(
    cohort: Cohort, tasks: Sequence[StateTask], settings: Settings
) -> tuple[list[EffectTest], list[Exclusion]]:
    """Return the tests that ``settings`` request of the models of ``tasks``, and the exclusions.

    A task or model of ``cohort`` that cannot be tested is skipped with a warning. Raises
    ``DataError`` if that leaves an effect without any test.
    """
    training, tests = settings.training, list[EffectTest]()
    if not training.effect:
        return [], []
    covariates = list(dict.fromkeys(training.covariates))
    planner = _EffectPlanner(_build_run_table(cohort, tasks, settings), covariates)
    planner.add_motion(cohort)
    for effect in dict.fromkeys(training.effect):
        tests += planner.plan_effect(effect, tasks)
    if subjects := sorted(row.subject for row in planner.exclusions if row.task is None):
        message = "Left out of tests for missing values, as %s lists: %s."
        logger.warning(message, EXCLUDED.template, format_list(subjects))
    return tests, planner.exclusions


def _build_run_table(
    cohort: Cohort, tasks: Sequence[StateTask], settings: Settings
) -> pd.DataFrame:
    """Return each run's subject, family, session, task and variables, indexed by its name."""
    families, training = tasks[0].splits.families, settings.training
    rows = {
        run.name: (run.subject, families[run.subject], run.entities.get("ses"), run.task)
        for task in tasks
        for run in task.runs
    }
    table = pd.DataFrame(rows.values(), list(rows), ["subject", "family", "session", "task"])
    if "session" in training.effect and table["session"].isna().all():
        raise DataError(f"--effect session needs sessions, and {cohort.dataset.root} has none.")
    names = [name for name in training.effect if name not in WITHIN_SUBJECT_EFFECTS]
    if reserved := [name for name in (*names, *training.covariates) if name in table]:
        raise DataError(
            f"{format_list(reserved)} cannot be a covariate or a column to test. --effect takes "
            "session and task, and --family-column the families; rename any other such column."
        )
    if names := list(dict.fromkeys([*names, *training.covariates])):
        return table.join(read_variables(cohort.dataset, names), on="subject")
    return table


@dataclass
class _EffectPlanner:
    table: pd.DataFrame
    covariates: list[str]
    exclusions: list[Exclusion] = field(default_factory=list)
    has_measured_motion: bool = False

    def add_motion(self, cohort: Cohort) -> None:
        """Add the mean displacement of the runs of ``cohort``, unless the user's column has it."""
        if MOTION not in self.table:
            paths = (cohort.records[name].get_path(QUALITY) for name in self.table.index)
            self.table[MOTION] = [tables.read_numbers(path)[MOTION].item() for path in paths]
            self.has_measured_motion = True

    def plan_effect(self, effect: str, tasks: Sequence[StateTask]) -> list[EffectTest]:
        """Return the tests of ``effect`` that ``tasks`` allow. Raises if there is none."""
        tests, errors = [], []
        for task, model, name, runs in _list_samples(effect, tasks):
            try:
                tests.append(self._plan_test(effect, task, model, name, runs))
            except DataError as error:
                errors.append(f"{model} in the task {name}: {error}")
                reason = f"{effect} was not tested with {model}. {error}"
                self._exclude_subjects((run.subject for run in runs), name, reason)
        if not tests:
            raise DataError(f"--effect {effect} cannot be tested with {errors[0]}")
        for message in errors:
            logger.warning("--effect %s is not tested with %s", effect, message)
        return tests

    def _plan_test(
        self, effect: str, task: StateTask, model: str, name: str, runs: Sequence[Run]
    ) -> EffectTest:
        table = self._drop_incomplete_rows(self.table.loc[[run.name for run in runs]], effect)
        splits, hint = task.splits, ""
        if is_supervised := get_state_spec(model).is_supervised:
            is_trained = table["subject"].map(lambda s: s in splits.get_subject_split(s).train)
            reason = f"{model} is supervised, and was trained on this subject. --cv tests everyone."
            self._exclude_subjects(table["subject"][is_trained.astype(bool)], name, reason)
            table = table[~is_trained.astype(bool)]
            hint = " A supervised model is tested on held-out subjects only; see --cv."
        try:
            design = self._build_design(table, effect)
        except DataError as error:
            raise DataError(f"{error}{hint * (not splits.folds)}") from None
        is_used = np.any([contrast.subject_mask for contrast in design.contrasts], axis=0)
        reason = f"The subject has no pair of {effect}s that can be tested."
        self._exclude_subjects(design.subjects[~is_used], name, reason)
        description = EffectDescription(
            *(name, model, task.name, effect),
            levels={contrast.term: contrast.levels for contrast in design.contrasts},
            covariates=design.covariates,
            cancelled_covariates=[c for c in self.covariates if c not in design.covariates],
            subject_count=int(is_used.sum()),
            has_relatives=len(set(design.families[is_used])) < int(is_used.sum()),
            is_held_out=is_supervised,
        )
        return EffectTest(description, table, design)

    def _drop_incomplete_rows(self, table: pd.DataFrame, effect: str) -> pd.DataFrame:
        is_missing = table[list(dict.fromkeys([effect, *self.covariates]))].isna()
        for run, row in is_missing[is_missing.any(axis=1)].iterrows():
            reason = f"No value of {format_list(row.index[row])}, so not in the test of {effect}."
            self._exclude_subjects([table.loc[run, "subject"]], None, reason)
        return table[~is_missing.any(axis=1)]

    def _build_design(self, table: pd.DataFrame, effect: str) -> EffectDesign:
        """Motion is a covariate too, unless it makes a valid design invalid."""
        design = EffectDesign(table, effect, self.covariates)
        if self.has_measured_motion and table[MOTION].nunique() > 1:
            try:
                return EffectDesign(table, effect, [*self.covariates, MOTION])
            except DataError as error:
                logger.warning("The test of %s is not adjusted for motion. %s", effect, error)
        return design

    def _exclude_subjects(self, subjects: Iterable[str], task: str | None, reason: str) -> None:
        self.exclusions += [Exclusion(f"sub-{s}", task, None, _ANALYSIS, reason) for s in subjects]


def _list_samples(
    effect: str, tasks: Sequence[StateTask]
) -> Iterator[tuple[StateTask, str, str, Sequence[Run]]]:
    """Yield the task, the model, and the name and the runs of each sample to test ``effect`` in.

    Tasks are compared under the models that they share, which come last in ``tasks``.
    """
    for task in tasks[-1:] if effect == "task" else tasks:
        by_task = group_by_key(task.runs, lambda run: run.task)
        for name, runs in [(task.name, task.runs)] if effect == "task" else by_task.items():
            yield from ((task, model, name, runs) for model in task.models)
