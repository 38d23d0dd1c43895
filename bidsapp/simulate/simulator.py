"""The simulator, which holds what all subjects share: the brain, network nodes and states."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.core.data import Maps
from bidsapp.core.seeds import create_rng
from bidsapp.io import files, images
from bidsapp.io.entities import Entities, format_entities
from bidsapp.io.spaces import space_to_arrays
from bidsapp.simulate import signals
from bidsapp.simulate.brain import draw_network_nodes, draw_subject_networks, make_brain
from bidsapp.simulate.grayordinates import Projection, make_projection
from bidsapp.simulate.options import SimulationOptions
from bidsapp.simulate.runs import SimulatedRun, simulate_run

TRUTH_DIRECTORY = Path("sourcedata", "truth")


class Simulator:
    """Simulates runs of the dataset at ``root``, with task states for ``conditions``.

    Construction writes ``options`` to the ground-truth directory.
    """

    def __init__(self, root: Path, options: SimulationOptions, conditions: Sequence[str]) -> None:
        self.root, self.options = root, options
        rng = create_rng(options.random_seed, "world")
        self.brain = make_brain(options.voxel_size)
        self.nodes = draw_network_nodes(self.brain, options.networks, rng)
        self.states = signals.make_states(conditions, options.networks, rng)
        files.write_json(root / TRUTH_DIRECTORY / "options.json", asdict(options))

    @cached_property
    def projection(self) -> Projection:
        """The projection from the brain's voxels to grayordinates."""
        return make_projection(self.brain, self.options.voxel_size)

    def draw_networks(self, subject: str) -> np.ndarray:
        """Return the ``(networks, voxels)`` maps of ``subject``, whose label seeds them."""
        rng = create_rng(self.options.random_seed, subject)
        return draw_subject_networks(self.brain, self.nodes, rng)

    def generate_run(
        self, entities: Entities, networks: np.ndarray, start_time: float, n_dummies: int
    ) -> tuple[SimulatedRun, pd.DataFrame | None]:
        """Return the run named by ``entities`` and its events, and write its ground truth.

        The events are None for rest. ``networks`` are the subject's maps, ``start_time`` is the
        time of the first volume in seconds, and the first ``n_dummies`` volumes are
        non-steady-state.
        """
        options, is_rest, events = self.options, entities["task"] == "rest", None
        run_name, repetition_time = format_entities(entities), options.repetition_time
        rng = create_rng(options.random_seed, run_name)
        n_volumes = options.rest_volumes if is_rest else options.task_volumes
        times = start_time + repetition_time * np.arange(n_volumes)
        if not is_rest:
            events = signals.draw_events(list(self.states), n_volumes * repetition_time, rng)
        time_courses = signals.simulate_network_time_courses(times, events, self.states, rng)
        run = simulate_run(self.brain, networks, time_courses, times, n_dummies, rng)
        if not is_rest:
            activations = np.array([state.activation for state in self.states.values()])
            run.truth["state_names"] = np.array(list(self.states))
            activation_maps = activations @ run.truth["network_maps"]
            run.truth["activation_maps"] = activation_maps.astype(np.float32)
        truth = run.truth | space_to_arrays(self.brain.voxels)
        if options.cifti:
            truth["grayordinate_voxels"] = self.projection.voxels
        files.write_arrays(self.root / TRUTH_DIRECTORY / f"{run_name}_truth.npz", truth)
        return run, events

    def write_volume(self, path: Path, values: np.ndarray) -> None:
        """Write ``(volumes, voxels)`` ``values`` to ``path`` as int16 NIfTI."""
        rounded = Maps(values.round().astype(np.int16), self.brain.voxels)
        images.write_maps(path, rounded, self.options.repetition_time)

    def write_cifti(self, path: Path, values: np.ndarray) -> None:
        """Write ``(volumes, voxels)`` ``values`` to ``path``, projected to CIFTI."""
        images.write_maps(path, self.projection(values), self.options.repetition_time)

    def write_mask(self, path: Path) -> None:
        """Write the brain mask to ``path`` as NIfTI."""
        voxels = self.brain.voxels
        images.write_maps(path, Maps(np.ones((1, voxels.size), np.uint8), voxels))
