"""The participant level's main step: read one run once, and write only small results."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bidsapp.activation.summary import summarise_run
from bidsapp.core.arrays import transform_in_place
from bidsapp.core.serialisation import encode
from bidsapp.denoise.temporal import Cleaner
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import JobRecord, read_job_record
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError, MissingInputError
from bidsapp.io import files, layout
from bidsapp.io.datasets.records import Run
from bidsapp.io.entities import Entities
from bidsapp.io.preprocessing_record import PreprocessingRecord
from bidsapp.io.summaries import summary_to_arrays
from bidsapp.settings import Settings
from bidsapp.workflows.participant import edited_labels, failures, observed_maps, parcel_series
from bidsapp.workflows.participant.carpet import write_carpet
from bidsapp.workflows.participant.components import NoiseModel, fit_noise_model
from bidsapp.workflows.participant.edited_labels import LabelEdits
from bidsapp.workflows.participant.outputs import AROMA_METRICS, DENOISED, QUALITY, REST_SUMMARY
from bidsapp.workflows.participant.raw_series import attach_registration
from bidsapp.workflows.participant.records import ProcessedRun, ProcessMetadata, Registration
from bidsapp.workflows.participant.run_events import read_run_events
from bidsapp.workflows.participant.run_metadata import needs_ica, read_image_metadata
from bidsapp.workflows.participant.scan import Scan, load_image, load_time_series
from bidsapp.workflows.participant.versions import STEP_VERSIONS, VERSION_KEY

STEP = "process"


def process_run(
    dataset: OutputDataset,
    run: Run,
    settings: Settings,
    preprocessing: PreprocessingRecord,
    registrations: list[Registration],
) -> Step[ProcessMetadata]:
    """Declare the step that denoises ``run`` under ``settings``, which ``preprocessing`` describes.

    It writes parcel series into ``dataset``, and a rest summary or contrast estimates. If the input
    is invalid, its job record is a failure record, whose ``error`` is set. ``registrations`` are as
    in ``attach_registration``.
    """
    return _ProcessStep(dataset, run, settings, preprocessing, registrations)


@dataclass(frozen=True)
class _ProcessStep(Step[ProcessMetadata]):
    dataset: OutputDataset
    input_run: Run
    settings: Settings
    preprocessing: PreprocessingRecord
    registrations: list[Registration]

    def get_cached_record(self) -> JobRecord | None:
        if failure := failures.read_failure(self.dataset.root, self.input_run.entities):
            # Only a later stage accepts it. Otherwise the run is retried, as its cause may be gone.
            return failure if self.settings.resources.stage == "maps" else None
        return self._declare_step().get_cached_record()

    def run(self) -> JobRecord:
        try:
            record = self._declare_step().run()
        except (DataError, MissingInputError) as error:
            return failures.record_failure(self.dataset, self.input_run, self.preprocessing, error)
        failures.clear_failure(self.dataset.root, self.input_run)
        return record

    def _declare_step(self) -> Step[ProcessMetadata]:
        run = attach_registration(self.input_run, self.registrations)
        arguments = run, self.settings, self.preprocessing, load_label_edits(run, self.settings)
        job = create_job(self.dataset, *arguments)
        return JobStep(job, partial(_write_outputs, job, *arguments), ProcessMetadata)


def read_processed_run(root: Path, entities: Entities) -> ProcessedRun | None:
    """Return the record of the run with ``entities`` in the dataset at ``root``, if any."""
    record = read_job_record(root, layout.get_record_path(STEP, entities))
    return record and record.decode_metadata(ProcessMetadata)


def load_label_edits(run: Run, settings: Settings) -> LabelEdits | None:
    """Return the user's edits to the AROMA labels of ``run``, if ``settings`` apply ICA to it.

    This is the first operation on a run, so it also raises the ``run.error`` from discovery.
    """
    if run.error:
        raise run.error
    if not needs_ica(run, settings.preprocessing):
        return None
    previous = read_processed_run(settings.output_dir, run.entities)
    return edited_labels.find_edits(settings.output_dir, run, previous)


def create_job(
    dataset: OutputDataset,
    run: Run,
    settings: Settings,
    preprocessing: PreprocessingRecord,
    edits: LabelEdits | None,
) -> DerivativeJob:
    """Return the job that processes ``run`` into ``dataset``.

    Its cache key has ``preprocessing``, the label ``edits``, and the ``settings`` that affect it.
    """
    job_settings = encode(preprocessing) | {
        "random_seed": settings.random_seed,
        "write_denoised": settings.write_denoised,
        VERSION_KEY: STEP_VERSIONS[STEP],
    }
    if not settings.design.is_rest(run.task):
        job_settings |= asdict(settings.design) | {"rest_task": None}
    if run.denoised_by:
        job_settings |= {"denoising_method": "none", "denoised_before": run.denoised_by}
    if run.metadata:
        job_settings["dataset_metadata"] = run.metadata
    if run.transforms:
        job_settings["raw_preprocessing"] = run.transforms.summary
    if edits:
        job_settings["edited_labels"] = edits.labels
    scan = layout.format_scan_prefix(run.entities, run.space)
    fields = {"atlas": preprocessing.atlas, "on_atlas": layout.format_atlas_suffix(run.atlas)}
    inputs = _list_inputs(run, settings)
    return DerivativeJob(dataset, STEP, run.entities, job_settings, inputs, scan=scan, **fields)


def _list_inputs(run: Run, settings: Settings) -> list[Path]:
    inputs = list(dict.fromkeys([run.data, *run.list_files()]))
    if run.is_image and settings.parcel_table and "parcel_table" in settings.explicit:
        inputs.append(settings.parcel_table)
    if run.confounds and "acompcor" in settings.preprocessing.confounds:
        inputs += filter(Path.exists, [run.confounds.with_suffix(".json")])
    return inputs


def _write_outputs(
    job: DerivativeJob,
    run: Run,
    settings: Settings,
    preprocessing: PreprocessingRecord,
    edits: LabelEdits | None,
) -> ProcessMetadata:
    previous = job.previous_record and job.previous_record.decode_metadata(ProcessMetadata)
    if previous and edited_labels.has_user_changes(previous):
        job.protected_roles.add(AROMA_METRICS.role)
    ignored = ["write_denoised", *asdict(settings.design), run.events.name if run.events else ""]
    job.retain_outputs(DENOISED.role, job.compute_validity_key(ignored))
    scan, noise = _load_scan_and_fit_noise(job, run, settings, edits)
    metadata, options = scan.metadata, settings.preprocessing
    means = parcel_series.compute_parcel_means(scan, settings, preprocessing.atlas_digest)
    cleaning = parcel_series.plan_cleaning(metadata, noise, options, is_broadband=False)
    broadband = parcel_series.plan_cleaning(metadata, noise, options, is_broadband=True)
    write_carpet(job, scan, means, {"broadband": broadband, "cleaned": cleaning})
    job.output_errors += cleaning.errors + broadband.errors
    mean_r = None if cleaning.errors else parcel_series.write_connectivity(job, means, cleaning)
    quality = parcel_series.build_quality_row(metadata, noise, means, cleaning.degrees_of_freedom)
    job.write_output(QUALITY, quality.assign(mean_correlation=mean_r))
    if settings.write_denoised and run.is_image and not cleaning.errors:
        parcel_series.write_denoised_image(job, scan, cleaning)
    result = _build_metadata(scan, settings, preprocessing)
    if broadband.errors:
        return result
    parcel_series.write_broadband_series(job, means, broadband)
    if not result.is_rest:
        return _estimate_contrasts(job, scan, noise, means.values, settings, result)
    _write_rest_summary(job, scan, broadband.cleaner)
    return result


def _load_scan_and_fit_noise(
    job: DerivativeJob, run: Run, settings: Settings, edits: LabelEdits | None
) -> tuple[Scan, NoiseModel]:
    """A CIFTI run's noise is fitted to its volume, which is freed before the CIFTI is read."""
    options = settings.preprocessing
    if not run.is_image:
        scan = load_time_series(run, options)
        return scan, NoiseModel.create_empty(len(scan.values))
    metadata = read_image_metadata(run, options)
    source = run.volume if run.volume and metadata.needs_volume(options) else run.data
    scan, noise = load_image(metadata, source), NoiseModel.create_empty(len(metadata.sample_mask))
    if needs_ica(run, options):
        noise = fit_noise_model(job, scan, options, settings.random_seed, edits)
    if source != run.data:
        metadata = scan.metadata
        del scan
        scan = load_image(metadata, run.data)
    return scan, noise


def _build_metadata(
    scan: Scan, settings: Settings, preprocessing: PreprocessingRecord
) -> ProcessMetadata:
    run, timing, masks = scan.metadata.run, scan.metadata.timing, settings.preprocessing.aroma_masks
    return ProcessMetadata(
        entities=dict(run.entities),
        source_digest=files.compute_partial_hash(run.data),
        signature=scan.compute_signature(),
        preprocessing=preprocessing.remove_parcel_names(),
        aroma_masks=str(masks) if masks else None,
        condition_column=settings.design.condition_column,
        is_rest=settings.design.is_rest(run.task),
        repetition_time=timing.repetition_time,
        start_time=timing.start_time,
        dummy_count=scan.metadata.dummy_count,
        usable_volume_count=int(scan.metadata.sample_mask.sum()),
        parcels_digest=scan.compute_parcels_digest(),
    )


def _write_rest_summary(job: DerivativeJob, scan: Scan, cleaner: Cleaner) -> None:
    """Overwrites ``scan.values``."""
    cleaned = transform_in_place(cleaner.clean_uncensored_volumes, scan.values)
    summary = summarise_run(cleaned, scan.space)
    variance_ratio = round(summary.explained_variance_ratio, 4)
    sidecar = {"Rank": len(summary.maps), "VarianceKept": variance_ratio}
    job.write_output(REST_SUMMARY, summary_to_arrays(summary), sidecar)


def _estimate_contrasts(
    job: DerivativeJob,
    scan: Scan,
    noise: NoiseModel,
    series: np.ndarray,
    settings: Settings,
    result: ProcessMetadata,
) -> ProcessMetadata:
    """Return ``result`` with the estimates. Invalid events only prevent z-maps and true states."""
    has_valid_events = False
    try:
        events, has_valid_events = read_run_events(scan.metadata, settings.design, series), True
        model = observed_maps.build_task_model(scan.metadata, noise, settings, events)
    except (DataError, MissingInputError) as error:
        job.output_errors.append(str(error))
        return result if has_valid_events else replace(result, events_error=str(error))
    if model is None:
        return result
    dof = observed_maps.write_estimates(job, scan, noise, model)
    return replace(
        result, contrasts=model.contrasts, degrees_of_freedom=dof, is_modulated=model.is_modulated
    )
