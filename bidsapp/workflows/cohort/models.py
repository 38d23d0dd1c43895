"""Train, store, apply and look up the models of any analysis."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bidsapp.core.device import configure_torch
from bidsapp.core.space import Parcels, Space
from bidsapp.derivative_jobs import DerivativeJob, read_single_table
from bidsapp.engine.job_records import JobRecord, filter_by_output
from bidsapp.errors import DataError
from bidsapp.io import files, models, parcel_tables
from bidsapp.io.datasets.records import CIFTI_SPACE
from bidsapp.io.models import ModelDescription, StoredModel
from bidsapp.settings import Resources, Settings
from bidsapp.workflows.cohort import model_card, range_checks
from bidsapp.workflows.cohort.outputs import MODEL_LIST, SPLIT
from bidsapp.workflows.cohort.validation_outputs import VALIDATION
from bidsapp.workflows.participant import preprocessing, results
from bidsapp.workflows.participant.outputs import BROADBAND, get_atlas_specs
from bidsapp.workflows.participant.records import ProcessedRun

_MODEL_ROLE = "model"


def prepare_estimator[Estimator](estimator: Estimator, resources: Resources) -> Estimator:
    """Apply the device and thread limit of ``resources`` to ``estimator``, and return it."""
    if hasattr(estimator, "device"):
        estimator.device = configure_torch(resources.device, resources.omp_nthreads)
    threadpool_limits(resources.omp_nthreads)  # Also limits libraries that were just imported.
    return estimator


def describe_training[Details](
    name: str, runs: Sequence[ProcessedRun], details: Details
) -> ModelDescription[Details]:
    """Describe the model ``name`` with ``details``, given all ``runs`` of its training subjects."""
    digests = sorted(run.metadata.source_digest for run in runs)
    options = runs[0].metadata.preprocessing
    signatures = sorted(filter(None, (run.metadata.signature for run in runs)))
    return ModelDescription(
        name=name,
        preprocessing=options,
        training_sources=digests,
        details=details,
        training_signatures=signatures,
    )


def list_attachments(run: ProcessedRun) -> dict[str, Path]:
    """Return the atlas and mask files to store with a model trained on runs like ``run``."""
    return preprocessing.list_model_attachments(
        run.root, run.metadata.preprocessing, run.metadata.aroma_masks
    )


def find_parcel_table(run: ProcessedRun, settings: Settings) -> Path | None:
    """Return the table that describes the parcels of ``run`` under ``settings``, if any."""
    record = run.metadata.preprocessing
    if settings.parcel_table and not record.has_images:
        return settings.parcel_table
    spec = get_atlas_specs(record.has_images and record.space == CIFTI_SPACE)[1]
    path = run.root / spec.template.format(atlas=record.atlas)
    return path if path.exists() else None


@dataclass(frozen=True)
class ModelWriter:
    """Writes a model ``directory``, with ``description`` and ``attachments``, for ``job``.

    The training ``runs`` give its range, ``parcel_table`` describes their parcels, and
    ``methods_phrase`` names its method in the card.
    """

    job: DerivativeJob
    directory: Path
    description: ModelDescription
    attachments: Mapping[str, Path]
    runs: Sequence[ProcessedRun]
    parcel_table: Path | None
    methods_phrase: str

    def write_model(
        self, summary: Mapping[str, Any], arrays: Mapping[str, np.ndarray], space: Space
    ) -> None:
        """Write the ``summary`` of training, and the fitted ``arrays`` with their ``space``."""
        parcels = self._annotate_parcels(space)
        space = parcels if isinstance(space, Parcels) else space
        limits = range_checks.fit_range(self.description.name, self.runs, parcels)
        arrays = {**arrays, **limits.to_arrays(models.RANGE_PREFIX)}
        subjects = {run.metadata.entities["sub"] for run in self.runs}
        summary = {**summary, "training": {"n_subjects": len(subjects), "n_runs": len(self.runs)}}
        paths = models.list_model_files(self.directory, self.attachments, space)
        for path in (*paths, self.directory / model_card.CARD_NAME):
            self.job.register_output(path, _MODEL_ROLE)
        models.write_model(
            self.directory, self.description, summary, arrays, space, self.attachments
        )
        model_card.write_card(self.directory, self.methods_phrase)

    def _annotate_parcels(self, space: Space) -> Parcels:
        """Return the parcels of the series, which are ``space`` unless that is dense."""
        if not isinstance(space, Parcels):
            space = results.load_series(self.runs[0], None, BROADBAND).space
        assert isinstance(space, Parcels)
        table = self.parcel_table
        return parcel_tables.annotate_parcels(space, table) if table else space


def describe_application(
    model: StoredModel, runs: Sequence[ProcessedRun], settings: Settings | None = None
) -> dict[str, Any]:
    """Return the sidecar entries for applying ``model`` to ``runs``, under any ``settings``.

    Raises ``DataError`` if a run was preprocessed differently from the model's training data.
    """
    for run in runs:
        actual = run.metadata.preprocessing
        expected = model.preprocessing or actual
        if range_checks.is_series_model_on_images(model, run):  # It knows of no denoising.
            expected = replace(actual, bandpass=expected.bandpass)
        if differences := actual.list_differences(expected):
            raise DataError(
                f"{run.metadata.scan} and the model {model.directory} differ in "
                f"{'; '.join(differences)}. Apply the model to data like its training data."
            )
    is_in_sample = any(is_training_run(model, run) for run in runs)
    return {
        "Model": model.name,
        "ModelDigest": files.compute_partial_hash(model.description_path),
        "InSample": is_in_sample if model.training_sources else None,
        **range_checks.describe_mode(settings),
    }


def is_training_run(model: StoredModel, run: ProcessedRun) -> bool:
    """Return whether ``model`` was trained on ``run``, or on a copy of its data."""
    metadata = run.metadata
    is_same_file = metadata.source_digest in model.training_sources
    return is_same_file or metadata.signature in model.training_signatures


def describe_out_of_sample(flags: Iterable[bool | None]) -> str:
    """Return the report sentence for a subject whose ``InSample`` ``flags`` are False or None."""
    if None in flags:
        return (
            "A model was saved from Python, so whether it was trained on this subject is unknown."
        )
    return "No model was trained on this subject."


def find_model_directory(record: JobRecord) -> Path | None:
    """Return the model directory that ``record`` wrote, or None for no model or a fold's."""
    paths = (Path(output.path) for output in record.outputs if output.role == _MODEL_ROLE)
    final_paths = (path for path in paths if path.parts[:2] == ("group", "models"))
    return next((record.root / path.parent for path in final_paths), None)


def open_models(records: Sequence[JobRecord], names: Collection[str]) -> list[StoredModel]:
    """Open the final models that ``records`` wrote, and whose directories have these ``names``.

    After ``group --model``, they are the models that it scored, each with the task of its scores.
    """
    if (table := read_validation_table(records)) is not None:
        rows = table[table["model"].isin(names)]
        return list(map(_open_validated_model, rows["directory"], rows["task"], strict=True))
    directories = filter(None, map(find_model_directory, records))
    return [models.open_model(directory) for directory in directories if directory.name in names]


def read_validation_table(records: Sequence[JobRecord]) -> pd.DataFrame | None:
    """Return the models that ``group --model`` scored in ``records``, if it ran last."""
    return None if filter_by_output(records, SPLIT) else read_single_table(records, VALIDATION)


def _open_validated_model(directory: str, task: object) -> StoredModel:
    model = models.open_model(Path(directory))
    return model if pd.isna(task) else replace(model, details=replace(model.details, task=task))


def list_models_of_other_splits(records: Sequence[JobRecord]) -> list[str]:
    """Return the directory names that the model list among ``records`` marks as earlier."""
    table = read_single_table(records, MODEL_LIST)
    return [] if table is None else list(table["model"][table["split"] == "earlier"])
