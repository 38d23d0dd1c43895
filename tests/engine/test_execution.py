"""The engine on steps that do nothing, crash, die or are interrupted."""

import os
from pathlib import Path

import pytest

from bidsapp.engine.execution import execute_plan
from bidsapp.engine.execution_plan import plan_execution
from bidsapp.engine.graph import Graph, bind_step
from bidsapp.engine.jobs import Job, JobStep, OutputDataset
from bidsapp.engine.work_directory import create_work_directory
from bidsapp.settings import Resources


def build_graph(directory, cpu_count, *computations):
    resources = Resources(cpu_count, work_dir=directory / "work")
    graph = Graph("test", "test jobs", OutputDataset(directory / "out"), resources, ["only"])
    for compute in computations:
        graph.add_job(bind_step(declare_step, compute), stage="only")
    return graph


def run_graph(graph):
    with create_work_directory(graph, is_shared=False) as work_directory:
        return execute_plan(graph, plan_execution(graph), work_directory)


def declare_step(dataset, compute):
    return JobStep(Job(dataset, Path(f"{compute.__name__}.json"), {}, []), compute)


def do_nothing():
    pass


def exit_process():
    os._exit(9)


def raise_bug():
    raise KeyError("a bug")


def raise_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("compute", "cpu_count", "expected_text"),
    [(exit_process, 2, "was killed"), (raise_bug, 1, "a bug in"), (raise_bug, 2, "a bug in")],
)
def test_killed_worker_or_bug_is_reported(tmp_path, compute, cpu_count, expected_text):
    (error,) = run_graph(build_graph(tmp_path, cpu_count, compute, do_nothing)).errors
    assert (error.exit_code, expected_text in str(error)) == (1, True)
    assert len(list(tmp_path.glob("out/logs/crash*.txt"))) == (compute is raise_bug)
    assert not any((tmp_path / "work").iterdir())


def test_interrupt_inside_job_propagates(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_graph(build_graph(tmp_path, 1, raise_interrupt))


def test_planning_runs_no_computation_and_finds_cached_records(tmp_path):
    graph = build_graph(tmp_path, 1, do_nothing, raise_bug)
    assert plan_execution(graph).pending == graph.jobs
    assert not (tmp_path / "out").exists()
    run_graph(graph)
    plan = plan_execution(graph)
    assert (list(plan.cached_records), plan.pending) == (graph.jobs[:1], graph.jobs[1:])


def test_planning_does_not_hide_a_bug_in_a_declaration(tmp_path):
    graph = build_graph(tmp_path, 1)
    graph.add_job(bind_step(declare_step, None), stage="only")
    with pytest.raises(AttributeError):
        plan_execution(graph)
