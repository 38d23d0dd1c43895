"""Comparators without a network: clustering of correlation windows, and of a graph embedding."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, linalg

from bidsapp.errors import DataError
from bidsapp.states import clustering
from bidsapp.states.run_clustering import RunClustering
from bidsapp.states.runs import compute_mean_correlation
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.windows import Windows

MAX_WINDOW_ENTRIES = 5 * 10**8
"""The limit on volumes times edges of one run: 2 GB, or 1,000 regions and 1,000 volumes."""

_N_HARMONICS = 60


@dataclass(eq=False, kw_only=True)
class SpectralStates(RunClustering):
    """Spectral clustering of the windows' upper triangles."""

    needs_states = False

    def _embed_windows(self, windows: Windows) -> np.ndarray:
        first, second = np.triu_indices(self.n_features_in_, 1)
        if len(windows) * len(first) > MAX_WINDOW_ENTRIES:
            raise DataError(
                f"{len(windows)} windows of {len(first)} edges are past this model's limit of "
                f"{MAX_WINDOW_ENTRIES:,} entries. Choose a coarser --atlas or another model."
            )
        points, row_count = np.empty((len(windows), len(first)), np.float32), 0
        for chunk in windows.iterate_chunks(np.arange(len(windows))):
            points[row_count : (row_count := row_count + len(chunk))] = chunk[:, first, second]
        points -= points.mean(axis=0)  # Otherwise the subject's connectivity dominates matching.
        return points


class KMeansStates(SpectralStates):
    """k-means of the windows' upper triangles."""

    def _cluster_points(self, points: np.ndarray, n_states: int) -> np.ndarray:
        return clustering.cluster_by_k_means(points, n_states, self.seed)


class DensityPeakStates(SpectralStates):
    """Density peaks of the windows' upper triangles."""

    def _cluster_points(self, points: np.ndarray, n_states: int) -> np.ndarray:
        return clustering.cluster_by_density_peaks(points, n_states)


@dataclass(eq=False, kw_only=True)
class GraphEmbeddingStates(RunClustering):
    """Dynamic graph embedding (dGE; Lin et al. 2021), from a description of it.

    A window becomes its amplitudes in the group graph's smoothest harmonics times a Fourier basis.
    """

    needs_states = False

    def _fit_embedding(self, training_set: StateTrainingSet, n_states: int) -> None:
        edges = np.abs(compute_mean_correlation(training_set.iterate_runs()))
        laplacian = np.diag(edges.sum(axis=1)) - edges
        self.harmonics_ = np.ascontiguousarray(linalg.eigh(laplacian)[1][:, :_N_HARMONICS])

    def _embed_windows(self, windows: Windows) -> np.ndarray:
        batches = np.array_split(np.arange(len(windows)), 1 + len(windows) // 256)
        spectra = [
            fft.rfft(windows.extract_samples(centres) @ self.harmonics_, axis=1)
            for centres in batches
        ]
        points = np.abs(np.concatenate(spectra)).reshape(len(windows), -1)
        return points - points.mean(axis=0)
