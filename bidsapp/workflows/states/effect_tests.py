"""The step that tests each ``--effect`` on the dynamics of the labelled runs."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from bidsapp.core.grouping import group_by_key
from bidsapp.core.progress import track_progress
from bidsapp.core.serialisation import encode
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import models, tables
from bidsapp.settings import Settings
from bidsapp.states.inference import effects, measures
from bidsapp.workflows.states import outputs
from bidsapp.workflows.states.effect_plan import EffectTest
from bidsapp.workflows.states.labelling import read_states
from bidsapp.workflows.states.models import get_state_spec
from bidsapp.workflows.states.scoring import RunPrediction, list_model_digests, to_labelling
from bidsapp.workflows.states.training import StateFit, load_state_estimator, predict_states

type _StateCounts = tuple[list[str], dict[str, np.ndarray], float]
"""A model's states, their counts by run name, and the repetition time in seconds."""


def write_effect_tests(
    dataset: OutputDataset,
    tests: Sequence[EffectTest],
    predictions: Sequence[RunPrediction],
    settings: Settings,
) -> Step[None]:
    """Declare in ``dataset`` the tables of ``tests`` on the labels of ``predictions``.

    ``settings`` give the permutations, their seed, and the resources.
    """
    by_fit = group_by_key(predictions, lambda p: StateFit(p.fit.model, p.fit.task))
    inputs = [prediction.labelling.get_path(outputs.STATES) for prediction in predictions]
    inputs += [fit.get_directory(dataset.root) / models.DESCRIPTION_NAME for fit in by_fit]
    permutations, seed = settings.training.permutations, settings.random_seed
    job_settings = {
        "tests": [encode(test.description) for test in tests],
        "permutations": permutations,
        "random_seed": seed,
        "models": list_model_digests(prediction.labelling for prediction in predictions),
        "designs": [tables.compute_table_hash(test.runs) for test in tests],
    }
    job = DerivativeJob(dataset, "tests", {"desc": "states"}, job_settings if tests else {}, inputs)

    def write_tables() -> None:
        get_counts = cache(lambda fit: _count_states(fit, by_fit[fit], settings))
        results, subjects = [], []
        for test in track_progress("Effects tested", tests):
            description = test.description
            states, counts, repetition_time = get_counts(
                StateFit(description.model, description.model_task)
            )
            run_counts = np.array([counts[name] for name in test.runs.index])
            ratios = effects.pool_observations(test.design, run_counts, repetition_time)
            table = effects.compute_effect_tests(test.design, ratios, states, permutations, seed)
            keys = {name: getattr(description, name) for name in ("task", "model", "effect")}
            results.append(table.assign(**keys))
            subjects.append(_build_subject_table(test, ratios, states).assign(**keys))
        for spec, parts in (outputs.DYNAMICS_TESTS, results), (outputs.DYNAMICS_SUBJECTS, subjects):
            if parts:
                job.write_output(spec, pd.concat(parts)[list(spec.columns)])

    return JobStep(job, write_tables)


def _count_states(
    fit: StateFit, predictions: Sequence[RunPrediction], settings: Settings
) -> _StateCounts:
    """Count the states of ``fit`` in each run, under names that mean the same in all folds.

    Each fold numbers its clusters differently. Those of a supervised model are therefore merged
    by condition, and other models label the runs again with the final fit, which saw no labels.
    """
    model = models.open_model(fit.get_directory(settings.output_dir))
    spec = get_state_spec(fit.model)
    conditions = [prediction.labelling.metadata.conditions for prediction in predictions]
    states, labels = list(conditions[0]), (read_states(p.labelling) for p in predictions)
    if any(prediction.fit.fold for prediction in predictions):
        if spec.is_supervised:
            states = sorted({name for names in conditions for name in names.values()} - {""})
            labels = (to_labelling(*pair)[1] for pair in zip(labels, conditions, strict=True))
        else:
            estimator, parcels = load_state_estimator(model, settings.resources)
            states = estimator.states_.tolist()
            labels = (predict_states(estimator, p.run, parcels) for p in predictions)
    counts = {
        prediction.run.metadata.run_name: measures.count_states(
            run_labels, states, spec.smooths_labels
        )
        for prediction, run_labels in zip(predictions, labels, strict=True)
    }
    return states, counts, model.details.repetition_time


def _build_subject_table(
    test: EffectTest, ratios: measures.Ratios, states: Sequence[str]
) -> pd.DataFrame:
    design = test.design
    rows = np.unique(np.concatenate([rows for c in design.contrasts for rows in c.groups]))
    observations = design.observations.iloc[rows]
    columns = {"subject": "sub-" + observations["subject"], "level": observations[design.effect]}
    table = pd.DataFrame(columns).merge(measures.list_measures(states), how="cross")
    return table.assign(value=ratios.compute_values()[rows].ravel())
