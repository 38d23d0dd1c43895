"""CPU and memory limits from cgroups, schedulers and ``--nprocs``."""

import os
import subprocess
import time
from dataclasses import replace

import pytest

from bidsapp.engine import allocation
from bidsapp.settings import Resources
from tests.helpers import FIRST_SUBJECT, build_command


@pytest.mark.parametrize(
    ("cgroups", "environment", "expected"),
    [
        ({"job/step/memory.max": "max", "job/step/cpu.max": "max 100000"}, {}, (32, 64)),
        ({"job/memory.max": 3 * 2**30, "job/cpu.max": "250000 100000"}, {}, (3, 3)),
        ({"memory/job/memory.limit_in_bytes": 2**31}, {}, (32, 2)),
        ({"cpu,acct/cpu.cfs_quota_us": 400, "cpu,acct/cpu.cfs_period_us": 100}, {}, (4, 64)),
        ({"cpu,acct/cpu.cfs_quota_us": -1, "cpu,acct/cpu.cfs_period_us": 100}, {}, (32, 64)),
        ({}, {"SLURM_CPUS_PER_TASK": "2", "SLURM_MEM_PER_NODE": "5120"}, (2, 5)),
        ({}, {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "512"}, (4, 2)),
        ({}, {"NSLOTS": "6", "SLURM_MEM_PER_NODE": "0"}, (6, 64)),
    ],
)
def test_default_resources_equal_the_allocation(
    tmp_path, monkeypatch, cgroups, environment, expected
):
    for name, content in cgroups.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    (tmp_path / "membership").write_text("4:memory:/job/step\n2:cpu,acct:/docker/1\n0::/job/step\n")
    monkeypatch.setattr(allocation, "_CGROUPS", tmp_path)
    monkeypatch.setattr(allocation, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(32))
    monkeypatch.setattr(os, "sysconf", lambda name: 2**18)
    default, (cpu_count, memory_gb) = allocation.limit_to_allocation(Resources()), expected
    assert default == Resources(cpu_count, 1, 0.9 * memory_gb)
    oversized = replace(default, nprocs=100, omp_nthreads=50, mem_gb=999)
    assert allocation.limit_to_allocation(oversized) == Resources(cpu_count, cpu_count, memory_gb)


def test_nprocs_1_overrides_thread_environment_variables(tiny_images, tmp_path):
    command = build_command(
        tiny_images, tmp_path, "participant", *FIRST_SUBJECT, "--nprocs", 1, "--no-reports"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "8", "OPENBLAS_NUM_THREADS": "8"}
    with subprocess.Popen(command, env=environment) as process:
        thread_counts = set()
        while process.poll() is None:
            thread_counts.add(len(os.listdir(f"/proc/{process.pid}/task")))  # noqa: PTH208
            time.sleep(0.02)
    assert (process.returncode, max(thread_counts)) == (0, 1)
