"""A raw BIDS dataset: a T1w and moving BOLD runs in scanner space, without derivatives."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from bidsapp.core.data import Maps
from bidsapp.core.progress import track_progress
from bidsapp.core.seeds import create_rng
from bidsapp.core.space import Voxels
from bidsapp.denoise.confounds import get_motion_parameters
from bidsapp.io import files, images
from bidsapp.io.derivatives import get_sidecar_path
from bidsapp.io.entities import Entities, format_entities, get_func_directory
from bidsapp.preprocess.interpolation import evaluate_spline
from bidsapp.preprocess.transforms import build_transform
from bidsapp.preprocess.volume import Volume
from bidsapp.simulate import bids_layout
from bidsapp.simulate.head import Head, build_bold_contrast, build_t1w_contrast, draw_head
from bidsapp.simulate.options import SimulationOptions
from bidsapp.simulate.runs import NOISE_SD, SimulatedRun
from bidsapp.simulate.simulator import TRUTH_DIRECTORY, Simulator

_PITCH_RADIANS = 0.2


def write_raw(root: Path, options: SimulationOptions) -> None:
    """Write the raw dataset that ``options`` describes to ``root``."""
    simulator, subjects = bids_layout.create_dataset(root, options)
    t1w_contrast = build_t1w_contrast().limit_resolution(options.voxel_size / 2)
    bold_contrast = build_bold_contrast().limit_resolution(options.voxel_size)
    for subject in track_progress("Simulating subjects", subjects):
        rng = create_rng(options.random_seed, f"head {subject}")
        head, networks = draw_head(rng), simulator.draw_networks(subject)
        fine_grid = head.create_grid(options.voxel_size / 2)
        t1w = head.render_image(t1w_contrast, fine_grid).values.reshape(1, -1)
        _write_image(root / f"sub-{subject}/anat/sub-{subject}_T1w.nii.gz", t1w, fine_grid, rng)
        mean_image = head.render_image(bold_contrast, fine_grid)
        for entities in bids_layout.list_runs(subject, options):
            _write_run(simulator, entities, networks, head, mean_image)


def _write_run(
    simulator: Simulator, entities: Entities, networks: np.ndarray, head: Head, mean_image: Volume
) -> None:
    """Slices are interleaved. The true time courses refer to the middle of the acquisition."""
    options, name = simulator.options, format_entities(entities)
    grid = head.create_grid(options.voxel_size, _PITCH_RADIANS)
    slice_count, repetition_time = grid.mask.shape[2], options.repetition_time
    order = np.r_[0:slice_count:2, 1:slice_count:2]
    slice_times = (np.argsort(order) * repetition_time / slice_count).round(4)
    start_time = float(slice_times.max() / 2)
    run = bids_layout.generate_run(simulator, entities, networks, start_time)
    motion = get_motion_parameters(run.confounds)
    offsets = (slice_times - start_time) / repetition_time
    values = _scan_run(simulator.brain.voxels, run, head, mean_image, grid, offsets)
    path = simulator.root / get_func_directory(entities) / f"{name}_bold.nii.gz"
    _write_image(
        path, values, grid, create_rng(options.random_seed, f"noise {name}"), repetition_time
    )
    files.write_json(get_sidecar_path(path), {"SliceTiming": slice_times.tolist()})
    truth = {
        "motion": motion,
        "motion_centre": head.centre,
        "template_coordinates": head.map_to_template(grid.coordinates).astype(np.float32),
    }
    files.write_arrays(simulator.root / TRUTH_DIRECTORY / f"{name}_scanner.npz", truth)


def _scan_run(
    brain: Voxels,
    run: SimulatedRun,
    head: Head,
    mean_image: Volume,
    grid: Voxels,
    offsets: np.ndarray,
) -> np.ndarray:
    """Return ``(volumes, voxels)`` on ``grid``, with slices ``offsets`` repetition times late.

    The anatomy moves with the head. The maps of the networks and artefacts are smooth and weak, so
    that moving them would change far less than the noise.
    """
    motion = get_motion_parameters(run.confounds)
    poses = (np.linalg.inv(build_transform(parameters, head.centre)) for parameters in motion)
    values = np.array([evaluate_spline(mean_image, grid.coordinates, pose) for pose in poses])
    points, slices = (
        head.map_to_template(grid.coordinates),
        values.reshape(len(values), -1, len(offsets)),
    )
    for maps, time_courses in _list_sources(run):
        volumes = (Volume(brain.unmask(source_map), brain.affine) for source_map in maps)
        scanned = np.array([evaluate_spline(volume, points) for volume in volumes])
        spline = CubicSpline(indices := np.arange(len(values)), time_courses)
        for index, offset in enumerate(offsets):
            shifted = spline((indices + offset).clip(0, indices[-1])).astype(np.float32)
            slices[:, :, index] += shifted @ scanned[:, index :: len(offsets)]
    values[: bids_layout.N_DUMMIES] *= np.linspace(1.3, 1.1, bids_layout.N_DUMMIES)[:, None]
    return values


def _list_sources(run: SimulatedRun) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for source in "network", "artefact":
        yield run.truth[f"{source}_maps"], run.truth[f"{source}_courses"]


def _write_image(
    path: Path,
    values: np.ndarray,
    grid: Voxels,
    rng: np.random.Generator,
    repetition_time: float | None = None,
) -> None:
    noisy = np.abs(values + NOISE_SD * rng.standard_normal(values.shape, np.float32))
    images.write_maps(path, Maps(noisy.round().astype(np.int16), grid), repetition_time)
