"""Build the graph of report jobs, which reads only the output directory."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from bidsapp.core.grouping import select_shard
from bidsapp.derivative_jobs import create_graph
from bidsapp.engine.graph import Graph, bind_step
from bidsapp.engine.job_records import filter_by_output
from bidsapp.errors import EmptySelectionError, MissingInputError, format_list
from bidsapp.io.entities import format_entities
from bidsapp.reports.page import write_page
from bidsapp.reports.section import SectionSpec, format_page_name, write_section
from bidsapp.settings import REPORT_STAGE, Settings
from bidsapp.workflows.activation.outputs import PREDICTED_MAP
from bidsapp.workflows.participant.outputs import ATLAS_TABLE, QUALITY
from bidsapp.workflows.reporting import pages
from bidsapp.workflows.reporting.methods import write_citation
from bidsapp.workflows.reporting.study import load_study, read_split_subjects
from bidsapp.workflows.states.outputs import STATES

logger = logging.getLogger(__name__)

REPORT_MEM_GB = 1.0


def prepare_reports(
    level: str, settings: Settings, subjects: set[str], errors: Mapping[str | None, list[str]]
) -> Graph:
    """Write the methods text, and return the graph of ``level``'s pages under ``settings``.

    Each of ``subjects`` gets a page, which shows the messages of its failed jobs in ``errors``.
    """
    root, graph = settings.output_dir, create_graph(level, settings, {}, "report jobs")
    study = load_study(root, subjects, requires_group=level == "group")
    for message in study.warnings:
        logger.warning("%s", message)
    if filter_by_output(study.subject_records, QUALITY):
        write_citation(root, study.all_records)
    if settings.no_reports or not study.records_by_subject:
        return graph
    atlas_tables = sorted(root.glob(ATLAS_TABLE.template.format(atlas="*")))
    if level == "group":
        _add_page(graph, None, pages.plan_group_page(study), atlas_tables)
    for subject in sorted(subjects & study.records_by_subject.keys()):
        specs = pages.plan_subject_page(study, subject, sorted(errors.get(subject, ())))
        _add_page(graph, subject, specs, atlas_tables)
    return graph


def select_report_subjects(level: str, settings: Settings) -> set[str]:
    """Return the subjects with results that ``level`` reports on under ``settings``.

    Raises if the output directory has no results, or none for a requested subject.
    """
    root, requested = settings.output_dir, set(settings.selection.participant_label)
    available = {path.parent.name.removeprefix("sub-") for path in root.glob("sub-*/log")}
    if not available:
        raise MissingInputError(f"{root} holds no results to report. Run `participant` first.")
    if missing := sorted(requested - available):
        raise EmptySelectionError(
            f"{root} has no results for {format_list(f'sub-{label}' for label in missing)}. "
            "Run `participant` for them first."
        )
    if level == "group":
        return requested or read_split_subjects(root) or available
    return select_shard(requested or available, settings.resources.shard)


def _add_page(
    graph: Graph, subject: str | None, specs: Iterable[SectionSpec], atlas_tables: list[Path]
) -> None:
    page_name = format_page_name(subject)
    add_job = partial(graph.add_job, stage=REPORT_STAGE, partition=subject, mem_gb=REPORT_MEM_GB)
    add_job = partial(add_job, shard_key=subject or page_name)
    sections = []
    for spec in specs:
        shows_models = bool(filter_by_output(spec.records, STATES, PREDICTED_MAP))
        call = bind_step(write_section, spec, atlas_tables, shows_models)
        sections.append(add_job(call, label=format_entities(spec.entities)).record)
    add_job(bind_step(write_page, subject, sections), label=page_name)
