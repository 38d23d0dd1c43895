"""ICA-AROMA on one scan."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.core import mixture
from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.data import Maps
from bidsapp.core.seeds import create_rng
from bidsapp.core.space import Space, Voxels
from bidsapp.denoise import aroma, ica
from bidsapp.denoise.smoothing import Smoother
from bidsapp.denoise.temporal import LinearProjection
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.errors import prefix_errors
from bidsapp.io import images
from bidsapp.io.template import load_template
from bidsapp.settings import Preprocessing
from bidsapp.workflows.participant.edited_labels import LabelEdits, merge_user_columns
from bidsapp.workflows.participant.outputs import AROMA_METRICS, ICA_COMPONENTS, ICA_MIXING
from bidsapp.workflows.participant.preprocessing import MASK_FILES
from bidsapp.workflows.participant.scan import Scan

logger = logging.getLogger(__name__)

_SMOOTHING_FWHM_MM = 6.0
_NO_VOLUME_MESSAGE = (
    "There is no volume in an MNI152 space, so AROMA has only its temporal features, and only "
    "high-frequency components are removed."
)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """The ``projection`` that removes a scan's noise components from its data and its confounds.

    ``is_aggressive`` tells whether the variance that they share with signal is removed too.
    ``n_components`` counts signal and noise components, and is None if ICA did not run.
    """

    projection: LinearProjection
    is_aggressive: bool = False
    n_components: int | None = None

    @classmethod
    def create_empty(cls, n_volumes: int) -> NoiseModel:
        """Return the model that removes nothing from a run of ``n_volumes``."""
        return cls(LinearProjection(np.empty((n_volumes, 0)), np.empty((0, n_volumes))))

    @property
    def n_noise_components(self) -> int | None:
        """The number of noise components, or None if ICA did not run."""
        return self.projection.time_courses.shape[1] if self.n_components else None

    @property
    def aggressive_time_courses(self) -> np.ndarray:
        """The ``(volumes, k)`` time courses that are fully removed, and cost degrees of freedom."""
        return self.projection.time_courses[:, : None if self.is_aggressive else 0]


def fit_noise_model(
    job: DerivativeJob, scan: Scan, options: Preprocessing, seed: int, edits: LabelEdits | None
) -> NoiseModel:
    """Run ICA-AROMA on a copy of ``scan`` with ``options`` and ``seed``, and return the model.

    ``edits`` override the classifier's labels. ``job`` writes the metrics, mixing matrix and maps.
    """
    run, repetition_time = scan.metadata.run, scan.metadata.timing.repetition_time
    rng = create_rng(seed, run.name)
    with prefix_errors(run.volume or run.data):
        mixing, maps = _decompose_scan(scan, options.ica_dimensionality, rng)
    masks = _load_aroma_masks(scan.space, options.aroma_masks)
    motion = scan.metadata.get_motion_parameters()
    features = aroma.compute_component_features(mixing, maps, motion, masks, repetition_time, rng)
    metrics, sidecar = aroma.classify_components(features), {"Rule": aroma.CLASSIFICATION_RULE}
    if masks is None:
        logger.warning("%s: %s", run.name, _NO_VOLUME_MESSAGE)
        sidecar["Limitation"] = _NO_VOLUME_MESSAGE
    if edits:
        metrics = edits.override_labels(metrics)
        logger.info("%s: using %d edited labels from %s", run.name, len(edits.rows), edits.path)
    job.write_output(AROMA_METRICS, merge_user_columns(job, run, metrics), sidecar)
    job.write_output(
        ICA_MIXING, pd.DataFrame(mixing, columns=[f"ic{n:03d}" for n in metrics.index])
    )
    job.write_output(
        ICA_COMPONENTS, Maps(maps, scan.space), extension=images.get_extension(scan.space)
    )

    is_noise = (metrics["label"] == "noise").to_numpy()
    _warn_if_single_label(run.name, is_noise)
    is_aggressive = options.denoising_method == "aggr"
    projection = aroma.create_noise_projection(mixing, is_noise, is_aggressive)
    return NoiseModel(projection, is_aggressive, len(is_noise))


def _decompose_scan(
    scan: Scan, order: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixing matrix and the thresholded maps. Voxels are smoothed first."""
    if isinstance(scan.space, Voxels):
        smoother = Smoother(scan.space, _SMOOTHING_FWHM_MM)
        components = ica.decompose_run(smoother.smooth_and_downsample(scan.values), order, rng)
        maps = smoother.smooth_voxels(components.weights @ scan.values)
        noise_sd = smoother.interpolate_samples(components.noise_sd)
    else:
        components = ica.decompose_run(scan.values.copy(), order, rng)
        maps, noise_sd = components.weights @ scan.values, components.noise_sd
    for component_map in maps:
        component_map[:] = mixture.threshold_map(divide_or_zero(component_map, noise_sd))
    return components.mixing, maps


def _load_aroma_masks(space: Space, directory: Path | None) -> aroma.AromaMasks | None:
    if not isinstance(space, Voxels):
        return None
    if directory is None:
        return load_template().resample_aroma_masks(space)
    return aroma.AromaMasks(*(images.read_mask(directory / name, space) for name in MASK_FILES))


def _warn_if_single_label(run_name: str, is_noise: np.ndarray) -> None:
    if is_noise.all() or not is_noise.any():
        effect = "Group analyses leave the run out." if is_noise.all() else "Nothing is removed."
        counts = f"{is_noise.sum()} of {len(is_noise)}"
        logger.warning("%s: %s components are noise. %s", run_name, counts, effect)
