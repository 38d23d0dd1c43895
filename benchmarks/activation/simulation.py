"""Four simulated scenarios, which differ in the information that rest has about task maps.

Rest is simulated as time series, and goes through the real feature pipeline. There are more
networks than components, signal that only the task shows, and a retest. The constants were set on
the group mean, the GLM and the retest alone. They are frozen: never tune them for a model.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.cifti2 import BrainModelAxis

from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.summary import RestSummary, summarise_run
from bidsapp.core.seeds import create_rng
from bidsapp.core.space import Grayordinates
from bidsapp.core.sphere import compute_left_sphere, count_sphere_vertices

SCENARIOS = ("mixed", "warp", "amplitude", "null")

N_NETWORKS, N_TASK_ONLY, NODES, NODE_RADIUS = 60, 20, 3, 0.13  # Lengths are in radians.
WARP_SD, GAIN_SD, NETWORK_GAIN_SD = 0.065, 0.3, 0.25
HOMOTOPY, REST_NOISE = 0.6, 1.0
# In SDs of the networks' contribution to a map.
TASK_ONLY, SUBJECT_SIGNAL, TASK_NOISE = 0.5, 0.45, 1.15


@dataclass(frozen=True)
class Subject:
    """A rest summary, with ``(maps, locations)`` task maps from two sessions."""

    rest: RestSummary
    maps: np.ndarray
    retest: np.ndarray


class Simulation:
    """A population with ``n_maps`` task maps and ``n_volumes`` rest volumes, drawn from ``seed``.

    The ``scenario`` ``warp`` displaces each subject's networks, ``amplitude`` scales them, and
    ``mixed`` does both. ``null`` does both too, but independently at rest and in the task.
    ``n_divisions`` sets the resolution of the mesh.
    """

    def __init__(
        self, scenario: str, seed: int, n_maps: int = 8, n_divisions: int = 14, n_volumes: int = 400
    ) -> None:
        self.scenario, self.seed, self.n_volumes = scenario, seed, n_volumes
        sphere, rng = (
            compute_left_sphere(count_sphere_vertices(n_divisions)),
            create_rng(seed, "world"),
        )
        vertices = np.flatnonzero(sphere[:, 0] < 0.85)  # Excludes the medial wall.
        left, right = (
            BrainModelAxis.from_surface(vertices, len(sphere), f"CORTEX_{side}")
            for side in ("LEFT", "RIGHT")
        )
        self.space, self.points = Grayordinates.from_layout(left + right), sphere[vertices]
        self.nodes = _normalise_vectors(
            rng.standard_normal(((N_NETWORKS + N_TASK_ONLY) * NODES, 3))
        )
        loadings = rng.standard_normal((n_maps, N_NETWORKS + N_TASK_ONLY))
        loadings += 0.7 * rng.standard_normal(loadings.shape[1])  # Contrasts resemble each other.
        loadings[:, N_NETWORKS:] *= TASK_ONLY * (N_NETWORKS / N_TASK_ONLY) ** 0.5
        shared = loadings[:, :N_NETWORKS] @ self._compute_networks(self.points)[:N_NETWORKS]
        self.loadings = loadings / shared.std(axis=1, keepdims=True)

    def simulate_subject(self, index: int) -> Subject:
        """Return the subject at ``index``, which is the same on every call."""
        rng = create_rng(self.seed, f"subject {index}")
        rest_networks = [self._draw_subject_networks(rng) for _ in "LR"]
        task_networks = (
            [self._draw_subject_networks(rng) for _ in "LR"]
            if self.scenario == "null"
            else rest_networks
        )
        signal = self.loadings @ np.hstack(task_networks) + SUBJECT_SIGNAL * self._draw_map_noise(
            0.2, rng
        )
        maps, retest = (signal + TASK_NOISE * self._draw_map_noise(0.07, rng) for _ in range(2))
        return Subject(
            self._simulate_rest(rest_networks, rng), maps.astype("f4"), retest.astype("f4")
        )

    def _draw_subject_networks(self, rng: np.random.Generator) -> np.ndarray:
        """Return one hemisphere's ``(networks, vertices)`` maps."""
        warp = WARP_SD * (self.scenario != "amplitude") * self._draw_fields(3, 0.35, rng).T
        gains = GAIN_SD * self._draw_fields(1, 0.25, rng)
        gains = gains + NETWORK_GAIN_SD * rng.standard_normal((N_NETWORKS + N_TASK_ONLY, 1))
        return self._compute_networks(_normalise_vectors(self.points + warp)) * np.exp(
            gains * (self.scenario != "warp")
        )

    def _compute_networks(self, points: np.ndarray) -> np.ndarray:
        nodes = np.exp((self.nodes @ points.T - 1) / NODE_RADIUS**2)
        return nodes.reshape(-1, NODES, len(points)).sum(axis=1)

    def _simulate_rest(self, networks: list[np.ndarray], rng: np.random.Generator) -> RestSummary:
        shared, *unilateral = rng.standard_normal((3, self.n_volumes, N_NETWORKS))
        hemispheres = [
            (HOMOTOPY**0.5 * shared + (1 - HOMOTOPY) ** 0.5 * time_courses) @ maps[:N_NETWORKS]
            for time_courses, maps in zip(unilateral, networks, strict=True)
        ]
        values = np.hstack(hemispheres, dtype="f4")
        return summarise_run(
            values + REST_NOISE * rng.standard_normal(values.shape, "f4"), self.space
        )

    def _draw_map_noise(self, length: float, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([self._draw_fields(len(self.loadings), length, rng) for _ in "LR"])

    def _draw_fields(self, n_fields: int, length: float, rng: np.random.Generator) -> np.ndarray:
        """Return smooth random maps of unit variance, as sums of plane waves."""
        phases = rng.standard_normal((400, 3)) @ self.points.T / length + rng.uniform(
            0, 7, (400, 1)
        )
        return rng.standard_normal((n_fields, 400)) @ np.cos(phases, dtype="f4") / 200**0.5


@dataclass(frozen=True)
class Sample:
    """Subjects' features, with ``(subjects, maps, locations)`` task maps from two sessions."""

    rest: list[RestFeatures]
    maps: np.ndarray
    retest: np.ndarray


def draw_samples(
    simulation: Simulation, n_training: int, n_test: int, **basis_parameters: int
) -> tuple[Sample, Sample]:
    """Return ``n_training`` training and ``n_test`` test subjects of ``simulation``.

    Their features use a basis fitted to the training subjects with ``basis_parameters``.
    """
    basis = GroupBasis(**basis_parameters).fit(
        simulation.simulate_subject(index).rest for index in range(n_training)
    )

    def draw_sample(indices: range) -> Sample:
        subjects = map(simulation.simulate_subject, indices)
        rows = [(basis.transform(s.rest), s.maps, s.retest) for s in subjects]
        rest, maps, retest = zip(*rows, strict=True)
        return Sample(list(rest), np.array(maps), np.array(retest))

    return draw_sample(range(n_training)), draw_sample(range(n_training, n_training + n_test))


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
