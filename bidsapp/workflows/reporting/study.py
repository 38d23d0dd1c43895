"""Load the contents of an output directory from its job records, for the reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bidsapp.derivative_jobs import read_analysis_records
from bidsapp.engine.job_records import JobRecord, filter_by_output
from bidsapp.io.removed_runs import read_removed_runs
from bidsapp.io.tables import read_output_table
from bidsapp.workflows.activation.outputs import ACTIVATION_METRICS
from bidsapp.workflows.activation.report.verdicts import list_reported_map_models
from bidsapp.workflows.cohort.models import find_model_directory, list_models_of_other_splits
from bidsapp.workflows.cohort.outputs import SPLIT
from bidsapp.workflows.participant.outputs import QUALITY
from bidsapp.workflows.participant.raw_outputs import NORMALISED_REFERENCE, NORMALISED_T1W
from bidsapp.workflows.participant.records import ProcessMetadata
from bidsapp.workflows.reporting.outdated import find_outdated_records
from bidsapp.workflows.states.outputs import DYNAMICS
from bidsapp.workflows.states.report.verdicts import list_reported_state_models


@dataclass(frozen=True)
class Study:
    """Current ``records_by_subject`` and ``group_records``, with ``warnings`` of outdated ones."""

    records_by_subject: dict[str, list[JobRecord]]
    group_records: list[JobRecord]
    warnings: list[str]

    @property
    def subject_records(self) -> list[JobRecord]:
        """The records of all subjects."""
        return [record for records in self.records_by_subject.values() for record in records]

    @property
    def all_records(self) -> list[JobRecord]:
        """The records of all subjects, and then the group's."""
        return self.subject_records + self.group_records


def load_study(root: Path, subjects: set[str], requires_group: bool) -> Study:
    """Read the records under ``root`` of the group level, its subjects, and ``subjects``.

    Subjects without a processed run or a registration are omitted. So is a damaged group level,
    unless ``requires_group`` is true.
    """
    group = read_analysis_records(root, "group")
    group = group if requires_group or all(record.is_intact() for record in group) else []
    labels = sorted(subjects | read_split_subjects(root) if group else subjects)
    records = {label: _read_subject_records(root, label) for label in labels}
    shown = QUALITY, NORMALISED_T1W, NORMALISED_REFERENCE
    by_subject = {s: records[s] for s in labels if filter_by_output(records[s], *shown)}
    return _drop_outdated_records(Study(by_subject, group, []))


def read_split_subjects(root: Path) -> set[str]:
    """Return the subject labels of the latest group call under ``root``, if there was one."""
    if not (path := root / SPLIT.template).is_file():
        return set()
    return set(read_output_table(path)["subject"].str.removeprefix("sub-"))


def _read_subject_records(root: Path, label: str) -> list[JobRecord]:
    """Omits the runs that were removed from the input dataset."""
    records, removed = read_analysis_records(root, f"sub-{label}"), read_removed_runs(root, label)
    return [
        r
        for r in records
        if not (
            r.get_paths(QUALITY) and r.decode_metadata(ProcessMetadata).metadata.run_name in removed
        )
        and not (r.get_paths(NORMALISED_REFERENCE) and r.metadata["source"] in removed)
    ]


def _find_unreported_fits(group: Sequence[JobRecord]) -> list[JobRecord]:
    """Return the fits of another split on which no table of scores or dynamics depends."""
    reported = list_reported_state_models(group) | list_reported_map_models(group)
    unreported = set(list_models_of_other_splits(group)) - reported
    return [r for r in group if (path := find_model_directory(r)) and path.name in unreported]


def _drop_outdated_records(study: Study) -> Study:
    """Results of earlier preprocessing must not appear with the current methods text."""
    by_subject, group = study.records_by_subject, study.group_records
    outdated = find_outdated_records(study.all_records, by_subject, _find_unreported_fits(group))
    outdated_ids = set(map(id, outdated))

    def filter_current(records: list[JobRecord]) -> list[JobRecord]:
        return [record for record in records if id(record) not in outdated_ids]

    warnings = [
        f"The group's {analysis} results are outdated, and are left out of the reports: the "
        "participant level has replaced their inputs. Run `group` again."
        for analysis, spec in (("state", DYNAMICS), ("task-map", ACTIVATION_METRICS))
        if filter_by_output(outdated, spec)
    ]
    by_subject = {label: filter_current(records) for label, records in by_subject.items()}
    return Study(by_subject, filter_current(group), warnings)
