"""A directed acyclic graph of jobs. Its edges pass job records."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Concatenate, cast

from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.jobs import OutputDataset, Step
from bidsapp.settings import Resources


@dataclass(frozen=True)
class StepCall[Metadata]:
    """``declare(dataset, *arguments)``, which returns a step, or None if it has no valid input."""

    declare: Callable[..., Step[Metadata] | None]
    arguments: list[object]

    def resolve_arguments(
        self, placeholder_type: type, convert: Callable[[Any], Any]
    ) -> StepCall[Metadata]:
        """Return the call with ``convert`` applied to its arguments of ``placeholder_type``."""
        return StepCall(self.declare, _substitute_values(self.arguments, placeholder_type, convert))

    def create_step(self, dataset: OutputDataset) -> Step[Metadata] | None:
        """Declare the step in ``dataset``. All placeholders must have been resolved."""
        return self.declare(dataset, *self.arguments)


def bind_step[**Parameters, Metadata](
    declare: Callable[Concatenate[OutputDataset, Parameters], Step[Metadata] | None],
    *arguments: Parameters.args,
    **keywords: Parameters.kwargs,
) -> StepCall[Metadata]:
    """Bind the positional ``arguments`` to ``declare``, type-checked. It takes no ``keywords``."""
    assert not keywords
    return StepCall(declare, list(arguments))


@dataclass(frozen=True, eq=False)
class JobSpec[Metadata = Any]:
    """A node of a ``Graph``. ``Graph.add_job`` describes the fields."""

    name: str
    call: StepCall[Metadata]
    dependencies: list[JobSpec]
    stage: str
    partition: str | None
    shard_key: str
    mem_gb: float

    @property
    def record(self) -> JobRecord[Metadata]:
        """A placeholder for this job's record, valid only as an argument of ``bind_step``."""
        return cast(JobRecord[Metadata], self)


@dataclass
class Graph:
    """Jobs that write into ``dataset``, in topological order.

    ``resources`` limit their execution. ``name`` names the nipype workflow, and ``title`` is for
    log messages.
    """

    name: str
    title: str
    dataset: OutputDataset
    resources: Resources
    stages: Sequence[str]
    """In execution order."""
    is_presharded: bool = False
    """Whether it was built for one shard, so that all of its jobs belong to that shard."""
    jobs: list[JobSpec] = field(default_factory=list)
    _job_names: set[str] = field(default_factory=set)

    @property
    def partitions(self) -> set[str]:
        """The partitions of its jobs."""
        return {job.partition for job in self.jobs if job.partition}

    def add_job[Metadata](
        self,
        call: StepCall[Metadata],
        *,
        stage: str,
        partition: str | None = None,
        shard_key: str | None = None,
        label: str = "",
        after: Sequence[JobSpec] = (),
        mem_gb: float = 1.0,
    ) -> JobSpec[Metadata]:
        """Add ``call`` to ``stage``, named after its function and ``label``, and return its job.

        It depends on the jobs whose ``record`` is among its arguments, and on those in ``after``.
        ``partition`` names the part of the data that it works on. Jobs with one ``shard_key``,
        by default the partition, stay in one shard. ``mem_gb`` is its estimated peak memory.
        """
        dependencies = list(after)
        call.resolve_arguments(JobSpec, dependencies.append)
        name = re.sub(r"[^A-Za-z0-9-]", "_", f"{call.declare.__name__}_{label}").rstrip("_")
        name = f"{name}_{len(self.jobs)}" if name in self._job_names else name
        dependencies, shard_key = list(dict.fromkeys(dependencies)), shard_key or partition or name
        self._job_names.add(name)
        self.jobs.append(JobSpec(name, call, dependencies, stage, partition, shard_key, mem_gb))
        return self.jobs[-1]

    def list_records[Metadata](
        self, declare: Callable[..., Step[Metadata]]
    ) -> list[JobRecord[Metadata]]:
        """Return the ``record`` placeholders of all jobs that call ``declare``."""
        return [job.record for job in self.jobs if job.call.declare is declare]


def _substitute_values(value: Any, placeholder_type: type, convert: Callable[[Any], Any]) -> Any:
    """Recurses into lists and named tuples."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_substitute_values(list(value), placeholder_type, convert))
    if isinstance(value, list):
        return [_substitute_values(item, placeholder_type, convert) for item in value]
    return convert(value) if isinstance(value, placeholder_type) else value
