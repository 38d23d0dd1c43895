"""Training a state model, and loading a trained one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsapp.core.fitted import set_options
from bidsapp.core.serialisation import encode
from bidsapp.core.space import Parcels, Space
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError, prefix_errors
from bidsapp.io import layout
from bidsapp.io.checkpoints import spill_to_disk
from bidsapp.io.models import StateModelDetails
from bidsapp.io.output_specs import OutputSpec
from bidsapp.settings import DEFAULT_LAG_S, Resources, Settings
from bidsapp.states.estimator import StateModel
from bidsapp.states.labels import UNLABELLED
from bidsapp.states.runs import StandardisedRun
from bidsapp.workflows.cohort import models
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.outputs import BROADBAND, TIMESERIES
from bidsapp.workflows.participant.records import ProcessedRun
from bidsapp.workflows.participant.versions import get_step_version
from bidsapp.workflows.states.events import LabelledRun, TrainingRun
from bidsapp.workflows.states.models import StoredStateModel, get_state_spec


@dataclass(frozen=True)
class StateFit:
    """One ``model`` of one ``task``: that of a cross-validation ``fold``, or else the final one."""

    model: str
    task: str
    fold: int | None = None

    def get_directory(self, output_dir: Path) -> Path:
        """Return its model directory under ``output_dir``."""
        return output_dir / layout.get_model_directory(self.model, self.task, self.fold)


def fit_states(
    dataset: OutputDataset,
    fit: StateFit,
    runs: Sequence[TrainingRun],
    families: Mapping[str, str],
    settings: Settings,
) -> Step[None]:
    """Declare the training of ``fit`` on ``runs`` under ``settings``, into ``dataset``.

    ``families`` maps subjects to families. A supervised model skips runs without events.
    """
    records = [run.record for run in runs]
    spec = get_state_spec(fit.model)
    estimator = spec.create_estimator(settings, records[0].metadata.repetition_time)
    valid_runs = [run for run in runs if run.events or not estimator.needs_states]
    first_run = valid_runs[0].record
    lags = [*(run.events.lag for run in runs if run.events), settings.training.hemodynamic_lag]
    details = StateModelDetails(
        task=fit.task,
        repetition_time=first_run.metadata.repetition_time,
        condition_column=settings.resolve_condition_column(first_run.metadata.condition_column),
        hemodynamic_lag=DEFAULT_LAG_S if lags[0] is None else lags[0],
        parameters=estimator.get_stored_parameters(),
        step_version=get_step_version(first_run),
    )
    description = models.describe_training(fit.model, records, details)
    inputs = [run.record.get_path(get_series_spec(estimator)) for run in valid_runs]
    inputs += [run.events.path for run in valid_runs if run.events]
    inputs += filter(None, [table := models.find_parcel_table(first_run, settings)])
    entities = {"task": fit.task, **layout.get_fold_entities(fit.fold), "desc": fit.model}
    job_settings = encode(description) | {"families": encode_families(valid_runs, families)}
    job = DerivativeJob(dataset, "fit", entities, job_settings, inputs)

    def train_model() -> None:
        attachments = models.list_attachments(first_run)
        contents = description, attachments, records, table, spec.methods_phrase
        writer = models.ModelWriter(job, fit.get_directory(dataset.root), *contents)
        parcels = train_estimator(job, estimator, valid_runs, families, settings)
        writer.write_model(estimator.summary(), estimator.to_arrays(), parcels)

    return JobStep(job, train_model)


def load_state_estimator(
    model: StoredStateModel, resources: Resources | None = None
) -> tuple[StateModel, Parcels]:
    """Return the fitted estimator of ``model`` and its parcels, within ``resources`` if given."""
    arrays, parcels = model.load_weights()
    assert isinstance(parcels, Parcels)
    estimator_class = get_state_spec(model.name).get_estimator_class()
    estimator = estimator_class.from_parameters(model.details.parameters)
    estimator = models.prepare_estimator(estimator, resources) if resources else estimator
    return estimator.set_arrays(arrays), parcels


def get_series_spec(estimator: StateModel) -> OutputSpec:
    """Return the type of time series that ``estimator`` reads."""
    return BROADBAND if estimator.wants_broadband else TIMESERIES


def check_repetition_time(run: ProcessedRun, expected: float, reference: str) -> None:
    """Raise ``DataError`` unless the repetition time of ``run`` is within 1% of ``expected``.

    ``expected`` is in seconds, and ``reference`` names the run or model that has it.
    """
    if not math.isclose(actual := run.metadata.repetition_time, expected, rel_tol=0.01):
        raise DataError(
            f"{run.get_path(BROADBAND)} has a repetition time of {actual:g} s, and {reference} one "
            f"of {expected:g} s. Windows and durations count volumes, so train one model for each "
            "repetition time."
        )


def encode_families(
    runs: Sequence[TrainingRun | LabelledRun], families: Mapping[str, str]
) -> list[str]:
    """Return each run's entry of ``families``, named after its first subject among the ``runs``."""
    subjects = [run.record.metadata.entities["sub"] for run in runs]
    first_members = {families[subject]: subject for subject in sorted(subjects, reverse=True)}
    return [first_members[families[subject]] for subject in subjects]


def train_estimator(
    job: DerivativeJob | None,
    estimator: StateModel,
    runs: Sequence[TrainingRun | LabelledRun],
    families: Mapping[str, str],
    settings: Settings,
) -> Space:
    """Fit ``estimator`` to ``runs`` within the resources of ``settings``, and return its parcels.

    Inner folds keep ``families`` together. Training resumes from the checkpoint of any ``job``.
    """
    first_run, series_spec, states = runs[0].record, get_series_spec(estimator), []
    parcels = results.load_series(first_run, None, series_spec).space
    models.prepare_estimator(estimator, settings.resources)
    set_options(estimator, checkpoint=job and job.open_checkpoint())

    def load_runs() -> Iterator[np.ndarray]:
        reference = first_run.get_path(BROADBAND).name
        for record, events in runs:
            check_repetition_time(record, first_run.metadata.repetition_time, reference)
            series = results.load_series(record, parcels, series_spec)
            with prefix_errors(record.get_path(series_spec)):  # fit does not know the file name.
                estimator.check_run_length(StandardisedRun(series.values))
            times = series.times
            states.append(events.read_states(times) if events else np.full(len(times), UNLABELLED))
            yield series.values.astype(np.float32)

    task = first_run.metadata.entities["task"]
    # Each job has a separate working directory.
    with spill_to_disk(load_runs(), Path.cwd()) as arrays, prefix_errors(f"Task {task}"):
        estimator.fit(arrays, states, encode_families(runs, families))
    return parcels


def predict_states(estimator: StateModel, run: ProcessedRun, parcels: Space) -> np.ndarray:
    """Return the state that ``estimator``, fitted to ``parcels``, gives each volume of ``run``.

    Dummy and censored volumes get "".
    """
    series = results.load_series(run, parcels, series_spec := get_series_spec(estimator))
    with prefix_errors(run.get_path(series_spec)):
        states = estimator.decode_probabilities(estimator.predict_proba(series.values))
    return np.r_[np.full(run.metadata.dummy_count, UNLABELLED), states]
