"""Loading a trained rest-to-task model, and predicting a subject's maps with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.estimator import MapModel
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.summary import summarise_runs
from bidsapp.core.data import Maps
from bidsapp.core.space import Parcels, Space
from bidsapp.core.training_range import compute_relative_reliability
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import filter_by_output, list_paths
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import prefix_errors
from bidsapp.io import features, files, images, layout, models
from bidsapp.io.datasets.records import Target
from bidsapp.io.entities import get_pooled_entities
from bidsapp.io.output_specs import OutputSpec
from bidsapp.settings import Settings
from bidsapp.workflows.activation import sidecars
from bidsapp.workflows.activation.contrasts import WeightedTarget, list_weighted_targets
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.outputs import (
    DEVIATION_MAP,
    FEATURES,
    LOWER_MAP,
    PREDICTED_MAP,
    UPPER_MAP,
)
from bidsapp.workflows.activation.records import SubjectFeatures
from bidsapp.workflows.cohort import range_checks
from bidsapp.workflows.cohort.models import describe_application
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.outputs import BROADBAND, REST_SUMMARY
from bidsapp.workflows.participant.records import ProcessedRun


def predict_maps(
    dataset: OutputDataset,
    rest: Sequence[ProcessedRun],
    source: models.StoredModel | Path,
    feature_record: SubjectFeatures | None = None,
    settings: Settings | None = None,
) -> Step[None] | None:
    """Declare in ``dataset`` all maps that a model predicts from one subject's ``rest`` runs.

    ``source`` is the model or, in the training study, the directory that it will be written to.
    That study gives the subject's ``feature_record``. A call with ``--model`` gives its
    ``settings``, for the range check and the contrasts. Returns None if all runs failed.
    """
    if not (rest := [run for run in rest if not run.error]):
        return None
    model = models.open_model(source) if isinstance(source, Path) else source
    metadata, runs = (
        describe_application(model, rest, settings),
        filter_by_output(rest, REST_SUMMARY),
    )
    entities, contrasts = _get_entities(rest), settings.design.contrast if settings else ()
    on_atlas, input_spec = rest[0].metadata.atlas_suffix, REST_SUMMARY
    if range_checks.is_series_model_on_images(model, rest[0]):
        on_atlas = layout.format_atlas_suffix(rest[0].metadata.preprocessing.atlas)
        input_spec = BROADBAND
    inputs = [*list_paths(runs, input_spec), model.description_path]
    job_settings = metadata | ({"contrast": contrasts} if contrasts else {})
    fields = {"on_atlas": on_atlas, "model": model.name}
    job = DerivativeJob(dataset, model.name, entities, job_settings, inputs, **fields)

    def write_maps() -> None:
        if not runs or (feature_record and not feature_record.get_paths(FEATURES)):
            return  # An earlier job reported the reason.
        if (range_entries := range_checks.check_range(job, model, runs)) is not None:
            writer = _MapWriter(job, model, runs, feature_record)
            for target in list_weighted_targets(writer.targets, contrasts):
                writer.write_target(target, metadata | range_entries)

    return JobStep(job, write_maps)


class _MapWriter:
    """Predicts one subject's maps from their rest ``runs``, and writes them through ``job``."""

    def __init__(
        self,
        job: DerivativeJob,
        model: models.StoredModel,
        runs: Sequence[ProcessedRun],
        feature_record: SubjectFeatures | None,
    ) -> None:
        self._job, self._runs = job, runs
        self._estimator, basis, space, self.targets = load_map_estimator(model)
        self._space, with_modes = (
            _match_space(model, space, runs[0]),
            self._estimator.requires_modes,
        )
        if feature_record:
            rest = features.read_features(
                feature_record.get_path(FEATURES), self._space, with_modes
            )
        else:
            rest = _compute_features(model, runs, basis, self._space, with_modes)
        self._prediction = get_map_spec(model.name).predict_subject(self._estimator, rest)
        duration = range_checks.compute_usable_duration(runs)
        self._entries: dict[str, Any] = {"UsableDuration": round(duration, 1)}
        if "n_subjects" in model.summary:
            self._entries["TrainingSubjects"] = model.summary["n_subjects"]
        self._reliability = self._prediction.shrinkage  # Stands in for an unknown duration.
        if np.isfinite(training_duration := range_checks.load_range(model).duration):
            self._entries["TrainingDuration"] = round(training_duration, 1)
            if self._reliability is not None:
                self._reliability = compute_relative_reliability(duration, training_duration)

    def write_target(self, weighted: WeightedTarget, metadata: Mapping[str, Any]) -> None:
        """Write the map of ``weighted`` with ``metadata``, and any interval and deviation."""
        (target, weights, expression), estimator = weighted, self._estimator
        terms, sources = np.flatnonzero(weights), (self._prediction.maps, estimator.group_mean_)
        values, mean = pair = np.array([weights[terms].astype("f4") @ m[terms] for m in sources])
        names = {"Contrast": target.name, "ContrastExpression": expression}
        metadata = {**metadata, **{key: name for key, name in names.items() if name}}
        entries = self._entries | sidecars.describe_accuracy(estimator, weights, self._reliability)
        entries |= sidecars.describe_laterality(estimator, weights, pair, self._space)
        self._write_map(PREDICTED_MAP, target, values, metadata | entries)
        if self._prediction.compute_half_widths:
            self._write_map(DEVIATION_MAP, target, values - mean, metadata)
            half_widths = self._prediction.compute_half_widths(weights)
            if expression is None or np.isfinite(half_widths).any():
                self._write_map(LOWER_MAP, target, values - half_widths, metadata)
                self._write_map(UPPER_MAP, target, values + half_widths, metadata)

    def _write_map(
        self, spec: OutputSpec, target: Target, values: np.ndarray, metadata: Mapping[str, Any]
    ) -> None:
        entities = _get_entities(self._runs) | {"task": target.task}
        self._job.write_output(
            spec,
            Maps(values[None], self._space),
            metadata,
            scan=layout.format_scan_prefix(entities, self._runs[0].metadata.preprocessing.space),
            contrast=target.contrast,
            stat=target.stat,
            extension=images.get_extension(self._space),
        )


def load_map_estimator(
    model: models.StoredModel,
) -> tuple[MapModel, GroupBasis, Space, list[Target]]:
    """Return the fitted estimator of ``model``, its basis, its space, and each map's target."""
    arrays, space = model.load_weights()
    with files.translate_read_errors(model.description_path, LookupError, TypeError):
        estimator_class = get_map_spec(model.name).get_estimator_class()
        estimator = estimator_class(**model.details.parameters).set_arrays(arrays)
        targets = [Target(**target) for target in model.details.targets]
        if len(targets) != len(estimator.group_mean_):
            raise ValueError("its targets are not those of the weights")
    return estimator, GroupBasis().set_arrays(arrays, "basis."), space, targets


def _get_entities(runs: Sequence[ProcessedRun]) -> dict[str, str]:
    return get_pooled_entities([run.metadata.entities for run in runs])


def _compute_features(
    model: models.StoredModel,
    rest: Sequence[ProcessedRun],
    basis: GroupBasis,
    space: Space,
    with_modes: bool,
) -> RestFeatures:
    """Round the features to their stored precision, so that both levels predict equal maps."""
    if range_checks.is_series_model_on_images(model, rest[0]):
        series = [results.load_series(run, space, BROADBAND).values for run in rest]
        summary = summarise_runs(series, space)
    else:
        summary = results.load_rest_summary(rest, space)
    with prefix_errors(rest[0].get_path(REST_SUMMARY)):
        rest_features = basis.transform(summary, with_modes)
    return features.features_from_arrays(features.features_to_arrays(rest_features), space)


def _match_space(model: models.StoredModel, space: Space, run: ProcessedRun) -> Space:
    """Return the model's ``space``, with the names of ``run`` if parcels match by position."""
    if not isinstance(space, Parcels) or range_checks.select_series_space(model, space, run):
        return space
    parcels = results.load_series(run, None, BROADBAND).space
    assert isinstance(parcels, Parcels)
    return replace(space, names=parcels.names)
