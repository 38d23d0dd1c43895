"""Held-out scores of the predicted maps and of the group mean, and the table of data coverage."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsapp.activation import comparison, scores
from bidsapp.activation.estimator import compute_nanmean
from bidsapp.core.serialisation import encode
from bidsapp.core.space import Space
from bidsapp.derivative_jobs import DerivativeJob, declare_table_step
from bidsapp.engine.job_records import JobRecord, list_paths
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import features, images, layout, tables
from bidsapp.io.datasets.records import Target
from bidsapp.io.output_specs import OutputSpec
from bidsapp.workflows.activation import outputs
from bidsapp.workflows.activation.curves import build_curve_table
from bidsapp.workflows.activation.records import (
    CurvePointMetadata,
    PredictionMetadata,
    SubjectFeatures,
)
from bidsapp.workflows.activation.subject_features import has_features_and_map, read_basis
from bidsapp.workflows.cohort.tables import SplitDescription

_INTERVAL_SPECS = (outputs.LOWER_MAP, outputs.UPPER_MAP)


class ObservedTarget(NamedTuple):
    """The ``target`` at ``map_index`` of the models, in the subjects that have its map."""

    target: Target
    map_index: int
    predictions: Mapping[str, Sequence[JobRecord]]
    """Each model's record, by subject label."""
    observed: np.ndarray
    """``(subjects, locations)``."""
    group_mean: np.ndarray


class SubjectResults(NamedTuple):
    """The record of one subject's ``features``, and those of each model's ``predictions``."""

    features: SubjectFeatures
    predictions: list[JobRecord]


class ActivationFold(NamedTuple):
    """The records of one split: its ``basis``, and its ``training`` and ``held_out`` subjects."""

    fold: int | None
    targets: Sequence[Target]
    basis: JobRecord
    training: Sequence[SubjectFeatures]
    held_out: Sequence[SubjectResults]


def score_activation(
    dataset: OutputDataset,
    folds: Sequence[ActivationFold],
    points: Sequence[JobRecord[CurvePointMetadata]],
    split: SplitDescription,
) -> Step[None]:
    """Declare in ``dataset`` the scoring of the held-out subjects of ``folds``.

    ``points`` are those of the learning curves, and ``split`` is stored for the methods text.
    """
    folds = [fold for fold in folds if any(has_features_and_map(s.features) for s in fold.held_out)]
    subjects = [r for fold in folds for r in (*fold.training, *(s.features for s in fold.held_out))]
    predictions = [r for fold in folds for subject in fold.held_out for r in subject.predictions]
    inputs = list_paths(subjects, outputs.ALIGNED_MAPS)
    inputs += list_scored_maps(predictions)
    curves = build_curve_table(points)
    digest = tables.compute_table_hash(curves) if len(curves) else None
    job_settings = {"curves_digest": digest, "split": encode(split)}
    job = DerivativeJob(dataset, "scores", {"desc": "activation"}, job_settings, inputs)

    def write_scores() -> None:
        if folds:
            metrics = pd.concat([_score_fold(job, fold) for fold in folds], ignore_index=True)
            write_score_tables(job, metrics)
        if len(curves):
            job.write_output(outputs.ACTIVATION_CURVES, curves)

    return JobStep(job, write_scores)


def report_coverage(
    dataset: OutputDataset,
    records: Sequence[SubjectFeatures],
    targets: Sequence[Target],
    subjects: Sequence[str],
) -> Step[None]:
    """Declare in ``dataset`` the table of the rest data and ``targets`` that ``records`` cover.

    It has a row for each of ``subjects``, including those without rest data.
    """
    by_subject = {record.metadata.subject: record for record in records}
    rows = [_describe_coverage(label, by_subject.get(label), targets) for label in subjects]
    entities, table = {"desc": "activation"}, pd.DataFrame(rows)
    return declare_table_step(dataset, "coverage", entities, outputs.ACTIVATION_COVERAGE, table)


def _describe_coverage(
    label: str, record: SubjectFeatures | None, targets: Sequence[Target]
) -> dict[str, object]:
    if record is None:
        return {"subject": f"sub-{label}", "n_rest_runs": 0, "n_rest_volumes": 0}
    fractions = dict(zip(targets, record.metadata.map_coverage, strict=True))
    missing = [f"{target.task}/{target.contrast}" for target in targets if not fractions[target]]
    return {
        "subject": f"sub-{label}",
        "n_rest_runs": record.metadata.rest_run_count,
        "n_rest_volumes": record.metadata.rest_volume_count,
        "rest_coverage": record.metadata.rest_coverage,
        "map_coverage": min(filter(None, fractions.values()), default=None),
        "missing_maps": " ".join(missing) or None,
    }


def write_score_tables(job: DerivativeJob, metrics: pd.DataFrame) -> None:
    """Write the table ``metrics`` through ``job``, and the tests between its models."""
    job.write_output(outputs.ACTIVATION_METRICS, metrics)
    job.write_output(outputs.ACTIVATION_TESTS, comparison.compute_paired_tests(metrics))
    job.write_output(outputs.ACTIVATION_ANOVA, comparison.compute_anovas(metrics))


def score_targets(
    job: DerivativeJob, targets: Iterable[ObservedTarget], space: Space, fold: int | None
) -> pd.DataFrame:
    """Return the scores of ``targets`` in ``space``, and write their matrices through ``job``.

    ``fold`` is None without cross-validation. One target is in memory at a time.
    """
    score_tables, matrices = [], list[pd.DataFrame]()
    for target, index, predictions, observed, group_mean in targets:
        labels = [f"sub-{label}" for label in predictions]
        rows = pd.DataFrame({"subject": labels, "task": target.task, "contrast": target.contrast})
        by_model = {_get_model_name(r[0]): r for r in zip(*predictions.values(), strict=True)}
        read_maps = partial(_read_maps, map_index=index, space=space)
        predicted = {name: read_maps(r, outputs.PREDICTED_MAP) for name, r in by_model.items()}
        matrices += _build_matrices(rows, observed, predicted)
        is_predicted = np.any([np.isfinite(maps) for maps in predicted.values()], axis=0)
        predicted[comparison.BASELINE] = np.where(is_predicted, group_mean, np.nan)
        table = scores.score_maps(observed, predicted).assign(interval_coverage=np.nan)
        for name, records in by_model.items():
            if records[0].get_paths(outputs.LOWER_MAP):
                limits = (read_maps(records, spec) for spec in _INTERVAL_SPECS)
                coverage = scores.compute_interval_coverage(observed, *limits)
                table.loc[table["model"] == name, "interval_coverage"] = coverage
        repeated_rows = pd.concat([rows] * len(predicted), ignore_index=True)
        score_tables.append(pd.concat([table.pop("model"), repeated_rows, table], axis=1))
    fold_directory = layout.get_fold_directory(fold)
    job.write_output(outputs.ACTIVATION_MATRICES, pd.concat(matrices), home=fold_directory)
    return pd.concat(score_tables)


def list_scored_maps(predictions: Sequence[JobRecord]) -> list[Path]:
    """Return the files of the records ``predictions`` that the scores depend on."""
    specs = outputs.PREDICTED_MAP, *_INTERVAL_SPECS
    return [path for spec in specs for path in list_paths(predictions, spec)]


def _score_fold(job: DerivativeJob, fold: ActivationFold) -> pd.DataFrame:
    training = list(filter(has_features_and_map, fold.training))
    held_out = [subject for subject in fold.held_out if has_features_and_map(subject.features)]

    def iterate_targets() -> Iterator[ObservedTarget]:
        for index, target in enumerate(fold.targets):
            if subjects := [s for s in held_out if s.features.metadata.map_coverage[index]]:
                predictions = {s.features.metadata.subject: s.predictions for s in subjects}
                observed = np.array([_read_observed_map(s.features, index) for s in subjects])
                mean = compute_nanmean(_read_observed_map(record, index) for record in training)
                yield ObservedTarget(target, index, predictions, observed, mean)

    return score_targets(job, iterate_targets(), read_basis(fold.basis)[1], fold.fold)


def _get_model_name(prediction: JobRecord) -> str:
    return prediction.decode_metadata(PredictionMetadata).metadata.model


def _read_maps(
    records: Sequence[JobRecord], spec: OutputSpec, map_index: int, space: Space
) -> np.ndarray:
    """Return the ``(subjects, locations)`` maps of one contrast."""
    paths = (record.get_paths(spec)[map_index] for record in records)
    return np.array([images.read_map(path).resample_to(space)[0] for path in paths])


def _build_matrices(
    rows: pd.DataFrame, observed: np.ndarray, predicted: Mapping[str, np.ndarray]
) -> Iterator[pd.DataFrame]:
    for model, maps in predicted.items():
        raw = scores.compute_correlation_matrix(observed, maps)
        for scale, matrix in {"raw": raw, "normalised": scores.normalise_matrix(raw)}.items():
            labels = pd.DataFrame({"model": model, **rows, "scale": scale})
            yield labels.join(pd.DataFrame(matrix, columns=rows["subject"]))


def _read_observed_map(record: SubjectFeatures, map_index: int) -> np.ndarray:
    return features.read_observed_maps(record.get_path(outputs.ALIGNED_MAPS), map_index)[0]
