"""The step that measures a model's retest reliability, and tests it against a stationary null."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.core.grouping import group_by_key
from bidsapp.core.progress import track_progress
from bidsapp.core.seeds import create_rng
from bidsapp.core.space import Parcels
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import prefix_errors
from bidsapp.io import models
from bidsapp.settings import Settings
from bidsapp.states.estimator import StateModel
from bidsapp.states.inference import measures, reliability
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.records import ProcessedRun
from bidsapp.workflows.states import training
from bidsapp.workflows.states.models import get_state_spec
from bidsapp.workflows.states.outputs import RELIABILITY


def write_reliability(
    dataset: OutputDataset,
    model_directory: Path,
    runs: Sequence[ProcessedRun],
    families: Mapping[str, str],
    settings: Settings,
) -> Step[None]:
    """Declare in ``dataset`` the reliability table of the model in ``model_directory`` on ``runs``.

    ``families`` maps subjects to families. ``settings`` give the seed and the resources.
    """
    model = models.open_model(model_directory)
    task, series_spec = (
        model.details.task,
        get_state_spec(model.name).get_input_series(settings.training),
    )
    inputs = [*(run.get_path(series_spec) for run in runs), model.description_path]
    run_families = [families[run.metadata.entities["sub"]] for run in runs]
    job_settings = {"random_seed": settings.random_seed, "families": run_families}
    fields = {"model": model.name, "task": task, "atlas": str(runs[0].metadata.preprocessing.atlas)}
    entities = {"task": task, "desc": model.name}
    job = DerivativeJob(dataset, "reliability", entities, job_settings, inputs, **fields)

    def write_table() -> None:
        estimator, parcels = training.load_state_estimator(model, settings.resources)
        tables = [
            _assess_runs(estimator, parcels, task_runs, families, settings.random_seed)
            for task_runs in group_by_key(runs, lambda run: run.metadata.entities["task"]).values()
        ]
        job.write_output(RELIABILITY, pd.concat(tables).reindex(columns=list(RELIABILITY.columns)))

    return JobStep(job, write_table)


def _assess_runs(
    estimator: StateModel,
    parcels: Parcels,
    runs: Sequence[ProcessedRun],
    families: Mapping[str, str],
    seed: int,
) -> pd.DataFrame:
    """Return the rows of ``RELIABILITY`` for the ``runs`` of one task."""
    series_spec, states = training.get_series_spec(estimator), estimator.states_.tolist()
    counts, surrogate_counts = [], []
    for run in track_progress("Labelling surrogates", runs):
        values = results.load_series(run, parcels, series_spec).values
        rng = create_rng(seed, f"surrogate {run.metadata.run_name}")
        with prefix_errors(run.get_path(series_spec)):
            counts.append(measures.count_states(estimator.predict(values), states))
        surrogate_counts.append(reliability.count_surrogate_states(estimator, values, rng))
    subjects = pd.Series([run.metadata.entities["sub"] for run in runs])
    repetition_time, task = runs[0].metadata.repetition_time, runs[0].metadata.entities["task"]
    run_measures = measures.compute_ratios(np.array(counts), repetition_time).compute_values()
    table = measures.list_measures(states).assign(
        run_task=task,
        icc=reliability.compute_intraclass_correlations(run_measures, subjects.tolist()),
        n_retest=(subjects.value_counts() > 1).sum(),
    )
    units = pd.DataFrame({"subject": subjects, "family": subjects.map(dict(families))})
    tests = reliability.compare_with_surrogates(
        surrogate_counts, units, states, repetition_time, seed
    )
    if tests is None:
        return table
    return table.merge(tests.rename(columns={"mean_reference": "mean_null"}))
