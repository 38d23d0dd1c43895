"""Render sections into an HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.derivative_jobs import REPORT_STEP, DerivativeJob
from bidsapp.engine.job_records import JobRecord, read_job_record
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import files, layout, user_files
from bidsapp.io.output_specs import OutputSpec
from bidsapp.reports.section import SectionMetadata, compute_sources_key, format_page_name

PAGE = OutputSpec("page", "{owner}.html", "The report of a subject, or of the group.")


@dataclass(frozen=True)
class _PageMetadata:
    shows_models: bool


def write_page(
    dataset: OutputDataset, subject: str | None, sections: Sequence[JobRecord[SectionMetadata]]
) -> Step[_PageMetadata]:
    """Declare the page of ``sections`` in ``dataset``, for ``subject`` or, if None, the group."""
    settings = compute_sources_key(sections)
    job = DerivativeJob(dataset, REPORT_STEP, _get_page_entities(subject), settings, [])

    def render_page() -> _PageMetadata:
        name = format_page_name(subject)
        path = user_files.find_unmodified_path(dataset.root / PAGE.template.format(owner=name))
        job.register_output(path, PAGE.role)
        content = [section.metadata for section in sections if section.metadata.blocks]
        text = _load_template().render(title=name, sections=content, version=__version__)
        user_files.write_signed(path, text, job.backup_directory)
        return _PageMetadata(any(section.metadata.shows_models for section in sections))

    return JobStep(job, render_page, _PageMetadata)


def remove_page(root: Path, subject: str | None, only_with_models: bool) -> None:
    """Remove the page under ``root`` of ``subject`` or, if None, the group, unless it was edited.

    Call it before the page's results are replaced. With ``only_with_models``, a page that shows
    no model's results stays.
    """
    record = read_job_record(root, layout.get_record_path(REPORT_STEP, _get_page_entities(subject)))
    if record and (
        record.decode_metadata(_PageMetadata).metadata.shows_models or not only_with_models
    ):
        for path in filterfalse(user_files.is_user_modified, record.get_paths(PAGE)):
            files.remove_file(path)


def _get_page_entities(subject: str | None) -> dict[str, str]:
    return {"sub": subject, "desc": "page"} if subject else {"desc": "page"}


@cache
def _load_template() -> Any:
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader("bidsapp.reports", ".")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("page.html")
