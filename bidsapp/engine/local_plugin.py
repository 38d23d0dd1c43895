"""The nipype plugin for one machine.

nipype's MultiProc visits all nodes at every poll, so that its time is quadratic in the node count,
and it hangs when its last worker is killed.
"""

from collections import deque
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from graphlib import TopologicalSorter
from typing import Any

from nipype import Node
from nipype.pipeline.plugins.base import PluginBase

from bidsapp.engine.nipype_config import override_nipype_config
from bidsapp.engine.nodes import Outcome, OutcomeCallback
from bidsapp.engine.workers import create_worker_pool
from bidsapp.logs import silence_nipype
from bidsapp.settings import Resources


class LocalPlugin(PluginBase):
    """Runs nodes as they become ready, as many at once as ``resources`` allow.

    It calls ``report_outcome(name, outcome)`` as each node ends.
    """

    def __init__(self, resources: Resources, report_outcome: OutcomeCallback) -> None:
        super().__init__()
        self._resources, self._report_outcome = resources, report_outcome

    def run(self, graph: Any, config: Any, updatehash: bool = False) -> None:
        """Run all nodes of ``graph``. nipype's ``config`` and ``updatehash`` are ignored."""
        sorter = TopologicalSorter({node: list(graph.predecessors(node)) for node in graph})
        if (n_workers := min(self._resources.n_workers, len(graph))) == 1:
            for node in sorter.static_order():
                self._report_outcome(node.name, _run_node(node))
            return
        with create_worker_pool(n_workers) as pool:
            self._run_in_pool(pool, sorter)

    def _run_in_pool(self, pool: Executor, sorter: TopologicalSorter[Node]) -> None:
        ready, running = deque[Node](), dict[Future[Outcome], Node]()
        sorter.prepare()
        while sorter.is_active():
            ready.extend(sorter.get_ready())
            while ready and self._can_run_together([ready[0], *running.values()]):
                running[pool.submit(_run_node, ready[0])] = ready[0]
                ready.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                sorter.done(node := running.pop(future))
                self._report_outcome(node.name, future.result())

    def _can_run_together(self, nodes: list[Node]) -> bool:
        """A node that exceeds the memory limit runs alone, as its ``mem_gb`` is an estimate."""
        has_memory = sum(node.mem_gb for node in nodes) <= (self._resources.mem_gb or float("inf"))
        return len(nodes) == 1 or (len(nodes) <= self._resources.n_workers and has_memory)


def _run_node(node: Node) -> Outcome:
    with silence_nipype(), override_nipype_config():  # A worker inherits neither.
        outcome: Outcome = node.run().outputs.outcome
    return outcome
