"""Jobs that write BIDS derivatives, and the graphs that hold them."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bidsapp.engine.graph import Graph
from bidsapp.engine.job_records import JobRecord, list_paths, read_job_record
from bidsapp.engine.jobs import Job, JobStep, OutputDataset, Step
from bidsapp.io import layout, tables, user_files
from bidsapp.io.derivatives import Content, get_sidecar_path, has_statecast_sidecar, write_output
from bidsapp.io.entities import Entities, get_space, parse_entities
from bidsapp.io.output_specs import OutputSpec
from bidsapp.io.tables import read_output_table
from bidsapp.settings import STAGES, Settings

REPORT_STEP = "report"


class DerivativeJob(Job):
    """A ``Job`` with sidecars, whose record is named by ``step`` and ``entities``.

    ``dataset``, ``settings``, ``inputs`` and ``fields`` are as in ``Job``.
    """

    def __init__(
        self,
        dataset: OutputDataset,
        step: str,
        entities: Entities,
        settings: Mapping[str, Any],
        inputs: Iterable[Path],
        **fields: str,
    ) -> None:
        record_path = layout.get_record_path(step, entities)
        super().__init__(dataset, record_path, settings, inputs, **fields)

    def write_output(
        self,
        spec: OutputSpec,
        content: Content,
        metadata: Mapping[str, Any] | None = None,
        **fields: str,
    ) -> None:
        """Write ``content`` as an output of type ``spec``, with ``metadata`` in its sidecar.

        ``fields`` add to the job's own in the name template.
        """
        path = self.dataset.root / spec.template.format_map(self.fields | fields)
        self.register_output(path, spec.role)
        self.register_output(get_sidecar_path(path), "sidecar")
        sources = self._source_uris
        sidecar = {"Sources": sources, "Settings": self.settings, **(metadata or {})}
        with ExitStack() as stack:
            for user_file in filter(self._is_user_file, self._list_parts(path)):
                stack.enter_context(user_files.back_up_on_change(user_file, self.backup_directory))
            write_output(path, spec, content, sidecar)

    @cached_property
    def _source_uris(self) -> list[str]:
        return list(map(self._format_uri, self.inputs))

    def _format_uri(self, path: Path) -> str:
        """Return the BIDS URI of ``path``, relative to the innermost dataset that contains it."""
        roots = {"": self.dataset.root, **self.dataset.links}
        if not (names := [name for name, root in roots.items() if path.is_relative_to(root)]):
            return path.as_uri()
        name = max(names, key=lambda name: len(roots[name].parts))
        return f"bids:{name}:{path.relative_to(roots[name]).as_posix()}"

    def _get_variant(self, path: Path) -> object:
        entities = parse_entities(path)
        variant = get_space(entities), entities.get("atlas")
        return variant if any(variant) else None

    def _is_generated(self, path: Path) -> bool:
        return has_statecast_sidecar(path)

    def _list_parts(self, path: Path) -> list[Path]:
        return [path, get_sidecar_path(path)]


def declare_table_step(
    dataset: OutputDataset, step: str, entities: Entities, spec: OutputSpec, table: pd.DataFrame
) -> Step[None]:
    """Declare ``step`` for ``entities`` in ``dataset``, which writes ``table`` as ``spec``."""
    job = DerivativeJob(dataset, step, entities, {"digest": tables.compute_table_hash(table)}, [])
    return JobStep(job, lambda: job.write_output(spec, table))


def create_graph(
    level: str, settings: Settings, links: Mapping[str, Path], title: str | None = None
) -> Graph:
    """Return an empty graph for ``level`` under ``settings``, whose partitions are subjects.

    ``links`` are the input datasets by name, and ``title`` replaces the level's in the log.
    """
    dataset, title = OutputDataset(settings.output_dir, links), title or f"{level} jobs"
    return Graph(level, title, dataset, settings.resources, STAGES[level], level == "participant")


def read_analysis_records(root: Path, directory: str) -> list[JobRecord]:
    """Return the non-report records in ``directory``, ``sub-X`` or ``group``, under ``root``."""
    paths = sorted((root / directory).glob("log/*.json"))
    selected = (path for path in paths if path.stem.rpartition("_")[2] != REPORT_STEP)
    return list(filter(None, (read_job_record(root, path) for path in selected)))


def read_single_table(records: Iterable[JobRecord], spec: OutputSpec) -> pd.DataFrame | None:
    """Read the first table of type ``spec`` that ``records`` wrote, or return None."""
    return next(map(read_output_table, list_paths(records, spec)), None)
