"""Select the group level's input: the usable runs, all preprocessed with the same settings."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import DataError, MissingInputError, format_list
from bidsapp.io.datasets.discovery import InputFileSet
from bidsapp.io.datasets.records import DataFile, Dataset, Run
from bidsapp.io.datasets.variants import group_by_scan
from bidsapp.io.entities import Entities, format_entities, get_acquisition
from bidsapp.io.preprocessing_record import PreprocessingRecord
from bidsapp.settings import Settings
from bidsapp.workflows.cohort.models import find_parcel_table
from bidsapp.workflows.cohort.outputs import EXCLUDED
from bidsapp.workflows.cohort.staleness import check_up_to_date
from bidsapp.workflows.cohort.tables import Exclusion
from bidsapp.workflows.participant import failures, process_run, results, versions
from bidsapp.workflows.participant.preprocessing import check_flags, format_space_option
from bidsapp.workflows.participant.records import FailedRun, ProcessedRun

logger = logging.getLogger(__name__)

type _Processed = dict[str, ProcessedRun]
type _Failed = dict[str, FailedRun]


@dataclass(frozen=True)
class Cohort:
    """The ``dataset`` without its ``exclusions``, and the ``preprocessing`` that all runs share.

    ``records`` are the participant level's by run name, including those of excluded runs.
    """

    dataset: Dataset
    records: _Processed
    preprocessing: PreprocessingRecord
    exclusions: tuple[Exclusion, ...] = ()

    def list_processed_subjects(self) -> list[str]:
        """Return the sorted subject labels, including those whose runs are all excluded."""
        return sorted({record.metadata.entities["sub"] for record in self.records.values()})

    def get_record(self, run: Run) -> ProcessedRun:
        """Return the participant level's job record of ``run``."""
        return self.records[run.name]

    def is_rest(self, run: Run) -> bool:
        """Return whether the participant level processed ``run`` as rest."""
        return bool(self.get_record(run).metadata.is_rest)

    def list_task_runs(self) -> list[Run]:
        """Return the runs that have events and are not rest."""
        return [run for run in self.dataset.runs if run.events and not self.is_rest(run)]

    def find_parcel_table(self, settings: Settings) -> Path | None:
        """Return the parcel table in ``settings``, or else the participant level's, if any.

        Returns None if the input is images rather than time series.
        """
        run = self.dataset.runs[0]
        return None if run.is_image else find_parcel_table(self.get_record(run), settings)


def load_cohort(settings: Settings) -> Cohort:
    """Return the runs that ``settings`` select, excluding those that failed or are unusable.

    Raises if a selected run was never processed, is out of date, or differs in settings or version.
    """
    inputs = InputFileSet(settings)
    processed, failed, preprocessing, exclusions = _read_outcomes(inputs, settings.output_dir)
    check_flags(settings, preprocessing, f"the participant level in {settings.output_dir}")
    inputs.files = [f for f in inputs.files if _is_job_input(f, processed, failed)] or inputs.files
    dataset = inputs.build_dataset(
        format_space_option(preprocessing), preprocessing.atlas, with_maps=True
    )
    runs = [run for run in dataset.runs if run.name in processed or run.name in failed]
    check_up_to_date(runs, processed, failed, settings)
    exclusions += _exclude_runs(runs, processed, failed)
    excluded_names = {exclusion.run for exclusion in exclusions}
    if not (valid_runs := tuple(run for run in runs if run.name not in excluded_names)):
        raise DataError(f"No run is usable. {_format_exclusions(exclusions)}")
    if exclusions:
        summary = _format_exclusions(exclusions)
        logger.warning("Left out of all analyses, as %s lists: %s", EXCLUDED.template, summary)
    exclusions += [_exclude_scan(s, "Excluded with --exclude.") for s in inputs.excluded_scans]
    exclusions += _exclude_subjects(dataset, exclusions, settings)
    return Cohort(replace(dataset, runs=valid_runs), processed, preprocessing, tuple(exclusions))


def _format_exclusions(exclusions: Sequence[Exclusion]) -> str:
    return f"{format_list(row.run for row in exclusions)}. The first: {exclusions[0].reason}"


def _exclude_scan(scan: Entities, reason: str) -> Exclusion:
    return Exclusion(f"sub-{scan['sub']}", scan.get("task"), format_entities(scan), "all", reason)


def _get_run_name(file: DataFile) -> str:
    return format_entities(get_acquisition(file.entities))


def _read_outcomes(
    inputs: InputFileSet, output_dir: Path
) -> tuple[_Processed, _Failed, PreprocessingRecord, list[Exclusion]]:
    """Return the processed and failed runs, their preprocessing, and the broken links."""
    files = {_get_run_name(variants[0]): variants for variants in group_by_scan(inputs.files)}
    scans = {name: get_acquisition(variants[0].entities) for name, variants in files.items()}
    stored = {n: r for n in scans if (r := process_run.read_processed_run(output_dir, scans[n]))}
    failed = {n: f for n in scans if (f := failures.read_failure(output_dir, scans[n]))}
    if not stored:
        reason = "".join(f" It failed: {r.metadata.error}" for r in list(failed.values())[:1])
        raise MissingInputError(
            f"{output_dir} holds no participant-level results for this dataset. "
            f"Run the same command with `participant` first.{reason}"
        )
    complete = {name: record for name, record in stored.items() if record.has_all_outputs()}
    reference = {name: r for name, r in complete.items() if name not in failed} or complete
    preprocessing = _get_common_preprocessing(list((reference or stored).values()))
    failed = {name: r for name, r in failed.items() if r.metadata.preprocessing == preprocessing}
    processed = {name: record for name, record in complete.items() if name not in failed}
    if processed.keys() - {record.metadata.run_name for record in reference.values()}:
        _get_common_preprocessing(list(processed.values()))  # Some failed under other settings.
    missing = [name for name in scans if name not in processed and name not in failed]
    if unprocessed := [n for n in missing if any(file.path.exists() for file in files[n])]:
        raise MissingInputError(
            f"{output_dir} lacks participant-level results for {format_list(unprocessed)}. Run "
            "`participant` for them, or leave them out with --exclude."
        )
    reason = "{} is a link whose content is missing. Run `datalad get`."
    broken_links = [_exclude_scan(scans[n], reason.format(files[n][0].path)) for n in missing]
    return processed, failed, preprocessing, broken_links


def _is_job_input(file: DataFile, processed: _Processed, failed: _Failed) -> bool:
    if (name := _get_run_name(file)) in failed:
        return file.path.name == failed[name].metadata.data_name
    return name in processed and file.path.name in processed[name].input_names


def _get_common_preprocessing(records: Sequence[ProcessedRun]) -> PreprocessingRecord:
    """Raises unless all ``records`` have the same preprocessing and step version."""
    versions.check_same_version(process_run.STEP, records)
    groups = group_by_key((r.metadata for r in records), lambda run: repr(run.preprocessing))
    largest_group, *other_groups = sorted(groups.values(), key=len, reverse=True)
    preprocessing = largest_group[0].preprocessing
    if outliers := [run for group in other_groups for run in group]:
        names = format_list(run.run_name for run in outliers)
        differences = "; ".join(preprocessing.list_differences(outliers[0].preprocessing))
        raise DataError(
            f"{names} went through the participant level with other settings than the "
            f"rest ({differences}). Run `participant` again with the same options for all."
        )
    return preprocessing


def _exclude_runs(runs: list[Run], processed: _Processed, failed: _Failed) -> Iterator[Exclusion]:
    """Yield the runs that failed, are all noise, or have other parcels than the majority."""
    counts = Counter(record.metadata.parcels_digest for record in processed.values())
    majority_digests = [digest for digest in counts if 2 * counts[digest] > len(processed)]
    for run in runs:
        if run.error or run.name in failed:
            yield Exclusion.for_run(run, run.error or failed[run.name].metadata.error)
        elif results.is_all_noise(record := processed[run.name]):
            yield Exclusion.for_run(run, "All of its independent components are labelled noise.")
        elif majority_digests and record.metadata.parcels_digest not in majority_digests:
            yield Exclusion.for_run(run, f"{run.data} has other parcels than most runs.")


def _exclude_subjects(
    dataset: Dataset, exclusions: Sequence[Exclusion], settings: Settings
) -> list[Exclusion]:
    """Return the subjects with a directory or link but no run, as after failed preprocessing."""
    roots = () if settings.selection.participant_label else (dataset.root, dataset.raw_root)
    names = {path.name for root in filter(None, roots) for path in root.glob("sub-*")}
    names -= {row.subject for row in exclusions} | {f"sub-{label}" for label in dataset.subjects}
    if missing := sorted(name for name in names if "." not in name):
        message = "Left out, as they have no preprocessed run that passes the filters: %s."
        logger.warning(message, format_list(missing, 100))
    reason = "No preprocessed run passes the filters."
    return [Exclusion.for_subject(name.removeprefix("sub-"), reason) for name in missing]
