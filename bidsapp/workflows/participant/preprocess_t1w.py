"""The step that registers a subject's raw T1w to the template, once for all of its runs."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import StatecastError
from bidsapp.io import nifti, raw_images, transform_files
from bidsapp.io.entities import format_entities, get_func_directory, parse_entities
from bidsapp.io.template import load_anatomy
from bidsapp.settings import Settings
from bidsapp.workflows.participant import raw_outputs
from bidsapp.workflows.participant.raw_steps import RegistrationStep, convert_to_maps, sample_volume
from bidsapp.workflows.participant.records import RegistrationMetadata

STEP = "anatomy"

_LIBRARIES_GB = 0.8
_ANTIALIAS_SIGMA = 1.0
"""In mm: half a voxel of the template."""


def preprocess_t1w(
    dataset: OutputDataset, subject: str, path: Path, settings: Settings
) -> Step[RegistrationMetadata]:
    """Declare the step that registers the T1w of ``subject`` at ``path`` into ``dataset``.

    Of ``settings``, only the stage matters.
    """

    def declare_step() -> Step[RegistrationMetadata]:
        entities = parse_entities(path) | {"sub": subject}
        source = get_func_directory(entities).with_name("anat") / format_entities(entities)
        fields = {"source": source.as_posix(), "moving": "T1w"}
        job = DerivativeJob(dataset, STEP, {"sub": subject}, {}, [path], **fields)
        return JobStep(job, partial(_write_outputs, job, path), RegistrationMetadata)

    return RegistrationStep(dataset, declare_step, settings.resources.stage)


def estimate_t1w_memory_gb(path: Path) -> float:
    """Estimate the peak memory for the T1w at ``path``: three float32 copies while it is read."""
    with suppress(StatecastError):
        return _LIBRARIES_GB + 12 * nifti.read_space(path).mask.size / 2**30
    return _LIBRARIES_GB


def _write_outputs(job: DerivativeJob, path: Path) -> RegistrationMetadata:
    from bidsapp.preprocess.registration import T1W_VOXEL_SIZE, normalise_t1w  # Imports numba.

    raw_images.check_t1w(path)
    t1w, template = raw_images.read_mean_volume(path).downsample(T1W_VOXEL_SIZE), load_anatomy()
    result, grid = normalise_t1w(t1w, template), template.brain.get_full_space()
    score, failure = round(result.linear.score, 3), result.linear.describe_failure()
    sidecar = {"RegistrationScore": score, "RegistrationFailure": failure, "SkullStripped": False}
    points = result.warp.map_points(grid.coordinates)
    normalised = sample_volume(result.corrected.smooth(_ANTIALIAS_SIGMA), points, grid)
    job.write_output(raw_outputs.NORMALISED_T1W, normalised, sidecar)
    if failure:
        error = (
            f"{path} failed its registration to the template: {failure}. See the subject's report. "
            'Correct the image, or select another with a filter file\'s "t1w" entry.'
        )
        return RegistrationMetadata(source=path.name, score=score, error=error)
    job.write_output(raw_outputs.CORRECTED_T1W, convert_to_maps(result.corrected), sidecar)
    job.write_output(raw_outputs.WARP, transform_files.encode_warp(result.warp))
    return RegistrationMetadata(source=path.name, score=score)
