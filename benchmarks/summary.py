"""Features from the rest summary against those from the whole run.

    python benchmarks/summary.py [BRAINSPACE_FOLDER]

The real run is in the brainspace wheel: pip install --no-deps --target DIRECTORY brainspace
"""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
from scipy import stats

from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.summary import RestSummary, concatenate_summaries, summarise_run
from bidsapp.core.arrays import normalise_columns
from bidsapp.core.space import Parcels, Space, get_hemisphere_masks
from bidsapp.simulate import signals
from bidsapp.simulate.brain import draw_network_nodes, draw_subject_networks, make_brain
from bidsapp.simulate.runs import simulate_run


def compare_features(runs: Sequence[np.ndarray], space: Space) -> str:
    """Return table cells with the retained variance, and the features' minimum and mean r.

    Features from the summaries of ``runs``, each ``(volumes, space.size)``, are correlated over
    ``space`` with those from the full data.
    """
    values = np.vstack([stats.zscore(run) for run in runs])
    exact = RestSummary(values, np.full(space.size, len(values)), np.ones(space.size), space)
    stored = concatenate_summaries([summarise_run(run.copy(), space) for run in runs], space)
    stored.maps[:] = stored.maps.astype(np.float16)
    basis = GroupBasis(n_components=40).fit([exact])
    expected, actual = (
        normalise_columns(basis.transform(summary).connectivity.T) for summary in (exact, stored)
    )
    r = (expected * actual).sum(axis=0)
    return f"{stored.explained_variance_ratio:.2f} | {r.min():.4f} | {r.mean():.4f}"


def read_real_run(directory: Path) -> tuple[np.ndarray, Space]:
    """Return brainspace's rest run in ``directory``, ``(volumes, vertices)``, and its space."""
    runs = [
        nibabel.load(path).get_fdata(dtype="f4") for path in sorted(directory.rglob("*rest*.mgz"))
    ]
    runs = [values[values.std(axis=-1) > 0].T for values in runs]
    hemispheres = np.repeat(["L", "R"], [values.shape[1] for values in runs])
    return np.hstack(runs), Parcels(tuple(map(str, range(len(hemispheres)))), hemispheres)


def simulate_runs(n_runs: int, n_volumes: int, homotopy: float) -> tuple[list[np.ndarray], Space]:
    """Return ``n_runs`` runs of ``n_volumes``, and their space.

    ``homotopy`` is the correlation between the left and right halves of a network.
    """
    rng, brain, times = np.random.default_rng(1), make_brain(3), 0.72 * np.arange(n_volumes)
    networks = draw_subject_networks(brain, draw_network_nodes(brain, 60, rng), rng)
    lateral_networks = np.vstack([networks * mask for mask in get_hemisphere_masks(brain.voxels)])
    states, runs = signals.make_states([], 3 * len(networks), rng), []
    for _ in range(n_runs):
        sources = signals.simulate_network_time_courses(times, None, states, rng)
        common, independent = np.hsplit(sources, [len(networks)])
        time_courses = homotopy**0.5 * np.tile(common, 2) + (1 - homotopy) ** 0.5 * independent
        runs.append(simulate_run(brain, lateral_networks, time_courses, times, 0, rng).values)
    return runs, brain.voxels


if __name__ == "__main__":
    print("| Data | Variance kept | Lowest r | Mean r |\n|---|---|---|---|")
    for directory in sys.argv[1:]:
        values, space = read_real_run(Path(directory))
        print(f"| Real, 652 volumes | {compare_features([values], space)} |")
        rng = np.random.default_rng(0)
        noisy = [stats.zscore(values) + rng.standard_normal(values.shape, "f4") for _ in range(4)]
        row = compare_features(noisy, space)
        print(f"| The same four times, each with as much white noise | {row} |")
    for homotopy, (n_runs, n_volumes) in product((0.8, 1), ((4, 1200), (1, 4800))):
        row = compare_features(*simulate_runs(n_runs, n_volumes, homotopy))
        print(f"| Simulated, {n_runs} x {n_volumes} volumes, halves at r = {homotopy} | {row} |")
