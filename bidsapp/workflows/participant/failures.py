"""Records of runs that failed on their input, so that later jobs and the group level proceed."""

import os
from dataclasses import replace
from pathlib import Path

from bidsapp.core.serialisation import encode
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import read_job_record
from bidsapp.engine.jobs import JobStep, OutputDataset
from bidsapp.errors import DataError, MissingInputError, StatecastError
from bidsapp.io import files, layout
from bidsapp.io.datasets.records import Run
from bidsapp.io.entities import Entities
from bidsapp.io.preprocessing_record import PreprocessingRecord
from bidsapp.workflows.participant.records import FailedRun, FailureMetadata

STEP = "failure"


def record_failure(
    dataset: OutputDataset, run: Run, preprocessing: PreprocessingRecord, error: StatecastError
) -> FailedRun:
    """Record in ``dataset`` that ``run`` raised ``error`` under ``preprocessing``.

    Outputs of an earlier call stay as they are.
    """
    job_settings = {"error": str(error)} | encode(preprocessing)
    job = DerivativeJob(dataset, STEP, run.entities, job_settings, _list_readable_files(run))
    is_missing = isinstance(error, MissingInputError)
    preprocessing = preprocessing.remove_parcel_names()
    metadata = FailureMetadata(str(error), is_missing, run.data.name, preprocessing)
    return _attach_error(JobStep(job, lambda: metadata, FailureMetadata).run())


def clear_failure(root: Path, run: Run) -> None:
    """Remove any failure record of ``run`` from the dataset at ``root``."""
    if os.path.lexists(path := root / layout.get_record_path(STEP, run.entities)):
        files.remove_file(path)


def read_failure(root: Path, entities: Entities) -> FailedRun | None:
    """Return the failure record of the run with ``entities`` in the dataset at ``root``, if any."""
    record = read_job_record(root, layout.get_record_path(STEP, entities))
    return record and _attach_error(record.decode_metadata(FailureMetadata))


def is_current(failure: FailedRun, run: Run) -> bool:
    """Return whether the files of ``run`` are still those of its ``failure``."""
    paths = _list_readable_files(run)
    return len(paths) == len(failure.cache_key.inputs) and failure.has_inputs(paths)


def _attach_error(failure: FailedRun) -> FailedRun:
    error_class = MissingInputError if failure.metadata.is_missing_input else DataError
    return replace(failure, error=error_class(failure.metadata.error))


def _list_readable_files(run: Run) -> list[Path]:
    return [path for path in run.list_files() if os.access(path, os.R_OK)]
