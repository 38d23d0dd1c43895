"""The spatial part of the simulation: a template brain, network maps and artefact maps."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bidsapp.core import voronoi
from bidsapp.core.space import Voxels, resample_values
from bidsapp.io.template import load_template

_NODES_PER_NETWORK = 2  # In each hemisphere.
_NODE_RADIUS_MM = 11.0
_NODE_SHIFT_MM = 5.0


@dataclass(frozen=True, eq=False)
class Brain:
    """A brain's ``voxels``, with ``(voxels,)`` ``gray`` and ``white`` matter probabilities."""

    voxels: Voxels
    gray: np.ndarray
    white: np.ndarray
    depth: np.ndarray
    """The distance below the brain's surface, in mm."""

    @property
    def ventricles(self) -> np.ndarray:
        """Each voxel's ventricular CSF weight, from 0 to 0.7."""
        return (self.depth > 22) * (0.7 - self.gray - self.white).clip(0)

    @property
    def intensity(self) -> np.ndarray:
        """The mean image, in scanner units."""
        return 700 + 300 * self.gray + 100 * self.white + 500 * self.ventricles


def make_brain(voxel_size: float) -> Brain:
    """Return the template resampled to a grid of ``voxel_size`` mm.

    The grid differs from the template's, so that code which assumes the latter is exposed.
    """
    template = load_template()
    corner, extent = np.array([-78.0, -112.0, -78.0]), np.array([156.0, 192.0, 168.0])
    affine = np.diag([voxel_size] * 3 + [1.0])
    affine[:3, 3] = corner + voxel_size / 2
    grid = Voxels(np.ones(np.ceil(extent / voxel_size).astype(int), bool), affine)
    voxels = grid.select_locations(template.brain.find_indices(grid) >= 0)
    blurred = [
        ndimage.gaussian_filter(template.brain.unmask(tissue), voxel_size / 6)[template.brain.mask]
        for tissue in (template.gray, template.white)
    ]
    values = np.array([*blurred, template.depth])
    return Brain(voxels, *resample_values(values, template.brain, voxels))


def draw_network_nodes(brain: Brain, n_networks: int, rng: np.random.Generator) -> np.ndarray:
    """Return the group's node centres in mm, ``(n_networks, nodes, 3)``, mirrored in x.

    They are spread over the grey matter of ``brain``, and ``rng`` assigns them to ``n_networks``
    networks.
    """
    points = brain.voxels.coordinates
    cortex = points[(brain.gray > 0.5) & (brain.depth > 8) & (points[:, 0] < -8)]
    centres = voronoi.compute_cell_centres(cortex, n_networks * _NODES_PER_NETWORK)
    left = rng.permutation(centres).reshape(n_networks, _NODES_PER_NETWORK, 3)
    return np.concatenate([left, left * [-1, 1, 1]], axis=1)


def draw_subject_networks(brain: Brain, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one subject's network maps on ``brain``, ``(networks, voxels)``.

    ``rng`` draws a shift and an amplitude for each of the group's ``(networks, nodes, 3)``
    ``nodes``.
    """
    shifted_nodes = nodes + rng.normal(0, _NODE_SHIFT_MM, nodes.shape)
    amplitudes = rng.uniform(0.7, 1.3, nodes.shape[:2])
    maps = [
        sum(
            amplitude * _compute_gaussian_blob(brain, node, _NODE_RADIUS_MM)
            for node, amplitude in zip(*network, strict=True)
        )
        for network in zip(shifted_nodes, amplitudes, strict=True)
    ]
    return np.array(maps) * brain.gray


def draw_artefact_maps(brain: Brain, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return ``(voxels,)`` artefact maps on ``brain``, by name.

    They are two motion gradients at the brain's edge, two edge patches positioned by ``rng``, and
    the ventricles.
    """
    points = brain.voxels.coordinates
    outward = points - points.mean(axis=0)
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    rim = np.exp(-((brain.depth / 7) ** 2))
    patches = points[rng.choice(np.flatnonzero(brain.depth <= 4), 2, replace=False)]
    return {
        "motion_y": rim * outward[:, 1] ** 3,
        "motion_z": rim * outward[:, 2] ** 3,
        "edge_1": rim * _compute_gaussian_blob(brain, patches[0], 25),
        "edge_2": rim * _compute_gaussian_blob(brain, patches[1], 25),
        "csf": brain.ventricles,
    }


def _compute_gaussian_blob(brain: Brain, centre: np.ndarray, radius: float) -> np.ndarray:
    return np.exp(-((brain.voxels.coordinates - centre) ** 2).sum(axis=1) / (2 * radius**2))
