"""Observed task maps: contrast estimates for each run, then a subject's z-maps for a task."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsapp.core.arrays import transform_in_place
from bidsapp.core.data import Maps
from bidsapp.core.serialisation import encode
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import filter_by_output, list_paths
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import format_list, prefix_errors
from bidsapp.glm.contrasts import parse_contrast
from bidsapp.glm.design import HRF_MODEL
from bidsapp.glm.noise_model import NOISE_MODEL
from bidsapp.glm.zmaps import TaskModel, compute_fixed_effects_z
from bidsapp.io import images, layout
from bidsapp.io.entities import to_distinct_labels
from bidsapp.io.summaries import maps_to_arrays, read_stored_maps
from bidsapp.settings import Settings
from bidsapp.workflows.participant import results, versions
from bidsapp.workflows.participant.components import NoiseModel
from bidsapp.workflows.participant.outputs import ESTIMATES, OBSERVED_MAP
from bidsapp.workflows.participant.records import ProcessedRun
from bidsapp.workflows.participant.run_metadata import RunMetadata
from bidsapp.workflows.participant.scan import Scan

logger = logging.getLogger(__name__)

STEP = "zmaps"


def build_task_model(
    metadata: RunMetadata, noise: NoiseModel, settings: Settings, events: pd.DataFrame | None
) -> TaskModel | None:
    """Return the GLM of ``events`` for the run in ``metadata``, after removal of ``noise``.

    ``settings`` give the contrasts and confounds. Returns None, and logs the reason, if the run
    has no events or is already band-passed.
    """
    run, sample_mask = metadata.run, metadata.sample_mask
    if events is None or metadata.timing.is_band_passed:
        reason = (
            "its input is already band-passed" if run.events else "it has no events; see --raw-dir"
        )
        logger.info("%s gets no z-maps: %s.", run.name, reason)
        return None
    contrasts = {name: parse_contrast(expression) for name, expression in settings.design.contrast}
    defaults = {**run.contrasts, **{c: {c: 1.0} for c in sorted(set(events.condition)) if c}}
    regressors = metadata.build_regressors(settings.preprocessing.confounds, tissue_means=False)
    residuals = noise.projection.compute_residuals(regressors.to_numpy(float))
    nuisance = np.hstack([residuals, noise.aggressive_time_courses])
    with prefix_errors(run.events):
        model = TaskModel(metadata.times, events, nuisance, sample_mask, contrasts or defaults)
    if model.inestimable_contrasts:
        logger.warning(
            "%s gives no estimate of %s: its conditions are censored, or coincide with others.",
            *(run.name, format_list(model.inestimable_contrasts)),
        )
    return model


def write_estimates(
    job: DerivativeJob, scan: Scan, noise: NoiseModel, model: TaskModel
) -> list[float]:
    """Remove ``noise`` from ``scan`` in place, fit ``model``, and write estimates through ``job``.

    Effects are in percent of the baseline. Returns each contrast's degrees of freedom.
    """
    if noise.n_noise_components:
        transform_in_place(noise.projection.compute_residuals, scan.values)
    effects, variances, degrees_of_freedom = model.estimate_effects(scan.values)
    to_percent = 100 / np.fmax(scan.baseline, 1)  # Puts runs on one scale, as in nilearn.
    stacked = Maps(np.vstack([effects * to_percent, variances * to_percent**2]), scan.space)
    sidecar = {
        "Contrasts": list(model.contrasts),
        "DegreesOfFreedom": (rounded_dof := degrees_of_freedom.round(1).tolist()),
        "HighPassCutoffHz": round(model.high_pass_hz, 6),
        "Modulated": model.is_modulated,
    }
    job.write_output(ESTIMATES, maps_to_arrays(stacked), sidecar)
    return rounded_dof


def combine_runs(
    dataset: OutputDataset, entities: dict[str, str], runs: Sequence[ProcessedRun]
) -> Step[None] | None:
    """Declare the step that writes fixed-effects z-maps over ``runs`` into ``dataset``.

    ``entities`` name their subject and task, and contrasts are matched by name. Failed runs are
    omitted, and None is returned if all failed. A run whose components are all noise is included
    only if there is no other.
    """
    if not (runs := [run for run in runs if not run.error]):
        return None
    fitted = filter_by_output(runs, ESTIMATES)
    fitted = [run for run in fitted if not results.is_all_noise(run)] or fitted
    preprocessing, inputs = runs[0].metadata.preprocessing, list_paths(fitted, ESTIMATES)
    job_settings = {"hrf_model": HRF_MODEL, "noise_model": NOISE_MODEL, **encode(preprocessing)}
    job_settings[versions.VERSION_KEY] = versions.STEP_VERSIONS[STEP]
    scan = layout.format_scan_prefix(entities, preprocessing.space)
    fields = {"scan": scan, "on_atlas": runs[0].metadata.atlas_suffix}
    job = DerivativeJob(dataset, STEP, entities, job_settings, inputs, **fields)

    def write_z_maps() -> None:
        keys = [run.compute_validity_key(["contrast", "write_denoised"]) for run in fitted]
        job.retain_outputs(OBSERVED_MAP.role, " ".join(keys))
        weights = {name: w for run in fitted for name, w in run.metadata.contrasts.items()}
        with prefix_errors(f"sub-{entities['sub']}, task {entities['task']}"):
            labels = to_distinct_labels(weights)
            z_maps = _compute_z_maps(fitted) if weights else {}
        for name, z_map in z_maps.items():
            sidecar = {"Contrast": name, "ConditionWeights": weights[name]}
            extension = images.get_extension(z_map.space)
            job.write_output(
                OBSERVED_MAP, z_map, sidecar, contrast=labels[name], extension=extension
            )

    return JobStep(job, write_z_maps)


def _compute_z_maps(runs: Sequence[ProcessedRun]) -> dict[str, Maps]:
    """Return the z-map of each contrast of ``runs``, on the grid of the first run."""
    stored = [read_stored_maps(run.get_path(ESTIMATES)) for run in runs]
    grid = stored[0].space.get_full_space()
    space = grid.select_locations(np.any([m.space.find_indices(grid) >= 0 for m in stored], axis=0))
    estimates: dict[str, list[tuple[np.ndarray, np.ndarray, float]]] = {}
    for run, maps in zip(runs, stored, strict=True):
        effects, variances = np.split(maps.resample_to(space), 2)
        rows = zip(effects, variances, run.metadata.degrees_of_freedom, strict=True)
        for name, row in zip(run.metadata.contrasts, rows, strict=True):
            estimates.setdefault(name, []).append(row)
    return {
        name: Maps(compute_fixed_effects_z(*map(np.array, zip(*rows, strict=True)))[None], space)
        for name, rows in estimates.items()
    }
