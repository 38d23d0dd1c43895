"""Jobs as the nodes of a nipype workflow."""

import errno
import logging
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Self

from nipype import Node, Workflow
from nipype.interfaces import base
from nipype.interfaces.io import add_traits
from threadpoolctl import threadpool_limits

from bidsapp import __version__
from bidsapp.engine.graph import Graph, JobSpec, StepCall
from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.jobs import OutputDataset
from bidsapp.errors import MEMORY_HINT, OutputError, StatecastError
from bidsapp.io import files
from bidsapp.logs import capture_messages

type Outcome = JobRecord | StatecastError | KeyboardInterrupt | None
"""What a node returns: its job record, its error, or None if a dependency failed."""
type OutcomeCallback = Callable[[str, Outcome], None]
"""Called with a job's name and outcome."""


@dataclass(frozen=True)
class _UpstreamInput:
    """A placeholder in a step's arguments for the value of the node's input ``field``."""

    field: str


@dataclass(frozen=True)
class _NodeTask:
    name: str
    call: StepCall
    dataset: OutputDataset
    thread_count: int

    def __deepcopy__(self, memo: object) -> Self:
        return self  # nipype copies its graph twice, and a task is immutable.

    def run_step(self, inputs: Mapping[str, JobRecord]) -> Outcome:
        """Run the step with the records in ``inputs``, by field name, and return its outcome."""
        call = self.call.resolve_arguments(_UpstreamInput, lambda upstream: inputs[upstream.field])
        try:
            with threadpool_limits(self.thread_count):
                step = call.create_step(self.dataset)
                return step.run() if step else None
        except (StatecastError, KeyboardInterrupt) as error:  # nipype would swallow Ctrl-C.
            return error
        except MemoryError:
            return StatecastError(f"{self.name} ran out of memory. {MEMORY_HINT}")
        except Exception as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                return OutputError(f"{self.name} ran out of disk space. Free some, or change -w.")
            return self._write_crash_report()

    def _write_crash_report(self) -> StatecastError:
        path = self.dataset.root / "logs" / f"crash-{self.name[:200]}.txt"
        with suppress(OutputError):
            files.write_text(path, f"statecast {__version__}\n{traceback.format_exc()}")
        return StatecastError(f"{self.name} hit a bug in statecast. Please report it with {path}.")


class _StepInputs(base.DynamicTraitedSpec):
    def get_hashval(self, hash_method: str | None = None) -> tuple[list[Any], str]:
        """Return a constant for any ``hash_method``, as nothing is cached.

        The base method would make nipype write the inputs in the locale's encoding.
        """
        return [], "0"


class _StepOutputs(base.TraitedSpec):
    outcome = base.traits.Any()
    messages = base.traits.Any()


class _StepInterface(base.SimpleInterface):
    """Runs ``task`` with the job records at its input ``fields``.

    An error is an outcome, so that independent nodes still run. With ``is_remote``, the output
    ``messages`` has what the task logged.
    """

    input_spec = _StepInputs
    output_spec = _StepOutputs
    _always_run = True  # Job records decide what is up to date. nipype's cache becomes stale.

    def __init__(self, task: _NodeTask, fields: list[str], is_remote: bool) -> None:
        super().__init__()
        self._task, self._fields, self._is_remote = task, fields, is_remote
        add_traits(self.inputs, [*fields, "after"])

    def _run_interface(self, runtime: Any) -> Any:
        inputs = {field: getattr(self.inputs, field) for field in self._fields}
        can_run = all(isinstance(outcome, JobRecord) for outcome in inputs.values())
        with ExitStack() as stack:
            if self._is_remote:
                self._results["messages"] = stack.enter_context(capture_messages(logging.INFO))
            self._results["outcome"] = self._task.run_step(inputs) if can_run else None
        return runtime


def add_nodes(
    workflow: Workflow,
    graph: Graph,
    jobs: Sequence[JobSpec],
    cached_records: Mapping[JobSpec, JobRecord],
    is_remote: bool = False,
) -> dict[JobSpec, Node]:
    """Add a node to ``workflow`` for each of these ``jobs`` of ``graph``, and return the nodes.

    ``cached_records`` has their other dependencies. ``is_remote`` nodes return their log messages.
    """
    nodes, edges, thread_count = {}, [], graph.resources.omp_nthreads
    for job in jobs:
        pending = [source for source in job.dependencies if source not in cached_records]
        fields = {source: f"upstream{index}" for index, source in enumerate(pending)}
        values = {
            source: cached_records.get(source) or _UpstreamInput(fields[source])
            for source in job.dependencies
        }
        call = job.call.resolve_arguments(JobSpec, values.__getitem__)
        task = _NodeTask(job.name, call, graph.dataset, thread_count)
        interface = _StepInterface(task, list(fields.values()), is_remote)
        nodes[job] = Node(interface, job.name, mem_gb=job.mem_gb, n_procs=thread_count)
        edges += [(nodes[source], nodes[job], [("outcome", fields[source])]) for source in pending]
    workflow.add_nodes(list(nodes.values()))  # At once, as each addition traverses all nodes.
    workflow.connect(edges)
    return nodes
