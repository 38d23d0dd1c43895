"""Page sections. Each is a job that writes its figures, and stores its text in its job record."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bidsapp.derivative_jobs import REPORT_STEP, DerivativeJob
from bidsapp.engine.job_records import FIGURE_ROLE, JobRecord, encode_metadata
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import files
from bidsapp.io.entities import Entities, format_entities, to_label
from bidsapp.io.files import compute_digest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_WIDTH = 10.0
"""The width of a full-page figure, in inches."""

_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "image.aspect": "auto",
    "image.interpolation": "none",
    "legend.frameon": False,
    "svg.fonttype": "none",  # Text stays editable.
    "svg.hashsalt": "statecast",
    "text.parse_math": False,  # A $ in a condition's name is literal.
}


@dataclass(frozen=True)
class SectionSpec:
    """A section under ``title``: its ``warnings``, and what ``build`` adds from ``records``.

    ``entities`` name its files. With a ``sub`` among them, it belongs to that subject's page.
    """

    title: str
    entities: Entities
    build: Callable[[Section, Sequence[JobRecord]], None]
    records: Sequence[JobRecord]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class SectionMetadata:
    """A section's ``title``, its template ``blocks``, and whether it ``shows_models``."""

    title: str
    blocks: list[dict[str, Any]]
    shows_models: bool


def write_section(
    dataset: OutputDataset, spec: SectionSpec, extra_inputs: Sequence[Path], shows_models: bool
) -> Step[SectionMetadata]:
    """Declare the section ``spec`` in ``dataset``. It also reads the files ``extra_inputs``.

    With ``shows_models``, retraining a model outdates its page.
    """
    settings = {"title": spec.title, "warnings": spec.warnings, **compute_sources_key(spec.records)}
    job = DerivativeJob(dataset, REPORT_STEP, spec.entities, settings, extra_inputs)

    def build_section() -> SectionMetadata:
        from matplotlib import style  # Slow to import.

        section = Section(job, spec.entities)
        for text in spec.warnings:
            section.add_text(text, is_warning=True)
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
            spec.build(section, spec.records)
        return SectionMetadata(spec.title, section.blocks, shows_models)

    return JobStep(job, build_section, SectionMetadata)


def format_page_name(subject: str | None) -> str:
    """Return ``sub-<subject>``, or ``group`` if ``subject`` is None."""
    return f"sub-{subject}" if subject else "group"


def compute_sources_key(records: Sequence[JobRecord]) -> dict[str, str]:
    """Return job settings that change with the outputs, metadata or errors of ``records``."""
    text = repr([(r.outputs, encode_metadata(r.metadata), r.output_errors) for r in records])
    return {"sources": compute_digest(text.encode())}


class Section:
    """Collects ``blocks`` for the page template, which escapes all of their text.

    Its figures are outputs of ``job``, and are named after ``entities``.
    """

    def __init__(self, job: DerivativeJob, entities: Entities) -> None:
        self.job, self.entities, self.root = job, entities, job.dataset.root
        self.blocks: list[dict[str, Any]] = []

    def add_block(self, block_type: str, **content: Any) -> None:
        """Append a block of ``block_type``, with the ``content`` that ``page.html`` reads."""
        self.blocks.append({"kind": block_type, **content})

    def add_heading(self, text: str) -> None:
        """Append the subheading ``text``."""
        self.add_block("heading", text=text)

    def add_text(self, text: str, is_warning: bool = False) -> None:
        """Append the paragraph ``text``, highlighted if ``is_warning``."""
        self.add_block("text", text=text, is_warning=is_warning)

    def add_table(
        self,
        table: pd.DataFrame,
        digits: Mapping[str, int] | None = None,
        links: Sequence[str] = (),
        flagged: Sequence[bool] = (),
    ) -> None:
        """Append ``table``. Floats have two decimals, unless ``digits`` has their column.

        By row, ``links`` are the targets of the first cells, and ``flagged`` highlights the row.
        """
        is_numeric = [dtype.kind in "fiu" for dtype in table.dtypes]
        columns = [_format_cells(table[name], (digits or {}).get(name, 2)) for name in table]
        rows = list(map(list, zip(*columns, strict=True)))
        row_options = {"links": list(links), "flagged": list(map(bool, flagged))}
        self.add_block("table", header=list(table), numeric=is_numeric, rows=rows, **row_options)

    @contextmanager
    def add_figure(
        self, name: str, caption: str, height: float, width: float = PAGE_WIDTH, **entities: str
    ) -> Iterator[Figure]:
        """Yield a figure of ``height`` and ``width`` in inches, then append it with ``caption``.

        It is saved as an SVG file, named by ``name`` and ``entities`` as in ``register_figure``.
        """
        from matplotlib.figure import Figure

        yield (figure := Figure((width, height)))
        path = self.register_figure(name, ".svg", **entities)
        with files.write_atomically(path) as stream:
            figure.savefig(stream, format="svg", dpi=150, metadata={"Date": None})
        self.add_block("figure", path=self.format_link(path), caption=caption, size=[width, height])

    def register_figure(self, name: str, extension: str, **entities: str) -> Path:
        """Register a figure file with ``extension`` as an output, and return its path.

        ``name`` is its ``desc`` entity, and ``entities`` add to those of the section.
        """
        labels = {key: value for key, value in self.entities.items() if key != "desc"}
        labels |= {key: to_label(value) for key, value in entities.items()} | {"desc": name}
        directory = self.root / format_page_name(self.entities.get("sub")) / "figures"
        path = directory / f"{format_entities(labels)}_figure{extension}"
        self.job.register_output(path, FIGURE_ROLE)
        return path

    def format_link(self, path: Path) -> str:
        """Return ``path`` relative to the pages, for a link or an image source."""
        return path.relative_to(self.root).as_posix()


def _format_cells(column: pd.Series, digits: int) -> list[str]:
    template = f"{{:.{digits}f}}" if column.dtype.kind == "f" else "{}"
    return ["n/a" if pd.isna(value) else template.format(value) for value in column]
