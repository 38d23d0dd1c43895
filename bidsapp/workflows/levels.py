"""Run the participant or the group level, as the command line does."""

import logging
from dataclasses import replace

from bidsapp.engine.allocation import limit_to_allocation
from bidsapp.engine.execution import ExecutionResult, execute_plan
from bidsapp.engine.execution_plan import plan_execution
from bidsapp.engine.graph import Graph, JobSpec
from bidsapp.engine.work_directory import create_work_directory
from bidsapp.errors import StatecastError, format_list
from bidsapp.io.plugin_file import Plugin, read_plugin
from bidsapp.io.removed_runs import mark_removed_runs
from bidsapp.reports.page import remove_page
from bidsapp.settings import REPORT_STAGE, Settings
from bidsapp.workflows.cohort.selection import load_cohort
from bidsapp.workflows.participant_plan import build_graph, plan_participants, publish_shared_files
from bidsapp.workflows.reporting.graph import prepare_reports, select_report_subjects

logger = logging.getLogger(__name__)


def run_level(level: str, settings: Settings) -> ExecutionResult:
    """Run the jobs and reports of ``level`` under ``settings``, and return records and errors."""
    settings, plugin = resolve_resources(settings)
    stage, result = settings.resources.stage, ExecutionResult()
    if settings.reports_only or stage == REPORT_STAGE:
        subjects = select_report_subjects(level, settings)
    else:
        graph = prepare_level(level, settings)
        result, subjects = _run_graph(graph, plugin), graph.partitions
    if stage in (None, REPORT_STAGE):
        add_reports(result, level, settings, subjects, plugin)
    return result


def add_reports(
    result: ExecutionResult,
    level: str,
    settings: Settings,
    subjects: set[str],
    plugin: Plugin | None = None,
) -> None:
    """Run ``level``'s report jobs under ``settings``, and add their outcomes to ``result``.

    The jobs cover ``subjects``, and run locally or through a cluster ``plugin``. A subject's page
    is written even if some of its runs failed. The group page requires all jobs to have succeeded.
    """
    if result.was_aborted or (level == "group" and result.errors):
        return
    if level == "group" and not settings.selection.participant_label:
        subjects = select_report_subjects(level, settings)
    try:
        if (graph := prepare_reports(level, settings, subjects, result.failure_messages)).jobs:
            report_result = _run_graph(graph, plugin)
            result.records |= report_result.records
            result.errors += report_result.errors
    except StatecastError as error:
        result.errors.append(error)


def prepare_level(level: str, settings: Settings) -> Graph:
    """Check the input of ``level`` under ``settings``, write shared files, and return the graph."""
    if level == "group":
        from bidsapp.workflows.group_graph import build_group_graph  # Imports scikit-learn.

        graph = build_group_graph(cohort := load_cohort(settings), settings)
        dataset = cohort.dataset
    else:
        publish_shared_files(plan := plan_participants(settings))
        graph, dataset = build_graph(plan), plan.dataset
    mark_removed_runs(settings.output_dir, graph.partitions, dataset.scan_names)
    return graph


def _run_graph(graph: Graph, plugin: Plugin | None) -> ExecutionResult:
    """Run the outdated jobs of ``graph``, locally or through a cluster ``plugin``."""
    with create_work_directory(graph, is_shared=plugin is not None) as work_directory:
        plan = plan_execution(graph)
        _remove_outdated_pages(graph, plan.pending)
        result = execute_plan(graph, plan, work_directory, plugin)
    _log_incomplete_subjects(plan.selected_jobs, result)
    for job in plan.selected_jobs:  # No section shows the errors of a job without outputs.
        if (record := result.records.get(job.name)) and record.output_errors and not record.outputs:
            result.failure_messages.setdefault(job.partition, []).extend(record.output_errors)
    return result


def _remove_outdated_pages(graph: Graph, pending: list[JobSpec]) -> None:
    """Remove the pages whose results ``pending`` jobs replace. None stands for the group."""
    subjects = {job.partition for job in pending if job.stage != REPORT_STAGE}
    is_group = graph.name == "group"
    for subject in subjects | {None} if is_group and subjects else subjects:
        remove_page(graph.dataset.root, subject, only_with_models=is_group and bool(subject))


def _log_incomplete_subjects(jobs: list[JobSpec], result: ExecutionResult) -> None:
    subjects = {job.partition for job in jobs if job.partition}
    if failed := {job.partition for job in jobs if job.partition and not result.is_complete(job)}:
        names = format_list((f"sub-{label}" for label in sorted(failed)), 100)
        counts = len(subjects) - len(failed), len(subjects)
        logger.warning("%d of %d subjects are complete. Not: %s", *counts, names)


def resolve_resources(settings: Settings) -> tuple[Settings, Plugin | None]:
    """Return ``settings`` with this machine's CPU and memory limits, and None.

    If ``--use-plugin`` names a cluster plugin, return unchanged ``settings`` and that plugin.
    """
    resources = settings.resources
    if resources.use_plugin:
        if (plugin := read_plugin(resources.use_plugin)).is_remote:
            return settings, plugin
        default_nprocs = resources.omp_nthreads if plugin.name == "Linear" else None
        resources = replace(
            resources,
            nprocs=resources.nprocs or plugin.arguments.get("n_procs", default_nprocs),
            mem_gb=resources.mem_gb or plugin.arguments.get("memory_gb"),
        )
    return replace(settings, resources=limit_to_allocation(resources)), None
