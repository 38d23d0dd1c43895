"""The CPUs and memory allocated to this process, which can be far less than the machine has."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bidsapp.settings import Resources

logger = logging.getLogger(__name__)

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CPU_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS", "NCPUS", "PBS_NUM_PPN")
_DEFAULT_MEMORY_FRACTION = 0.9


def limit_to_allocation(resources: Resources) -> Resources:
    """Return ``resources`` with ``nprocs`` and ``mem_gb`` set, and limited to the allocation."""
    cpu_count, memory_gb = count_allocated_cpus(), _read_allocated_gb()
    if (requested := max(resources.nprocs or 1, resources.omp_nthreads)) > cpu_count:
        logger.warning("Using the %d allocated CPUs, not the requested %d.", cpu_count, requested)
    if (resources.mem_gb or 0) > memory_gb:
        logger.warning("Using the %.1f GB allocated, not %.1f GB.", memory_gb, resources.mem_gb)
    nprocs = min(resources.nprocs or cpu_count, cpu_count)
    thread_count = min(resources.omp_nthreads, nprocs)
    mem_gb = min(resources.mem_gb or _DEFAULT_MEMORY_FRACTION * memory_gb, memory_gb)
    return replace(resources, nprocs=nprocs, omp_nthreads=thread_count, mem_gb=mem_gb)


def count_allocated_cpus() -> int:
    """Return the minimum of the CPU affinity, the cgroup quotas and a scheduler's variables."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits: list[float] = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    limits += filter(None, map(_get_env_integer, _CPU_VARIABLES))
    for cgroup in _list_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if len(quota_and_period := _read_limits(cgroup, *names)) == 2:
                limits.append(quota_and_period[0] / quota_and_period[1])
    return math.ceil(min(limits))


def compute_request_mb(mem_gb: float) -> int:
    """Return the MB to request for the estimate ``mem_gb``. A job that exceeds them is killed."""
    return math.ceil(1024 * (1.25 * mem_gb + 0.25))


def _read_allocated_gb() -> float:
    """The minimum of the physical memory, the cgroup limits and SLURM's variables."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    cpu_mb = _get_env_integer("SLURM_MEM_PER_CPU") * (_get_env_integer("SLURM_CPUS_ON_NODE") or 1)
    limits += [2**20 * mb for mb in (_get_env_integer("SLURM_MEM_PER_NODE"), cpu_mb) if mb]
    for cgroup in _list_cgroup_directories("memory"):
        limits += _read_limits(cgroup, "memory.max") + _read_limits(cgroup, "memory.limit_in_bytes")
    return min(limits) / 2**30


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """This process's cgroups (v2 and v1) and their ancestors, any of which can set a limit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            leaf = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / cgroup for cgroup in (leaf, *leaf.parents))


def _read_limits(directory: Path, *file_names: str) -> list[int]:
    """Empty if a file is missing, or holds ``max`` or -1, which mean unlimited."""
    with suppress(OSError):
        tokens = [token for name in file_names for token in (directory / name).read_text().split()]
        if all(map(str.isdecimal, tokens)):
            return list(map(int, tokens))
    return []


def _get_env_integer(name: str) -> int:
    """0 if the environment variable is unset, or not a non-negative integer."""
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0
