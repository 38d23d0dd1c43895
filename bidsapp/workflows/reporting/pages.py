"""The sections of the subject and group pages, and the job records that each one reads."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bidsapp.core.grouping import group_by_key
from bidsapp.engine.job_records import decode_records, filter_by_output
from bidsapp.io.entities import parse_entities
from bidsapp.reports.section import SectionSpec
from bidsapp.workflows.activation import outputs as activation
from bidsapp.workflows.activation.report import group_maps, task_maps
from bidsapp.workflows.cohort import report
from bidsapp.workflows.cohort.models import find_model_directory
from bidsapp.workflows.cohort.outputs import EXCLUDED, SPLIT
from bidsapp.workflows.cohort.validation_outputs import VALIDATION
from bidsapp.workflows.participant.outputs import OBSERVED_MAP, QUALITY
from bidsapp.workflows.participant.records import ProcessMetadata
from bidsapp.workflows.participant.report import quality, registration
from bidsapp.workflows.reporting import methods, verdicts
from bidsapp.workflows.reporting.study import Study
from bidsapp.workflows.states import outputs as states
from bidsapp.workflows.states.records import DynamicsMetadata, LabellingMetadata, LabellingRecord
from bidsapp.workflows.states.report import findings, group_states, timelines

_TASK_MAPS = (OBSERVED_MAP, activation.PREDICTED_MAP)
_ALIGNMENT = (activation.ALIGNED_MAPS, activation.BASIS)
_STATE_TABLES = (states.DYNAMICS, states.STATES_CONFUSION, states.RELIABILITY, SPLIT, VALIDATION)
_STATE_MAPS = (
    states.ATTENTION_MAP,
    states.ATTENTION_RELIABILITY,
    states.STATE_ACTIVATION,
    states.STATE_PATTERN,
)


def plan_subject_page(study: Study, subject: str, errors: Sequence[str]) -> Iterator[SectionSpec]:
    """Yield the sections of ``subject`` in ``study``. The first shows its jobs' ``errors``."""
    records = study.records_by_subject[subject]
    runs = decode_records(records, QUALITY, ProcessMetadata)
    notes = [f"A job failed, so results below may be missing or older. {text}" for text in errors]
    entities = {"sub": subject, "desc": "summary"}
    yield SectionSpec("Summary", entities, quality.build_summary_section, runs, notes)
    if registrations := registration.select_registrations(records):
        entities = {"sub": subject, "desc": "registration"}
        yield SectionSpec("Registration", entities, registration.build_section, registrations)
    if not runs:
        return
    for run in runs:
        title = run.metadata.run_name.partition("_")[2]
        yield SectionSpec(
            title, run.metadata.entities | {"desc": "run"}, quality.build_run_section, [run]
        )
    if labellings := decode_records(records, states.STATES, LabellingMetadata):
        entities = {"sub": subject, "desc": "timelines"}
        yield SectionSpec("Brain states", entities, timelines.build_section, labellings)
    if maps := filter_by_output(records, *_TASK_MAPS):
        maps += filter_by_output(records + study.group_records, *_ALIGNMENT)
        entities = {"sub": subject, "desc": "maps"}
        yield SectionSpec("Task maps", entities, task_maps.build_section, [*runs, *maps])
    inputs = [*runs, *filter_by_output(records, states.STATES, *_TASK_MAPS)]
    yield SectionSpec("Methods", {"sub": subject, "desc": "methods"}, methods.build_section, inputs)


def plan_group_page(study: Study) -> Iterator[SectionSpec]:
    """Yield the sections of the group page of ``study``."""
    group, subject_records = study.group_records, study.subject_records
    runs = decode_records(subject_records, QUALITY, ProcessMetadata)
    if filter_by_output(group, states.DYNAMICS_TESTS):
        yield SectionSpec("Findings", {"desc": "findings"}, findings.build_section, group)
    yield SectionSpec("Verdict", {"desc": "verdict"}, verdicts.build_section, group, study.warnings)
    inputs = [*runs, *filter_by_output(group, EXCLUDED)]
    yield SectionSpec("Quality of the runs", {"desc": "quality"}, report.build_section, inputs)
    common = filter_by_output(group, *_STATE_TABLES, *_STATE_MAPS)
    common += filter(find_model_directory, group)
    labellings = decode_records(subject_records, states.STATES, LabellingMetadata)
    tables = decode_records(group, states.DYNAMICS, DynamicsMetadata)
    digests = {digest for table in tables for digest in table.metadata.model_digests}
    labellings = [record for record in labellings if record.metadata.model_digest in digests]
    by_task = group_by_key(labellings, _get_model_task)
    for task in sorted(by_task):
        entities, inputs = {"task": task, "desc": "dynamics"}, [*common, runs[0], *by_task[task]]
        yield SectionSpec(f"States: {task}", entities, group_states.build_section, inputs)
    if filter_by_output(group, activation.ACTIVATION_METRICS):
        maps = filter_by_output(subject_records, *_TASK_MAPS, activation.ALIGNED_MAPS)
        inputs = [*group, runs[0], *maps]
        yield SectionSpec("Task maps from rest", {"desc": "maps"}, group_maps.build_section, inputs)
    yield SectionSpec("Methods", {"desc": "methods"}, methods.build_section, study.all_records)


def _get_model_task(labelling: LabellingRecord) -> str:
    """The task of the model, or that of the run if the model applies to any."""
    return labelling.metadata.task or parse_entities(Path(labelling.metadata.scan))["task"]
