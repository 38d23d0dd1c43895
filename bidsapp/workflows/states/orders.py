"""Scores on a block order that is absent from training, which the time-only baseline fails on."""

import logging
from collections.abc import Iterator

import numpy as np

from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError
from bidsapp.io import layout
from bidsapp.io.models import FORMAT_VERSION
from bidsapp.settings import Settings
from bidsapp.states.baselines import Baselines, Labelling
from bidsapp.states.clock import CEILING_SCORE, is_same_order
from bidsapp.states.labels import UNLABELLED, find_majority_conditions
from bidsapp.workflows.states import scoring, training
from bidsapp.workflows.states.events import LabelledRun
from bidsapp.workflows.states.models import get_state_spec
from bidsapp.workflows.states.records import UnseenOrderMetadata

logger = logging.getLogger(__name__)


def score_unseen_order(
    dataset: OutputDataset, model: str, fold: scoring.StateFold, settings: Settings
) -> Step[UnseenOrderMetadata]:
    """Declare in ``dataset`` the scoring of ``model`` on one block order of ``fold``.

    A temporary estimator is trained under ``settings`` without that order. The record has no
    ``rows`` unless the time-only baseline reaches ``CEILING_SCORE`` and there is a second order.
    """
    repetition_time = fold.runs[0].record.metadata.repetition_time
    estimator = get_state_spec(model).create_estimator(settings, repetition_time)
    inputs = [run.record.get_path(training.get_series_spec(estimator)) for run in fold.runs]
    inputs += dict.fromkeys(run.events.path for run in fold.runs)
    job_settings = {
        "parameters": estimator.get_stored_parameters(),
        "model_format": FORMAT_VERSION,  # A new format may train otherwise.
        "families": training.encode_families(fold.training, fold.families),
        "truths": sorted({(run.events.condition_column, run.events.lag) for run in fold.runs}),
    }
    entities = {"task": fold.task, **layout.get_fold_entities(fold.fold), "desc": model}
    job = DerivativeJob(dataset, "orders", entities, job_settings, inputs)

    def score_order() -> UnseenOrderMetadata:
        runs, held_out = _split_by_order(fold)
        if not (runs and held_out):
            return UnseenOrderMetadata()
        try:
            parcels = training.train_estimator(job, estimator, runs, fold.families, settings)
        except DataError as error:
            logger.warning("%s is not scored on an unseen block order. %s", model, error)
            return UnseenOrderMetadata()
        baselines, rows = scoring.fit_baselines(runs), list[dict[str, object]]()
        conditions = dict(zip(estimator.states_, estimator.conditions_, strict=True))
        for run in held_out:
            states = training.predict_states(estimator, run.record, parcels)
            rows += _score_run(model, run, scoring.to_labelling(states, conditions), baselines)
        return UnseenOrderMetadata(rows)

    return JobStep(job, score_order, UnseenOrderMetadata)


def _split_by_order(fold: scoring.StateFold) -> tuple[list[LabelledRun], list[LabelledRun]]:
    """Return training runs without the second most frequent order, and held-out runs with it."""
    classifier = scoring.fit_baselines(fold.training).time_only_classifier
    volume_count = max(len(run.read_true_states()) for run in fold.training)
    most_frequent, *schedules = classifier.list_schedules(volume_count)
    unseen = next((order for order in schedules if not is_same_order(order, most_frequent)), None)
    if unseen is None or classifier.accuracy < CEILING_SCORE:
        return [], []
    return (
        [run for run in fold.training if not is_same_order(run.read_true_states(), unseen)],
        [run for run in fold.held_out if is_same_order(run.read_true_states(), unseen)],
    )


def _score_run(
    model: str, run: LabelledRun, labelling: Labelling, baselines: Baselines
) -> Iterator[dict[str, object]]:
    """Score the volumes with a trained state, then those that differ from every trained order."""
    volume_count = len(true_states := run.read_true_states())
    is_scored = (labelling.clusters != UNLABELLED) & np.isin(true_states, baselines.conditions)
    schedules = np.array(baselines.time_only_classifier.list_schedules(volume_count))
    is_different = np.all(true_states != schedules, axis=0)
    time_only = baselines.predict_time_only(volume_count, scoring.get_entities(run.record))
    predictions = {model: labelling.conditions, "time_only": time_only.conditions}
    for volumes, mask in ("all", is_scored), ("differing", is_scored & is_different):
        if not mask.any():
            continue
        majority = find_majority_conditions(np.zeros(mask.sum(), int), true_states[mask], 1)
        predictions["majority"] = np.repeat(majority, volume_count)
        for name, predicted in predictions.items():
            accuracy = float(np.mean(predicted[mask] == true_states[mask]))
            scores = {"volumes": volumes, "accuracy": accuracy, "n_volumes": int(mask.sum())}
            yield {"model": name, **scoring.describe_run(run.record), **scores}
