"""Divide a level into job arrays, with the shard count and resources of each stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bidsapp.core.grouping import group_by_key
from bidsapp.engine.allocation import compute_request_mb
from bidsapp.engine.graph import Graph, JobSpec
from bidsapp.settings import REPORT_STAGE, Resources
from bidsapp.workflows.reporting.graph import REPORT_MEM_GB

_MAX_SHARDS = 1000  # SLURM's default limit.
_SUBJECTS_PER_GROUP_SHARD = 25  # Each shard first checks the whole cohort.
_TRAINING_STAGES = ("search", "fit")


@dataclass(frozen=True)
class JobArray:
    """``n_shards`` shards that run ``stage``, or all stages if None.

    Each shard requests ``nprocs`` CPUs and ``memory_mb``. ``is_training`` allows it a GPU.
    """

    stage: str | None
    n_shards: int
    nprocs: int
    memory_mb: int
    is_training: bool = False


def plan_job_arrays(graph: Graph, has_reports: bool) -> list[JobArray]:
    """Return the job arrays of ``graph`` in execution order.

    A participant shard runs all stages for its subjects. Without ``has_reports``, the group's last
    array has one shard, which writes the methods text.
    """
    resources = graph.resources
    if graph.name == "participant":
        return [_plan_array(None, graph.jobs, 1, resources)]
    by_stage = group_by_key(graph.jobs, lambda job: job.stage)
    arrays = [
        _plan_array(stage, jobs, _SUBJECTS_PER_GROUP_SHARD if jobs[0].partition else 1, resources)
        for stage in graph.stages
        if (jobs := by_stage.get(stage))
    ]
    page_count = len(graph.partitions) if has_reports else 0
    n_shards = max(1, math.ceil(page_count / _SUBJECTS_PER_GROUP_SHARD))
    memory_mb = compute_request_mb(2 * REPORT_MEM_GB)
    return [*arrays, JobArray(REPORT_STAGE, n_shards, resources.omp_nthreads, memory_mb)]


def _plan_array(
    stage: str | None, jobs: Sequence[JobSpec], keys_per_shard: int, resources: Resources
) -> JobArray:
    n_shards = min(_MAX_SHARDS, math.ceil(len({job.shard_key for job in jobs}) / keys_per_shard))
    n_workers = min(resources.n_workers, math.ceil(len(jobs) / n_shards))
    peak_gb = sum(sorted((job.mem_gb for job in jobs), reverse=True)[:n_workers])
    memory_mb = (
        math.ceil(1024 * resources.mem_gb) if resources.mem_gb else compute_request_mb(peak_gb)
    )
    nprocs = n_workers * resources.omp_nthreads
    return JobArray(stage, n_shards, nprocs, memory_mb, stage in _TRAINING_STAGES)
