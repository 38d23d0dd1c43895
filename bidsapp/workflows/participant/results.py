"""Reading the participant level's outputs through its job records."""

from collections.abc import Sequence

import numpy as np

from bidsapp.activation.summary import RestSummary, concatenate_summaries
from bidsapp.core.data import Series
from bidsapp.core.space import Space, resample_values
from bidsapp.errors import prefix_errors
from bidsapp.io import images, tables
from bidsapp.io.output_specs import OutputSpec
from bidsapp.io.summaries import read_summary
from bidsapp.workflows.participant.outputs import AROMA_METRICS, QUALITY, REST_SUMMARY, TIMESERIES
from bidsapp.workflows.participant.records import ProcessedRun


def load_series(
    run: ProcessedRun, space: Space | None = None, spec: OutputSpec = TIMESERIES
) -> Series:
    """Load the parcel series of type ``spec`` of ``run``, in the order of ``space`` if given."""
    path, metadata = run.get_path(spec), run.metadata
    values, parcels = images.read_parcels(path)
    if space is not None:
        with prefix_errors(path):
            values = resample_values(values, parcels, space)
    start_time = metadata.start_time + metadata.dummy_count * metadata.repetition_time
    return Series(values, space or parcels, metadata.repetition_time, start_time)


def read_input_times(run: ProcessedRun) -> np.ndarray:
    """Return the time in seconds of every input volume of ``run``, including dummy scans."""
    quality, metadata = tables.read_numbers(run.get_path(QUALITY)), run.metadata
    n_volumes = metadata.dummy_count + int(quality["dof_volumes"].item())
    return metadata.start_time + metadata.repetition_time * np.arange(n_volumes)


def is_all_noise(run: ProcessedRun) -> bool:
    """Return whether every independent component of ``run`` was labelled noise, and removed."""
    if not run.get_paths(AROMA_METRICS):
        return False
    quality = tables.read_numbers(run.get_path(QUALITY))
    return bool(quality["n_noise_components"].item() == quality["n_components"].item())


def load_rest_summary(
    runs: Sequence[ProcessedRun], space: Space | None = None, with_maps: bool = True
) -> RestSummary:
    """Load the joint summary of one subject's rest ``runs``, in ``space`` or the first run's.

    Unless ``with_maps`` is true, the principal maps are not read.
    """
    paths = [run.get_path(REST_SUMMARY) for run in runs]
    summaries = [read_summary(path, with_maps) for path in paths]
    with prefix_errors(paths[0]):
        return concatenate_summaries(summaries, space or summaries[0].space)
