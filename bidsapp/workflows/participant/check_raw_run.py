"""A dry run of the preprocessing of a raw run, which reads only headers and sidecars."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bidsapp.denoise.confounds import DEEP_TISSUES
from bidsapp.engine.jobs import OutputDataset
from bidsapp.io import images, layout, raw_images
from bidsapp.io.datasets.records import Run
from bidsapp.io.datasets.timing import read_timing
from bidsapp.preprocess.confounds import compute_confounds
from bidsapp.settings import Settings
from bidsapp.workflows.participant.preprocess_run import preprocess_run
from bidsapp.workflows.participant.preprocess_t1w import preprocess_t1w
from bidsapp.workflows.participant.raw_outputs import CONFOUNDS
from bidsapp.workflows.participant.raw_series import attach_registration
from bidsapp.workflows.participant.raw_steps import check_registration
from bidsapp.workflows.participant.records import Registration
from bidsapp.workflows.participant.run_metadata import RunMetadata, read_image_metadata

_PLACEHOLDER_VOXELS = 20


def check_raw_run(
    dataset: OutputDataset, run: Run, settings: Settings
) -> tuple[RunMetadata, list[str]]:
    """Return the metadata of the raw ``run`` under ``settings``, and its preprocessing operations.

    If ``dataset`` has its preprocessing, the metadata's run has the transforms, and a failed
    registration raises its error. Otherwise it assumes no motion, and detects no dummy scans.
    """
    assert run.raw_files
    acquisition, t1w = raw_images.read_acquisition(run), run.raw_files.t1w
    if t1w:
        raw_images.check_t1w(t1w)
    for path in filter(None, [*acquisition.paths, run.raw_files.sbref, t1w]):
        images.check_not_truncated(path)
    operations = ["motion", *["slice timing"] * (acquisition.slice_shifts is not None)]
    operations += [f"{len(acquisition.paths)} echoes"] * bool(acquisition.echo_times)
    operations.append(f"registration {'through the' if t1w else 'without a'} T1w")
    if registrations := _find_registrations(dataset, run, settings):
        run = attach_registration(run, registrations)
        return read_image_metadata(run, settings.preprocessing), operations
    name = CONFOUNDS.template.format(source=layout.format_scan_prefix(run.entities, None))
    placeholder = _build_placeholder(acquisition.volume_count, read_timing(run).repetition_time)
    run = replace(run, confounds=dataset.root / name)
    return read_image_metadata(run, settings.preprocessing, placeholder), operations


def _find_registrations(dataset: OutputDataset, run: Run, settings: Settings) -> list[Registration]:
    anatomy = None
    if t1w := run.raw_files and run.raw_files.t1w:
        if not (anatomy := preprocess_t1w(dataset, run.subject, t1w, settings).get_cached_record()):
            return []
        check_registration(anatomy)
    record = preprocess_run(dataset, run, settings, anatomy).get_cached_record()
    return list(filter(None, [anatomy, record])) if record else []


def _build_placeholder(volume_count: int, repetition_time: float) -> pd.DataFrame:
    """Return the confounds of noise, which have the columns and the rank of the real ones."""
    rng = np.random.default_rng(0)
    values = rng.normal(100, 1, (volume_count, _PLACEHOLDER_VOXELS)).astype(np.float32)
    motion = rng.normal(0, 1e-5, (volume_count, 6)).cumsum(axis=0)
    masks = {name: np.arange(_PLACEHOLDER_VOXELS) % 3 == i for i, name in enumerate(DEEP_TISSUES)}
    return compute_confounds(values, motion, masks, repetition_time, 0)
