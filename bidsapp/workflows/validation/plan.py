"""What both analyses share while the graph of ``group --model`` is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bidsapp.engine.graph import Graph
from bidsapp.errors import DataError
from bidsapp.io.models import StoredModel
from bidsapp.settings import Settings
from bidsapp.workflows.cohort import range_checks
from bidsapp.workflows.cohort.models import describe_application
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.tables import Exclusion
from bidsapp.workflows.model_selection import find_timing_mismatch
from bidsapp.workflows.participant.outputs import BROADBAND
from bidsapp.workflows.participant.records import ProcessedRun


class Application(NamedTuple):
    """A ``model`` applied to ``subject_count`` subjects, in ``task`` if it labels states."""

    model: StoredModel
    task: str | None
    subject_count: int
    is_scored: bool


@dataclass
class ValidationPlan:
    """Collects the jobs in ``graph`` for ``cohort`` under ``settings``, and what they leave out."""

    graph: Graph
    cohort: Cohort
    settings: Settings
    training_subjects: Mapping[str, str]
    """The reason why a subject is not held out, by label."""
    applications: list[Application] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    skip_reasons: list[str] = field(default_factory=list)
    """One for each model that is not applied."""

    def list_exclusions(self) -> list[Exclusion]:
        """Return the subjects that are not held out, then the other exclusions, each once."""
        subjects = sorted(self.training_subjects.items())
        rows = [Exclusion.for_subject(label, reason) for label, reason in subjects]
        return list(dict.fromkeys(rows + self.exclusions))

    def find_mismatch(self, model: StoredModel, runs: Sequence[ProcessedRun]) -> str | None:
        """Return why ``model`` cannot be applied to the pooled ``runs``, or None."""
        if failed := [run for run in runs if not run.get_paths(BROADBAND)]:
            return failed[0].output_errors[0]
        try:
            describe_application(model, runs)
        except DataError as error:
            return f"{error} `participant --model` adopts its settings."
        if reason := find_timing_mismatch(model, runs[0].metadata.repetition_time):
            return reason
        try:
            violations = range_checks.list_violations(model, runs)
        except DataError as error:
            return str(error)
        if violations and not self.settings.skip_range_check:
            return range_checks.format_violations(model, runs, violations)
        return None
