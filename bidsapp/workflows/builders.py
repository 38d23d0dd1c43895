"""The participant and group levels as nipype workflows that other workflows can embed."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from nipype import IdentityInterface, Node, Workflow
from nipype.interfaces import base
from nipype.interfaces.io import add_traits

from bidsapp.engine.execution import ExecutionResult
from bidsapp.engine.graph import Graph
from bidsapp.engine.job_records import list_paths
from bidsapp.engine.nodes import add_nodes
from bidsapp.errors import StatecastError
from bidsapp.settings import Settings
from bidsapp.workflows.activation.outputs import ACTIVATION_METRICS, PREDICTED_MAP
from bidsapp.workflows.cohort.outputs import SPLIT
from bidsapp.workflows.levels import add_reports, prepare_level, run_level
from bidsapp.workflows.participant import outputs
from bidsapp.workflows.reporting.graph import REPORT_MEM_GB
from bidsapp.workflows.states.outputs import STATES, STATES_METRICS

_MEM_GB_PER_WORKER = 2
_MODEL_OUTPUTS = {"states": STATES, "predicted_maps": PREDICTED_MAP}
_OUTPUTS = {
    "participant": {
        "timeseries": outputs.TIMESERIES,
        "broadband_timeseries": outputs.BROADBAND,
        "correlations": outputs.CORRELATION,
        "quality": outputs.QUALITY,
        "observed_maps": outputs.OBSERVED_MAP,
        **_MODEL_OUTPUTS,
    },
    "group": {
        "split": SPLIT,
        "states_metrics": STATES_METRICS,
        "activation_metrics": ACTIVATION_METRICS,
        **_MODEL_OUTPUTS,
    },
}


def participant_workflow(
    settings: Settings, name: str = "participant", deferred: bool = False
) -> Workflow:
    """Return the participant level under ``settings`` as the workflow ``name``, a node per job.

    Nothing runs before a value arrives at ``inputnode.after``, if that is connected. ``outputnode``
    has ``output_dir``, and sorted lists of files: ``timeseries``, ``broadband_timeseries``,
    ``correlations``, ``quality``, ``observed_maps``, and with a model ``states`` and
    ``predicted_maps``. If a job fails, the others go on, and then the workflow raises.

    The input is searched now. If upstream nodes have yet to create it, ``deferred`` gives a
    workflow of one node, which searches when it is executed and runs within ``settings.resources``.
    """
    return _build_workflow("participant", settings, name, deferred)


def group_workflow(settings: Settings, name: str = "group", deferred: bool = False) -> Workflow:
    """Return the group level, whose input is the participant level's results, as a workflow.

    ``settings``, ``name`` and ``deferred`` are as in ``participant_workflow``. ``outputnode`` has
    ``output_dir``, and the lists ``split``, ``states_metrics``, ``activation_metrics``, ``states``
    and ``predicted_maps``.
    """
    return _build_workflow("group", settings, name, deferred)


class _LevelInterface(base.SimpleInterface):
    """Writes the reports of ``level`` under ``settings``, and lists its output files.

    It receives the outcomes of ``graph``'s jobs. Without a graph, it runs the level itself.
    """

    input_spec = output_spec = base.DynamicTraitedSpec
    _always_run = True

    def __init__(self, level: str, settings: Settings, graph: Graph | None = None) -> None:
        super().__init__()
        self._level, self._settings = level, settings
        self._subjects = graph.partitions if graph else None
        self.outcome_fields = [f"outcome{i}" for i in range(len(graph.jobs))] if graph else []
        add_traits(self.inputs, [*self.outcome_fields, "after"])

    def _outputs(self) -> Any:
        return add_traits(self.output_spec(), ["output_dir", *_OUTPUTS[self._level]])

    def _run_interface(self, runtime: Any) -> Any:
        if self._subjects is None:
            result = run_level(self._level, self._settings)
        else:
            result = ExecutionResult()
            for field in self.outcome_fields:
                result.add_outcome(field, getattr(self.inputs, field))
            add_reports(result, self._level, self._settings, self._subjects)
        if result.errors:
            raise StatecastError("\n".join(sorted(set(map(str, result.errors)))))
        for field, spec in _OUTPUTS[self._level].items():
            self._results[field] = sorted(map(str, list_paths(result.records.values(), spec)))
        self._results["output_dir"] = str(self._settings.output_dir)
        return runtime


def _build_workflow(level: str, settings: Settings, name: str, deferred: bool) -> Workflow:
    workflow, settings = Workflow(name), _normalise_settings(settings)
    if deferred:
        sink = _create_deferred_node(level, settings)
        sources, edges = [sink], []
    else:
        graph = prepare_level(level, settings)
        nodes = add_nodes(workflow, graph, graph.jobs, {})
        resources = replace(settings.resources, nprocs=1, stage=None)
        interface = _LevelInterface(level, replace(settings, resources=resources), graph)
        sink = Node(interface, "report", mem_gb=REPORT_MEM_GB)
        sources = [node for job, node in nodes.items() if not job.dependencies]
        outcomes = zip(nodes.values(), interface.outcome_fields, strict=True)
        edges = [(node, sink, [("outcome", field)]) for node, field in outcomes]
    output_fields = ["output_dir", *_OUTPUTS[level]]
    inputnode = Node(IdentityInterface(["after"], mandatory_inputs=False), "inputnode")
    outputnode = Node(IdentityInterface(output_fields), "outputnode")
    edges += [(inputnode, node, [("after", "after")]) for node in sources]
    workflow.connect([*edges, (sink, outputnode, [(field, field) for field in output_fields])])
    return workflow


def _create_deferred_node(level: str, settings: Settings) -> Node:
    """The node uses no more CPUs than it declares, as the outer workflow runs others too."""
    resources = settings.resources
    resources = replace(resources, nprocs=resources.nprocs or resources.omp_nthreads)
    interface = _LevelInterface(level, replace(settings, resources=resources))
    mem_gb = resources.mem_gb or _MEM_GB_PER_WORKER * resources.n_workers
    return Node(interface, f"run_{level}", n_procs=resources.nprocs, mem_gb=mem_gb)


def _normalise_settings(settings: Settings) -> Settings:
    """Resolve paths, and mark every non-default value as explicit, like a command-line flag."""
    explicit = set(settings.explicit)

    def normalise_group(group: Any) -> Any:
        changes = {}
        for field in fields(group):
            if is_dataclass(value := getattr(group, field.name)):
                changes[field.name] = normalise_group(value)
            elif value != field.default:
                explicit.add(field.name)
                changes[field.name] = value.resolve() if isinstance(value, Path) else value
        return replace(group, **changes)

    bids_dir, output_dir = Path(settings.bids_dir), Path(settings.output_dir)
    settings = normalise_group(replace(settings, bids_dir=bids_dir, output_dir=output_dir))
    return replace(settings, explicit=frozenset(explicit))
