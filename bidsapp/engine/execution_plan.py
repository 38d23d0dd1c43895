"""Select the jobs of a graph that must run, within ``--stage`` and ``--shard``."""

from dataclasses import dataclass, field

from bidsapp.core.grouping import select_shard
from bidsapp.engine.graph import Graph, JobSpec
from bidsapp.engine.job_records import JobRecord
from bidsapp.errors import MissingInputError, StatecastError, format_list


@dataclass
class ExecutionPlan:
    """The ``selected_jobs`` of a call, divided into up-to-date and ``pending`` ones."""

    selected_jobs: list[JobSpec]
    cached_records: dict[JobSpec, JobRecord] = field(default_factory=dict)
    """Includes the records of dependencies in earlier stages."""
    pending: list[JobSpec] = field(default_factory=list)
    errors: list[StatecastError] = field(default_factory=list)
    """Names unfinished dependencies in earlier stages. Their dependants are not pending."""


def plan_execution(graph: Graph) -> ExecutionPlan:
    """Compare the cache keys of ``graph`` with the stored records, and return the plan."""
    plan, blocked = ExecutionPlan(_select_jobs(graph)), set[JobSpec]()
    selected = set(plan.selected_jobs)
    for job in _list_with_ancestors(selected, graph):
        if record := _find_cached_record(job, graph, plan.cached_records):
            plan.cached_records[job] = record
        elif job in selected and blocked.isdisjoint(job.dependencies):
            plan.pending.append(job)
        else:
            blocked.add(job)
    if missing := [job for job in graph.jobs if job in blocked and job not in selected]:
        plan.errors.append(_create_missing_stage_error(missing, graph))
    return plan


def _find_cached_record(
    job: JobSpec, graph: Graph, cached_records: dict[JobSpec, JobRecord]
) -> JobRecord | None:
    if not all(dependency in cached_records for dependency in job.dependencies):
        return None
    try:
        step = job.call.resolve_arguments(JobSpec, cached_records.__getitem__).create_step(
            graph.dataset
        )
        return step.get_cached_record() if step else None
    except StatecastError:  # Invalid input. The job's node reports it.
        return None


def _create_missing_stage_error(missing: list[JobSpec], graph: Graph) -> StatecastError:
    stage = min((job.stage for job in missing), key=graph.stages.index)
    names = format_list(job.name for job in missing if job.stage == stage)
    return MissingInputError(
        f"The stage {stage} has not finished with these options and inputs: {names}. "
        f"Run all shards of `--stage {stage}` first, with the same options."
    )


def _select_jobs(graph: Graph) -> list[JobSpec]:
    jobs = [job for job in graph.jobs if graph.resources.stage in (None, job.stage)]
    if graph.is_presharded:
        return jobs
    shard_keys = select_shard((job.shard_key for job in jobs), graph.resources.shard)
    return [job for job in jobs if job.shard_key in shard_keys]


def _list_with_ancestors(jobs: set[JobSpec], graph: Graph) -> list[JobSpec]:
    required = set(jobs)
    for job in reversed(graph.jobs):
        if job in required:
            required.update(job.dependencies)
    return [job for job in graph.jobs if job in required]
