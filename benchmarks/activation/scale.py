"""Time, memory and size at the paper's scale: 91,282 grayordinates and 25 maps, on one core.

    python -m benchmarks.activation.scale DIRECTORY [training] [command] [--models NAME ...]

``training`` fits 20 and 200 subjects' simulated features, read from files as the group level reads
them. ``command`` runs the command line on four subjects with four rest runs of 1200 volumes.
DIRECTORY needs 25 GB.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bidsapp.activation.estimator import MapModel
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.scores import compute_paired_correlations
from bidsapp.core.data import Maps
from bidsapp.core.lazy_sequence import LazySequence
from bidsapp.core.space import Grayordinates
from bidsapp.io import features, files, images
from bidsapp.registry import ACTIVATION_MODELS
from bidsapp.simulate.brain import make_brain
from bidsapp.simulate.grayordinates import make_projection
from bidsapp.workflows.activation.models import get_map_spec

N_FEATURES, N_MAPS, N_NETWORKS, N_SUBJECTS = 100, 25, 40, 200
LOADINGS = np.random.default_rng(0).standard_normal((N_MAPS, N_FEATURES), "f4") / 10


@cache
def get_hcp_space() -> Grayordinates:
    """Return a space with HCP's 91,282 grayordinates."""
    return make_projection(make_brain(2), 2).space


def simulate_networks(n_networks: int, rng: np.random.Generator) -> np.ndarray:
    """Return ``n_networks`` smooth, symmetric, sparse maps, displaced at random by ``rng``."""
    points = get_hcp_space().coordinates.astype("f4")
    points[:, 0] = np.abs(points[:, 0])
    group_rng = np.random.default_rng(1)
    waves, phases = group_rng.standard_normal((3, 200), "f4") / 20, group_rng.uniform(0, 7, 200)
    shifted = points + 3 * rng.standard_normal(3, "f4")
    cosines = np.cos(shifted @ waves + phases, dtype="f4")
    fields = group_rng.standard_normal((n_networks, 200), "f4") @ cosines.T
    return (fields / 10 - 1).clip(0) * 4


def write_features(directory: Path) -> None:
    """Write each subject's features and maps to ``directory``, unless they exist."""
    space = get_hcp_space()
    for index in range(N_SUBJECTS + 1):
        if not (path := directory / f"{index}_maps.npz").exists():
            rng = np.random.default_rng(index)
            noise = 0.5 * rng.standard_normal((N_FEATURES + N_MAPS + 1, space.size), "f4")
            networks = simulate_networks(N_FEATURES, rng)
            observed = networks + noise[:N_FEATURES]
            rest = RestFeatures(observed, np.exp(noise[-1] / 4), observed / 12, space)
            files.write_arrays(directory / f"{index}_rest.npz", features.features_to_arrays(rest))
            maps = LOADINGS @ networks + 1.5 * noise[N_FEATURES:-1]
            files.write_arrays(path, features.observed_to_arrays(maps))


def measure_training(directory: Path, name: str, n_subjects: int) -> str:
    """Fit the model ``name`` to ``n_subjects`` subjects in ``directory``; return a table row.

    Call it in a separate process, so that the peak memory is this model's.
    """
    model: MapModel = get_map_spec(name).get_estimator_class()()
    space = get_hcp_space()
    read_features = partial(features.read_features, space=space, with_modes=model.requires_modes)
    rest = LazySequence(read_features, [directory / f"{n}_rest.npz" for n in range(n_subjects)])
    paths = [directory / f"{n}_maps.npz" for n in range(n_subjects)]
    if name == "nn":
        __import__("torch").set_num_threads(1)
    threadpool_limits(1)
    start_time, model_path = time.process_time(), directory / f"{name}.npz"
    model.fit(rest, LazySequence(features.read_observed_maps, paths))
    basis = {"basis": np.zeros((N_FEATURES, space.size), "f4")}
    files.write_arrays(model_path, model.to_arrays() | basis)
    seconds = time.process_time() - start_time
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    observed = features.read_observed_maps(directory / f"{N_SUBJECTS}_maps.npz")
    test_subject = read_features(directory / f"{N_SUBJECTS}_rest.npz")
    predictions = model.predict(test_subject), model.group_mean_
    scores = " | ".join(
        f"{compute_paired_correlations(observed, maps).mean():.3f}" for maps in predictions
    )
    sizes = f"{peak / 2**20:.2f} | {model_path.stat().st_size / 2**20:.0f}"
    return f"| {name} | {n_subjects} | {seconds:.0f} | {sizes} | {scores} |"


def write_study(root: Path) -> None:
    """Write four subjects' rest runs and task maps under ``root``."""
    space = get_hcp_space()
    for index in range(1, 5):
        rng, func = np.random.default_rng(index), root / f"sub-{index}" / "func"
        networks = simulate_networks(N_NETWORKS, rng)
        halves = np.vstack([networks * (space.hemispheres == hemisphere) for hemisphere in "LR"])
        for run in range(1, 5):
            time_courses = rng.standard_normal((3, 1200, N_NETWORKS), "f4")
            values = np.hstack(time_courses[0] + time_courses[1:]) @ halves / 6
            values += 100 + rng.standard_normal(values.shape, "f4")
            name = f"sub-{index}_task-rest_run-{run}_space-fsLR_den-91k_bold"
            images.write_maps(func / f"{name}.dtseries.nii", Maps(values, space), 0.72)
            files.write_json(func / f"{name}.json", {"RepetitionTime": 0.72})
        maps = LOADINGS[:, :N_NETWORKS] @ networks + rng.standard_normal((N_MAPS, space.size), "f4")
        for map_index, values in enumerate(maps):
            name = f"sub-{index}_task-many_space-fsLR_contrast-c{map_index}_stat-z_statmap"
            images.write_maps(func / f"{name}.dscalar.nii", Maps(values[None], space))


def time_command(*arguments: object) -> float:
    """Run the command line with ``arguments``, and return its wall time in seconds."""
    start_time = time.perf_counter()
    command = [sys.executable, "run.py", *map(str, arguments), "--nprocs", "1", "--no-reports"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - start_time


def time_commands(directory: Path, models: list[str]) -> None:
    """Print the times to train and apply ``models`` on a study in ``directory``."""
    bids, out = directory / "bids", directory / "out"
    if not bids.exists():
        write_study(bids)
    time_command(bids, out, "participant", "--confounds", "none", "--denoising-method", "none")
    options = "--analysis", "activation", "--test-label", 4, "--activation-model", *models
    seconds = time_command(bids, out, "group", *options)
    print(f"group, with one subject held out: {seconds:.0f} s")
    for name in models:
        model, times = out / "group" / "models" / name, []
        for _ in range(3):
            (out / "sub-4" / "log" / f"sub-4_{name}.json").unlink()
            times.append(
                time_command(bids, out, "participant", "--participant-label", 4, "--model", model)
            )
        size = sum(path.stat().st_size for path in model.iterdir()) / 2**20
        print(
            f"participant --model {name}: {np.median(times):.1f} s, from {size:.0f} MB", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("benchmarks", nargs="*", default=["training", "command"])
    parser.add_argument("--models", nargs="+", default=list(ACTIVATION_MODELS))
    parser.add_argument("--subjects", nargs="+", type=int, default=[20, N_SUBJECTS])
    arguments = parser.parse_args()
    if "training" in arguments.benchmarks:
        write_features(arguments.directory)
        print("| Model | Subjects | CPU s | Peak GB | MB model_path | r | r of the mean |")
        jobs = [
            (arguments.directory, name, n) for name in arguments.models for n in arguments.subjects
        ]
        for job in jobs:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(measure_training, job), flush=True)
    if "command" in arguments.benchmarks:
        time_commands(arguments.directory, arguments.models)
