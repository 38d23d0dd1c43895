"""The paper's curves: accuracy over the number of training subjects, and of averaged models."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from bidsapp.activation.comparison import BASELINE
from bidsapp.activation.estimator import MIN_SUBJECTS
from bidsapp.activation.scores import compute_paired_correlations
from bidsapp.core.fitted import set_options
from bidsapp.core.seeds import create_rng
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import features
from bidsapp.workflows.activation.outputs import ALIGNED_MAPS, FEATURES
from bidsapp.workflows.activation.records import CurvePointMetadata, SearchResult, SubjectFeatures
from bidsapp.workflows.activation.subject_features import has_features_and_map, read_basis
from bidsapp.workflows.activation.training import MapFit, list_training_files
from bidsapp.workflows.cohort.models import prepare_estimator

TRAINING_SIZES = (5, 10, 20, 30, 40, 50, 100, 150, 200)
AVERAGED_MODEL_COUNTS = (1, 5, 10, 20, 50)
AVERAGING_SUBJECT_COUNT = 50


@dataclass(frozen=True)
class CurvePoint:
    """A fit to ``n_training`` subjects, of an ensemble with ``n_averaged`` members."""

    n_training: int
    n_averaged: int | None = None
    """None on the curve over subjects, where the estimator's default applies."""

    @property
    def label(self) -> str:
        """Its step name in job records."""
        return f"averaged{self.n_averaged}" if self.n_averaged else f"subjects{self.n_training}"


def list_curve_points(n_training: int, is_ensemble: bool) -> list[CurvePoint]:
    """Return the points up to ``n_training`` subjects, and over members if ``is_ensemble``."""
    sizes = [size for size in TRAINING_SIZES if size < n_training]
    points = [CurvePoint(size) for size in [*(sizes or [MIN_SUBJECTS]), n_training]]
    if is_ensemble:
        points += [
            CurvePoint(min(n_training, AVERAGING_SUBJECT_COUNT), n) for n in AVERAGED_MODEL_COUNTS
        ]
    return list(dict.fromkeys(points))


def score_point(
    dataset: OutputDataset,
    fit: MapFit,
    point: CurvePoint,
    basis: JobRecord,
    training: Sequence[SubjectFeatures],
    held_out: Sequence[SubjectFeatures],
    search: SearchResult | None,
) -> Step[CurvePointMetadata]:
    """Declare in ``dataset`` the scoring of one ``point`` of ``fit`` on the ``held_out`` subjects.

    A temporary estimator, with the parameters of any ``search``, is fitted to a sample of the
    ``training`` subjects' features under ``basis``. A smaller sample is a subset of every larger.
    """
    estimator = fit.create_estimator(search)
    if point.n_averaged:
        set_options(estimator, n_averaged=point.n_averaged)
    job_settings = estimator.get_stored_parameters()
    job_settings |= {"point": asdict(point), "families": fit.families}
    inputs = list_training_files([*training, *held_out])
    job = DerivativeJob(dataset, point.label, fit.entities, job_settings, inputs)

    def compute_scores() -> CurvePointMetadata:
        training_set = fit.open_training_set(training, space := read_basis(basis)[1])
        order = create_rng(estimator.seed, "curves").permutation(len(training_set))
        sample = training_set.select_subjects(np.sort(order[: point.n_training]))
        prepare_estimator(estimator, fit.settings.resources).fit_training_set(sample)
        rows, with_modes = [], estimator.requires_modes
        for subject in filter(has_features_and_map, held_out):
            rest = features.read_features(subject.get_path(FEATURES), space, with_modes)
            observed = features.read_observed_maps(subject.get_path(ALIGNED_MAPS))
            observed[:, ~rest.covered] = np.nan
            predictions = estimator.predict(rest), estimator.group_mean_
            scores = np.array([compute_paired_correlations(observed, maps) for maps in predictions])
            for target, pair in zip(fit.targets, scores.T, strict=True):
                if np.isfinite(pair).all():
                    rows.append([subject.metadata.subject, target.task, target.contrast, *pair])
        curve = {"model": fit.model, "curve": "averaged" if point.n_averaged else "subjects"}
        sizes = {"n_training": len(sample), "n_averaged": getattr(estimator, "n_averaged", None)}
        return CurvePointMetadata(point=curve | sizes, rows=rows)

    return JobStep(job, compute_scores, CurvePointMetadata)


def build_curve_table(points: Sequence[JobRecord[CurvePointMetadata]]) -> pd.DataFrame:
    """Return the scores in the records of all ``points`` as the ``ACTIVATION_CURVES`` table."""
    columns = ["subject", "task", "contrast", "correlation", f"{BASELINE}_correlation"]
    table = pd.DataFrame(
        point.metadata.point | dict(zip(columns, [f"sub-{subject}", *row], strict=True))
        for point in points
        for subject, *row in point.metadata.rows
    )
    return table.astype({"n_averaged": "Int64"}) if len(table) else table
