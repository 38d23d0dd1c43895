"""The group basis compared with nilearn's CanICA, on the same simulated runs and one core.

    python -m benchmarks.activation.basis

Both start from the runs' images in memory, so statecast's time includes its rest summaries.
Recovery is each simulated network's best correlation with a component, within each hemisphere.
"""

import time
import warnings
from collections.abc import Callable

import nibabel
import numpy as np
from nilearn.decomposition import CanICA
from threadpoolctl import threadpool_limits

from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.summary import summarise_run
from bidsapp.core.arrays import compute_correlation
from bidsapp.core.space import Voxels, get_hemisphere_masks
from bidsapp.simulate import signals
from bidsapp.simulate.brain import draw_network_nodes, draw_subject_networks, make_brain
from bidsapp.simulate.runs import simulate_run

type Runs = list[nibabel.Nifti1Image]
N_NETWORKS, N_COMPONENTS = 30, 40


def simulate_runs(
    voxel_size: float, n_subjects: int, n_volumes: int
) -> tuple[Runs, Voxels, np.ndarray]:
    """Return the runs of ``n_subjects`` subjects, their space, and their summed network maps.

    A run has ``n_volumes`` volumes, with voxels of ``voxel_size`` mm.
    """
    rng, brain, times = np.random.default_rng(5), make_brain(voxel_size), np.arange(n_volumes) * 1.0
    nodes, states = (
        draw_network_nodes(brain, N_NETWORKS, rng),
        signals.make_states([], N_NETWORKS, rng),
    )
    runs, true_networks, voxels = [], 0, brain.voxels
    for _ in range(n_subjects):
        networks = draw_subject_networks(brain, nodes, rng)
        time_courses = signals.simulate_network_time_courses(times, None, states, rng)
        volume = np.zeros((*voxels.mask.shape, n_volumes), "f4")
        volume[voxels.mask] = simulate_run(brain, networks, time_courses, times, 0, rng).values.T
        runs.append(nibabel.Nifti1Image(volume, voxels.affine))
        true_networks += networks
    return runs, voxels, true_networks


def fit_group_basis(runs: Runs, voxels: Voxels) -> np.ndarray:
    """Return statecast's ``(components, locations)`` maps of ``runs`` within ``voxels``."""
    masked = (np.ascontiguousarray(run.dataobj[voxels.mask].T) for run in runs)
    return (
        GroupBasis(n_components=N_COMPONENTS)
        .fit(summarise_run(run, voxels) for run in masked)
        .maps_
    )


def make_canica_method(**options: object) -> Callable[[Runs, Voxels], np.ndarray]:
    """Return a function like ``fit_group_basis`` that fits CanICA with ``options``."""

    def fit_canica(runs: Runs, voxels: Voxels) -> np.ndarray:
        mask = nibabel.Nifti1Image(voxels.mask.astype("u1"), voxels.affine)
        return CanICA(mask, N_COMPONENTS, random_state=0, **options).fit(runs).components_

    return fit_canica


METHODS = {
    "statecast": fit_group_basis,
    "CanICA": make_canica_method(),
    "CanICA, one start, no smoothing, no threshold": make_canica_method(
        n_init=1, smoothing_fwhm=None, threshold=None
    ),
}

if __name__ == "__main__":
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    print("| Runs | Method | s | Mean recovery | Lowest |")
    for size in (6, 20, 200), (3, 12, 600):
        images, space, true_networks = simulate_runs(*size)
        for name, method in METHODS.items():
            start_time = time.perf_counter()
            maps = method(images, space)
            seconds, masks = time.perf_counter() - start_time, get_hemisphere_masks(space)
            r = np.array(
                [
                    abs(compute_correlation(true_networks[:, s].T, maps[:, s].T)).max(axis=1)
                    for s in masks
                ]
            )
            label = "{} mm, {} subjects, {} volumes".format(*size)
            print(
                f"| {label} | {name} | {seconds:.1f} | {r.mean():.3f} | {r.min():.3f} |", flush=True
            )
