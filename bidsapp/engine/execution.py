"""Run the pending jobs of a graph, and collect their records and errors."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from bidsapp.core.progress import Progress
from bidsapp.engine.execution_plan import ExecutionPlan
from bidsapp.engine.graph import Graph, JobSpec
from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.nipype_config import EXECUTION_OPTIONS, override_nipype_config
from bidsapp.errors import DataError, StatecastError
from bidsapp.io import files
from bidsapp.io.plugin_file import Plugin
from bidsapp.logs import silence_nipype

logger = logging.getLogger(__name__)


@dataclass
class ExecutionResult:
    """The ``records`` of the finished jobs by job name, and all ``errors``.

    ``was_aborted`` is true if the execution itself failed, as when a worker was killed.
    """

    records: dict[str, JobRecord] = field(default_factory=dict)
    errors: list[StatecastError] = field(default_factory=list)
    was_aborted: bool = False
    failure_messages: dict[str | None, list[str]] = field(default_factory=dict)
    """The messages of the errors that ended a job, by the job's partition."""

    def add_outcome(self, name: str, outcome: object, partition: str | None = None) -> None:
        """Store the ``outcome`` of the job ``name`` in ``partition``. Re-raises an interrupt."""
        if isinstance(outcome, KeyboardInterrupt):
            raise outcome
        outcome = (isinstance(outcome, JobRecord) and outcome.error) or outcome
        if isinstance(outcome, JobRecord):
            self.records[name] = outcome
            self.errors += map(DataError, outcome.output_errors)
        elif isinstance(outcome, StatecastError):
            self.errors.append(outcome)
            self.failure_messages.setdefault(partition, []).append(str(outcome))
        else:
            logger.debug("%s is skipped, because a dependency failed.", name)

    def is_complete(self, job: JobSpec) -> bool:
        """Return whether ``job`` wrote all of its outputs."""
        return job.name in self.records and not self.records[job.name].output_errors


def execute_plan(
    graph: Graph, plan: ExecutionPlan, work_directory: str, plugin: Plugin | None = None
) -> ExecutionResult:
    """Run the pending jobs of ``plan`` for ``graph``: locally, or through a cluster ``plugin``.

    nipype writes its node directories into ``work_directory``. Errors are returned in the result.
    """
    result = ExecutionResult(errors=list(plan.errors))
    cached = [job for job in plan.selected_jobs if job in plan.cached_records]
    for job in cached:
        result.add_outcome(job.name, plan.cached_records[job])
    logger.info("%s: %d to run, %d up to date", graph.title, len(plan.pending), len(cached))
    try:
        if plan.pending:
            with override_nipype_config():
                _run_pending_jobs(graph, plan, plugin, work_directory, result)
    except StatecastError as error:
        result.errors.append(error)
        result.was_aborted = True
    return result


def _run_pending_jobs(
    graph: Graph,
    plan: ExecutionPlan,
    plugin: Plugin | None,
    work_directory: str,
    result: ExecutionResult,
) -> None:
    # nipype is slow to import, and an up-to-date graph does not need it.
    from nipype import Workflow

    from bidsapp.engine.cluster_plugins import run_on_cluster
    from bidsapp.engine.local_plugin import LocalPlugin
    from bidsapp.engine.nodes import add_nodes

    progress = Progress(graph.title, len(plan.pending))
    partitions = {job.name: job.partition for job in plan.pending}

    def report_outcome(name: str, outcome: object) -> None:
        logger.debug("%s has ended.", name)
        result.add_outcome(name, outcome, partitions[name])
        progress.advance()

    workflow = Workflow(graph.name, work_directory)
    workflow.config["execution"] = EXECUTION_OPTIONS | {"crashdump_dir": work_directory}
    with silence_nipype(), files.translate_write_errors(Path(work_directory)):
        add_nodes(workflow, graph, plan.pending, plan.cached_records, plugin is not None)
        if plugin:
            run_on_cluster(workflow, plugin, report_outcome)
        else:
            workflow.run(LocalPlugin(graph.resources, report_outcome))
