"""Training a rest-to-task model, and searching for its hyperparameters."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from bidsapp.activation.estimator import MIN_SUBJECTS, MapModel, MapTrainingSet
from bidsapp.activation.regressors.ensemble import Ensemble
from bidsapp.activation.regressors.search import search_hyperparameters
from bidsapp.core.fitted import set_options
from bidsapp.core.lazy_sequence import LazySequence
from bidsapp.core.serialisation import encode
from bidsapp.core.space import Space
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import JobRecord, list_paths
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError
from bidsapp.io import features, layout
from bidsapp.io.datasets.records import Target
from bidsapp.io.models import MapModelDetails
from bidsapp.settings import Settings
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.outputs import ALIGNED_MAPS, BASIS, FEATURES, SEARCH
from bidsapp.workflows.activation.records import SearchMetadata, SearchResult, SubjectFeatures
from bidsapp.workflows.activation.subject_features import Subject, has_features_and_map, read_basis
from bidsapp.workflows.cohort import models
from bidsapp.workflows.participant.versions import get_step_version

_MIN_VALIDATION_SUBJECTS = 5
_SINGLE_FOLD_SUBJECTS = 100  # Folds are added until about 20 subjects are held out.


@dataclass(frozen=True)
class MapFit:
    """One ``model`` of one split: that of a cross-validation ``fold``, or else the final one."""

    model: str
    fold: int | None
    training: Sequence[Subject]
    """All subjects whose data affect the model, if only through the basis or the search."""
    targets: Sequence[Target]
    settings: Settings

    @property
    def directory(self) -> Path:
        """Its model directory."""
        return self.settings.output_dir / layout.get_model_directory(self.model, fold=self.fold)

    @property
    def entities(self) -> dict[str, str]:
        """The entities in the names of its job records."""
        return layout.get_fold_entities(self.fold) | {"desc": self.model}

    @property
    def families(self) -> list[str]:
        """The family of each of the ``training`` subjects."""
        return [subject.family for subject in self.training]

    def create_estimator(self, search: SearchResult | None = None) -> MapModel:
        """Return an unfitted estimator, with the best parameters of ``search`` if given."""
        estimator = get_map_spec(self.model).create_estimator(self.settings)
        set_options(estimator, **(search.metadata.best_parameters if search else {}))
        return estimator

    def count_validation_folds(self, subject_count: int) -> int:
        """Return the inner folds in which the model is scored, with ``subject_count`` subjects."""
        if subject_count < _MIN_VALIDATION_SUBJECTS:
            return 0
        max_count = get_map_spec(self.model).count_validation_folds(self.create_estimator())
        return min(max_count, math.ceil(_SINGLE_FOLD_SUBJECTS / subject_count))

    def open_training_set(self, records: Sequence[SubjectFeatures], space: Space) -> MapTrainingSet:
        """Return the ``records`` with features and a map in ``space``, as a lazy training set.

        Raises ``DataError`` if there are fewer than ``MIN_SUBJECTS``.
        """
        if len(records := list(filter(has_features_and_map, records))) < MIN_SUBJECTS:
            raise DataError(
                f"{len(records)} training subjects have usable rest data and task maps, and "
                f"{MIN_SUBJECTS} are needed. Add subjects, or correct those that the log names."
            )
        families = {subject.label: subject.family for subject in self.training}
        with_modes = self.create_estimator().requires_modes
        read_features = partial(features.read_features, space=space, with_modes=with_modes)
        return MapTrainingSet.from_subjects(
            LazySequence(read_features, list_paths(records, FEATURES)),
            LazySequence(features.read_observed_maps, list_paths(records, ALIGNED_MAPS)),
            [families[record.metadata.subject] for record in records],
        )


def list_training_files(records: Sequence[SubjectFeatures]) -> list[Path]:
    """Return the files of features and observed maps of those ``records`` that have both."""
    valid_records = filter(has_features_and_map, records)
    return [record.get_path(spec) for record in valid_records for spec in (FEATURES, ALIGNED_MAPS)]


def search_model(
    dataset: OutputDataset, fit: MapFit, basis: JobRecord, subjects: Sequence[SubjectFeatures]
) -> Step[SearchMetadata]:
    """Declare in ``dataset`` a search of the paper's hyperparameter ranges for ``fit``.

    It uses the features under ``basis`` of ``subjects``, to which the model is then not fitted.
    """
    estimator, fold_directory = fit.create_estimator(), layout.get_fold_directory(fit.fold)
    assert isinstance(estimator, Ensemble)
    inputs = list_training_files(subjects)
    job_settings = estimator.get_stored_parameters() | {"families": fit.families}
    job = DerivativeJob(dataset, "search", fit.entities, job_settings, inputs, home=fold_directory)

    def search_parameters() -> SearchMetadata:
        models.prepare_estimator(estimator, fit.settings.resources)
        training_set = fit.open_training_set(subjects, read_basis(basis)[1])
        parameters, table = search_hyperparameters(estimator, training_set)
        labels = [f"sub-{subject.metadata.subject}" for subject in subjects]
        job.write_output(SEARCH, table, {"Subjects": labels}, model=fit.model)
        return SearchMetadata(parameters)

    return JobStep(job, search_parameters, SearchMetadata)


def fit_model(
    dataset: OutputDataset,
    fit: MapFit,
    basis: JobRecord,
    subjects: Sequence[SubjectFeatures],
    search: SearchResult | None,
) -> Step[None]:
    """Declare in ``dataset`` the training of ``fit`` on those ``subjects`` that have task maps.

    The model stores the ``basis`` of their features, and takes the parameters of any ``search``.
    """
    estimator = fit.create_estimator(search)
    runs = [run for subject in fit.training for run in subject.rest]
    details = MapModelDetails(
        parameters=estimator.get_stored_parameters(),
        rest_tasks=sorted({run.metadata.entities["task"] for run in runs}),
        targets=[asdict(target) for target in fit.targets],
        step_version=get_step_version(runs[0]),
    )
    description = models.describe_training(fit.model, runs, details)
    fold_directory = layout.get_fold_directory(fit.fold)
    fields = {"home": fold_directory, "on_atlas": runs[0].metadata.atlas_suffix}
    table, spec = models.find_parcel_table(runs[0], fit.settings), get_map_spec(fit.model)
    inputs = [basis.get_path(BASIS), *list_training_files(subjects), *filter(None, [table])]
    job_settings = encode(description) | {"families": fit.families}
    job = DerivativeJob(dataset, "fit", fit.entities, job_settings, inputs, **fields)

    def train_model() -> None:
        attachments = models.list_attachments(runs[0])
        writer = models.ModelWriter(
            job, fit.directory, description, attachments, runs, table, spec.methods_phrase
        )
        group_basis, space = read_basis(basis)
        training_set = fit.open_training_set(subjects, space)
        models.prepare_estimator(estimator, fit.settings.resources).fit_training_set(training_set)
        if fold_count := fit.count_validation_folds(len(training_set)):
            estimator.score_inner_folds(training_set, fold_count)
        summary = {"n_subjects": len(training_set), **estimator.summary()}
        writer.write_model(summary, estimator.to_arrays() | group_basis.to_arrays("basis."), space)
        spec.write_training_outputs(job, estimator, fit.targets, space)

    return JobStep(job, train_model)
