"""The group level's activation branch: basis, features, fit, predict each subject, score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bidsapp.activation.estimator import MIN_SUBJECTS
from bidsapp.activation.regressors.ensemble import Ensemble
from bidsapp.activation.regressors.search import TUNING_FRACTION
from bidsapp.core.split import Split, Splits, create_random_split
from bidsapp.engine.graph import Graph, JobSpec, bind_step
from bidsapp.errors import UsageError
from bidsapp.io.datasets.records import Target
from bidsapp.settings import Settings
from bidsapp.workflows.activation import scoring
from bidsapp.workflows.activation.costs import Workload
from bidsapp.workflows.activation.curves import CurvePoint, list_curve_points, score_point
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.prediction import predict_maps
from bidsapp.workflows.activation.records import SubjectFeatures
from bidsapp.workflows.activation.subject_features import Subject, extract_features, fit_basis
from bidsapp.workflows.activation.subjects import SubjectFinder, list_exclusions, log_missing_data
from bidsapp.workflows.activation.training import MapFit, fit_model, search_model
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.tables import Exclusion, describe_split


@dataclass(frozen=True)
class _SplitPlan:
    """The ``fits`` of one ``split``. The last three fields are labels of subjects with maps."""

    split: Split
    subjects: Sequence[Subject]
    targets: Sequence[Target]
    fits: Sequence[MapFit]
    training_subjects: Sequence[str]
    tuning_subjects: Sequence[str]
    """The training subjects that are reserved for the hyperparameter search."""
    held_out: Sequence[str]

    @property
    def non_tuning_subjects(self) -> list[str]:
        """The training subjects outside the hyperparameter search."""
        return [label for label in self.training_subjects if label not in self.tuning_subjects]

    def has_search(self, fit: MapFit) -> bool:
        """Return whether the hyperparameters of ``fit`` are searched."""
        return bool(self.tuning_subjects) and _is_ensemble(fit.model)

    def get_fit_subjects(self, fit: MapFit) -> Sequence[str]:
        """Return the subjects that the estimator of ``fit`` is fitted to."""
        return self.non_tuning_subjects if self.has_search(fit) else self.training_subjects

    def list_points(self, fit: MapFit) -> list[CurvePoint]:
        """Return the points of the learning curves of ``fit``, if it has any."""
        if not (fit.settings.training.activation_curves and self.held_out):
            return []
        return list_curve_points(len(self.non_tuning_subjects), _is_ensemble(fit.model))


def add_activation(
    graph: Graph, cohort: Cohort, splits: Splits, settings: Settings
) -> list[Exclusion]:
    """Add to ``graph`` the jobs of the rest-to-task models that ``settings`` select for ``cohort``.

    They are trained and scored on ``splits``. Returns the excluded runs and subjects. Raises,
    before it adds a job, if the data do not support a model.
    """
    finder = SubjectFinder(cohort, splits.families, settings.output_dir)
    plans = [_plan_split(finder, split, settings) for split in splits.all]
    subjects, targets = plans[-1].subjects, plans[-1].targets
    log_missing_data(cohort, subjects, targets)
    if settings.training.activation_curves and not any(plan.held_out for plan in plans):
        raise UsageError(
            "--activation-curves needs held-out subjects with rest and task maps. "
            "Raise --test-fraction, or leave the option out."
        )
    workload = Workload.from_subjects(subjects, len(targets))
    for fits in zip(*(plan.fits for plan in plans), strict=True):
        points, search_count = [], 0
        for plan, fit in zip(plans, fits, strict=True):
            count = len(plan.get_fit_subjects(fit))
            inner_fits = [CurvePoint(count * 4 // 5)] * fit.count_validation_folds(count)
            points += [CurvePoint(count), *inner_fits, *plan.list_points(fit)]
            search_count += plan.has_search(fit)
        workload.check_cost(fits[-1], points, search_count)
    builders = [_GraphBuilder(graph, plan, workload, cohort, settings) for plan in plans]
    folds = [builder.add_models(splits) for builder in builders]
    labels = {subject.label for subject in subjects if subject.maps}
    description = describe_split("activation", splits, labels, settings)
    call = bind_step(scoring.score_activation, folds, graph.list_records(score_point), description)
    graph.add_job(call, stage="score", mem_gb=workload.estimate_scoring_gb(len(plans[0].held_out)))
    features = list(builders[-1].features.values())
    call = bind_step(scoring.report_coverage, features, targets, cohort.dataset.subjects)
    graph.add_job(call, stage="score")
    return list_exclusions(cohort, subjects, targets)


def _plan_split(finder: SubjectFinder, split: Split, settings: Settings) -> _SplitPlan:
    subjects, targets = finder.find_training_targets(split)
    training = [subject for subject in subjects if subject.label in split.train]
    models = settings.training.activation_models
    fits = [MapFit(model, split.fold, training, targets, settings) for model in models]
    families = {subject.label: subject.family for subject in training if subject.maps}
    tuning_subjects = _select_tuning_subjects(families, settings)
    held_out = [s.label for s in subjects if s.label in split.test and s.maps]
    return _SplitPlan(split, subjects, targets, fits, list(families), tuning_subjects, held_out)


def _select_tuning_subjects(families: dict[str, str], settings: Settings) -> tuple[str, ...]:
    if not settings.training.activation_search:
        return ()
    if not any(map(_is_ensemble, settings.training.activation_models)):
        raise UsageError("--activation-search tunes nn and forest. Add one to --activation-model.")
    split = create_random_split(families, TUNING_FRACTION, settings.random_seed)
    if min(len(split.train), len(split.test)) < MIN_SUBJECTS:
        raise UsageError(
            f"--activation-search sets a fifth of the {len(families)} training subjects aside, and "
            f"needs {MIN_SUBJECTS} on each side. Add subjects, or leave the option out."
        )
    return split.test


def _is_ensemble(model: str) -> bool:
    return issubclass(get_map_spec(model).get_estimator_class(), Ensemble)


class _GraphBuilder:
    """Adds the jobs of one split, starting with the basis and features that its models share."""

    def __init__(
        self, graph: Graph, plan: _SplitPlan, workload: Workload, cohort: Cohort, settings: Settings
    ) -> None:
        self._graph, self._plan, self._workload = graph, plan, workload
        add_job, fold = partial(graph.add_job, mem_gb=workload.features_gb), plan.split.fold
        call = bind_step(
            fit_basis, plan.fits[0].training, cohort.find_parcel_table(settings), settings, fold
        )
        self._basis = add_job(call, stage="basis", label=plan.split.label).record
        with_modes = any(fit.create_estimator().requires_modes for fit in plan.fits)
        self.features: dict[str, SubjectFeatures] = {
            subject.label: add_job(
                bind_step(extract_features, self._basis, subject, plan.targets, with_modes, fold),
                stage="features",
                partition=subject.label,
                label=f"sub-{subject.label}_{plan.split.label}",
            ).record
            for subject in plan.subjects
            if not fold or subject.label in (*plan.training_subjects, *plan.split.test)
        }

    def add_models(self, splits: Splits) -> scoring.ActivationFold:
        """Add each fit, and its predictions for the subjects that ``splits`` assign to this one."""
        plan, split = self._plan, self._plan.split
        subjects = [s for s in plan.subjects if splits.get_subject_split(s.label) == split]
        results = {s.label: scoring.SubjectResults(self.features[s.label], []) for s in subjects}
        for fit in plan.fits:
            fit_job, mem_gb = self._add_fit(fit), self._workload.estimate_prediction_gb(fit)
            add_job = partial(self._graph.add_job, stage="apply", after=[fit_job], mem_gb=mem_gb)
            for subject in subjects:
                call = bind_step(
                    predict_maps, subject.rest, fit.directory, self.features[subject.label]
                )
                label = f"{fit.model}_sub-{subject.label}_{split.label}"
                job = add_job(call, partition=subject.label, label=label)
                results[subject.label].predictions.append(job.record)
        training = self._get_features(plan.training_subjects)
        held_out = [results[label] for label in plan.held_out]
        return scoring.ActivationFold(split.fold, plan.targets, self._basis, training, held_out)

    def _add_fit(self, fit: MapFit) -> JobSpec:
        plan, label, search = self._plan, f"{fit.model}_{self._plan.split.label}", None
        add_job = partial(self._graph.add_job, mem_gb=self._workload.estimate_training_gb(fit))
        if plan.has_search(fit):
            tuning = self._get_features(plan.tuning_subjects)
            search_call = bind_step(search_model, fit, self._basis, tuning)
            search = add_job(search_call, stage="search", label=label).record
        training, held_out = map(self._get_features, (plan.non_tuning_subjects, plan.held_out))
        for point in plan.list_points(fit):
            call = bind_step(score_point, fit, point, self._basis, training, held_out, search)
            add_job(call, stage="fit", label=f"{point.label}_{label}")
        subjects = self._get_features(plan.get_fit_subjects(fit))
        fit_call = bind_step(fit_model, fit, self._basis, subjects, search)
        return add_job(fit_call, stage="fit", label=label)

    def _get_features(self, labels: Sequence[str]) -> list[SubjectFeatures]:
        return [self.features[label] for label in labels]
