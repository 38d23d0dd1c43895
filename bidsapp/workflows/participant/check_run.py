"""A dry run of ``process_run``, which reads no image data."""

from contextlib import suppress
from dataclasses import dataclass, field

from bidsapp.core.decomposition import MAX_ICA_SAMPLES
from bidsapp.core.space import Grayordinates
from bidsapp.denoise.order import MAX_ORDER
from bidsapp.engine.jobs import OutputDataset
from bidsapp.errors import DataError, StatecastError
from bidsapp.io import images
from bidsapp.io.datasets.records import Run
from bidsapp.io.preprocessing_record import PreprocessingRecord
from bidsapp.settings import Preprocessing, Settings
from bidsapp.workflows.participant import observed_maps, process_run
from bidsapp.workflows.participant.check_raw_run import check_raw_run
from bidsapp.workflows.participant.components import NoiseModel
from bidsapp.workflows.participant.parcel_series import plan_cleaning
from bidsapp.workflows.participant.run_events import read_run_events
from bidsapp.workflows.participant.run_metadata import RunMetadata, needs_ica, read_image_metadata
from bidsapp.workflows.participant.scan import load_time_series

_LIBRARIES_GB, _RAW_LIBRARIES_GB = 0.5, 0.4


@dataclass
class DryRunResult:
    """The operations that processing ``run`` would perform, its peak ``mem_gb``, and its errors."""

    run: Run
    mem_gb: float
    n_volumes: int | None = None
    degrees_of_freedom: int | None = None
    """The remaining degrees of freedom, before any aggressively removed components."""
    operations: list[str] = field(default_factory=list)
    is_up_to_date: bool = False
    errors: list[StatecastError] = field(default_factory=list)


def check_run(
    dataset: OutputDataset, run: Run, settings: Settings, preprocessing: PreprocessingRecord | None
) -> DryRunResult:
    """Return what processing ``run`` into ``dataset`` under ``settings`` would do.

    ``preprocessing`` describes the settings. If it is None, the run never counts as up to date.
    """
    result, options = DryRunResult(run, estimate_memory_gb(run, settings)), settings.preprocessing
    try:
        edits = process_run.load_label_edits(run, settings)
        if run.raw_files:
            metadata, result.operations = check_raw_run(dataset, run, settings)
            run = metadata.run
        elif run.is_image:
            metadata = read_image_metadata(run, options)
        else:
            metadata = load_time_series(run, options).metadata
        _check_images(metadata, options)
        if preprocessing and (run.transforms or not run.raw_files):
            job = process_run.create_job(dataset, run, settings, preprocessing, edits)
            result.is_up_to_date = job.get_cached_record() is not None
        _add_operations(result, metadata, settings)
    except StatecastError as error:
        result.errors.append(error)
    return result


def estimate_memory_gb(run: Run, settings: Settings) -> float:
    """Estimate the peak memory for processing ``run`` under ``settings``, from its headers.

    It counts the float32 copies of the run, and the largest temporary array.
    """
    peak_size = 0
    for path in filter(None, (run.data, run.volume)) if run.is_image else ():
        with suppress(StatecastError):
            n_volumes, n_locations = images.read_run_size(path)
            # Grayordinates are copied for ICA, and for writing. Voxels are subsampled.
            n_copies = 1 + settings.write_denoised + (images.get_space_type(path) is Grayordinates)
            ica_size = (n_volumes + 4 * MAX_ORDER) * min(n_locations, MAX_ICA_SAMPLES)
            temporary_size = max(ica_size, 2 * MAX_ORDER * n_locations)
            peak_size = max(peak_size, n_copies * n_volumes * n_locations + temporary_size)
    return _LIBRARIES_GB + _RAW_LIBRARIES_GB * bool(run.raw_files) + 4 * peak_size / 2**30


def _check_images(metadata: RunMetadata, options: Preprocessing) -> None:
    run = metadata.run
    paths = [run.data] if run.is_image else []
    if metadata.needs_volume(options) or not run.is_cifti:
        paths += filter(None, (run.volume, run.mask))
    for path in paths:
        images.check_not_truncated(path)


def _add_operations(result: DryRunResult, metadata: RunMetadata, settings: Settings) -> None:
    run, options = metadata.run, settings.preprocessing
    noise = NoiseModel.create_empty(len(metadata.sample_mask))
    cleaning = plan_cleaning(metadata, noise, options, is_broadband=False)
    broadband = plan_cleaning(metadata, noise, options, is_broadband=True)
    result.errors += map(DataError, cleaning.errors + broadband.errors)
    result.n_volumes = len(metadata.sample_mask)
    if not metadata.timing.is_band_passed:
        result.degrees_of_freedom = cleaning.degrees_of_freedom.remaining
    if needs_ica(run, options):
        has_volume = not run.is_cifti or run.volume is not None
        result.operations.append("AROMA" if has_volume else "AROMA (temporal features only)")
    result.operations.append("time series")
    if settings.design.is_rest(run.task):
        result.operations.append("rest summary")
        return
    events = read_run_events(metadata, settings.design)
    if model := observed_maps.build_task_model(metadata, noise, settings, events):
        result.operations.append(f"{len(model.contrasts)} contrasts")
