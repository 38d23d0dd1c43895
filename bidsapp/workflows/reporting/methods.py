"""Generate the methods text from the records of the jobs that ran."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, decode_records, filter_by_output
from bidsapp.io import files, user_files
from bidsapp.reports.references import ALL_REFERENCES, NILEARN, NIPYPE, Reference
from bidsapp.reports.section import Section
from bidsapp.workflows.activation.report import methods as map_methods
from bidsapp.workflows.activation.report.verdicts import open_map_models
from bidsapp.workflows.cohort.methods import describe_exclusions, format_split_sentences
from bidsapp.workflows.cohort.outputs import EXCLUDED, SPLIT
from bidsapp.workflows.participant.outputs import QUALITY
from bidsapp.workflows.participant.records import ProcessMetadata
from bidsapp.workflows.participant.report.methods import describe_runs
from bidsapp.workflows.reporting.validation import describe_validation
from bidsapp.workflows.states.report import methods as state_methods
from bidsapp.workflows.states.report.inference_methods import describe_inference
from bidsapp.workflows.states.report.verdicts import open_state_models


def write_citation(root: Path, records: Sequence[JobRecord]) -> None:
    """Write the methods text of ``records``, and its bibliography, into ``logs`` under ``root``.

    All jobs of an array write the same text, as it counts neither subjects nor runs.
    """
    paragraphs, references = _describe_methods(records)
    markdown = ["# Methods", *(re.sub(r"([\\`*_<>\[\]])", r"\\\1", text) for text in paragraphs)]
    markdown += ["## References", "\n".join(f"- {entry.to_text()}" for entry in references)]
    bibtex = [entry.to_bibtex() for entry in references]
    contents = {"CITATION.md": markdown, "CITATION.bib": bibtex}
    for name, blocks in contents.items():
        path = user_files.find_unmodified_path(root / "logs" / name)
        user_files.write_signed(path, "\n\n".join([*blocks, ""]), path.parent)
    files.remove_partial_files(root / "logs" / name for name in contents)


def build_section(section: Section, records: Sequence[JobRecord]) -> None:
    """Add the methods text of ``records``, and its references, to ``section``."""
    paragraphs, references = _describe_methods(records)
    for paragraph in paragraphs:
        section.add_text(paragraph)
    section.add_heading("References")
    for reference in references:
        section.add_text(reference.to_text())


def _describe_methods(records: Sequence[JobRecord]) -> tuple[list[str], list[Reference]]:
    """Return the paragraphs, and the references that they cite."""
    runs = decode_records(records, QUALITY, ProcessMetadata)
    releases = sorted({run.cache_key.code.partition("+")[0] for run in runs})
    first_paragraph = (
        f"The data were analysed with statecast {' and '.join(releases)}, which builds on nipype "
        f"({NIPYPE}) and nilearn ({NILEARN}). {describe_runs(runs, records)}"
    )
    paragraphs = [first_paragraph, *_describe_models(records)]
    return paragraphs, [entry for entry in ALL_REFERENCES if str(entry) in " ".join(paragraphs)]


def _describe_models(records: Sequence[JobRecord]) -> Iterator[str]:
    if not filter_by_output(records, SPLIT):
        yield from state_methods.describe_applied_state_models(records)
        yield from map_methods.describe_applied_map_models(records)
        yield from describe_validation(records)
        return
    state_models, map_models = open_state_models(records), open_map_models(records)
    if (state_models or map_models) and (table := read_single_table(records, EXCLUDED)) is not None:
        yield from describe_exclusions(table)
    if state_models:
        text = state_methods.describe_trained_state_models(state_models, records)
        yield f"{text} {format_split_sentences('states', records)}"
        yield from describe_inference(state_models, records)
    if map_models:
        text = map_methods.describe_trained_map_models(map_models, records)
        yield f"{text} {format_split_sentences('activation', records)}"
