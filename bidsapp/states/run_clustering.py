"""The base of models that cluster each run separately, and align cluster numbers across runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import optimize
from sklearn.base import BaseEstimator

from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.seeds import create_rng
from bidsapp.errors import DataError
from bidsapp.states import clustering
from bidsapp.states.estimator import StateModel
from bidsapp.states.labels import find_majority_conditions
from bidsapp.states.runs import StandardisedRun, check_window
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.validation import check_integer
from bidsapp.states.windows import MIN_WINDOW, Windows, select_window

_CENTROID_RUNS = 32


@dataclass(eq=False, kw_only=True)
class RunClustering(StateModel, BaseEstimator):
    """Embeds each ``window`` of volumes as a point, and matches a run's clusters to centroids.

    ``n_states`` defaults to the number of training conditions. State k is then the k-th condition.
    ``predict_proba`` returns cluster memberships, which are not calibrated probabilities.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {"region_order_": "order"}

    window: int | None = None
    """In volumes. None is half the typical block of the training labels, or 20 without labels."""
    n_states: int | None = None

    @property
    def n_features_in_(self) -> int:
        """The number of regions in training."""
        return len(self.region_order_)

    @property
    def wants_broadband(self) -> bool:
        """False: windowed correlations expect band-passed series."""
        return False

    def check_run_length(self, run: StandardisedRun) -> None:
        """Raise ``DataError`` unless ``run`` is longer than ``window``."""
        check_window(self.window or MIN_WINDOW, len(run))

    def summary(self) -> dict[str, Any]:
        """Return the window in volumes."""
        return super().summary() | {"window": int(self.window_)}

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted state from the ``arrays`` whose keys start with ``prefix``."""
        self.window_ = np.array(self.window)  # Before format 7, only the parameters have it.
        return super().set_arrays(arrays, prefix)

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if self.window is not None:
            check_integer("window", self.window, MIN_WINDOW)
        if self.n_states is not None:
            check_integer("n_states", self.n_states, 2)

    def _fit_states(self, training_set: StateTrainingSet) -> np.ndarray:
        n_states = self.n_states or len(training_set.conditions)
        if self.needs_states:
            training_set.find_multistate_runs()
        if n_states < 2:
            raise DataError(
                f"n_states is None, and the training labels have {n_states} conditions; expected "
                "at least 2. Pass --n-states."
            )
        self.window_ = np.array(self.window or select_window(training_set))
        self.region_order_ = np.arange(training_set.n_regions)
        self._fit_embedding(training_set, n_states)
        indices = training_set.sample_runs(_CENTROID_RUNS, create_rng(self.seed, "centroids"))
        if n_states == len(training_set.conditions):
            self.centroids_ = self._compute_condition_means(training_set, indices)
            return training_set.conditions
        return self._fit_centroids(training_set, indices, n_states)

    def _compute_probabilities(self, run: StandardisedRun) -> np.ndarray:
        memberships, centres = self._cluster_run(run, len(self.centroids_))
        return run.restore_censored_rows(memberships[:, self._match_clusters(centres)])

    def _fit_embedding(self, training_set: StateTrainingSet, n_states: int) -> None:
        """Fit the attributes that ``_embed_windows`` needs."""

    def _embed_windows(self, windows: Windows) -> np.ndarray:
        """Return one point for each window, in a space that all runs share."""
        raise NotImplementedError

    def _cluster_points(self, points: np.ndarray, n_states: int) -> np.ndarray:
        return clustering.cluster_by_normalised_cut(points, n_states, self.seed)

    def _create_windows(self, run: StandardisedRun) -> Windows:
        return Windows(run, self._get_width(len(run)), self.region_order_)

    def _get_width(self, n_volumes: int) -> int:
        """Return the window for a run of ``n_volumes``. The default is at most a third of it."""
        return self.window or min(int(self.window_), max(MIN_WINDOW, n_volumes // 3))

    def _cluster_run(self, run: StandardisedRun, n_states: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a run's memberships and its cluster centres, in arbitrary cluster order."""
        windows = self._create_windows(run)
        if len(windows) - windows.width < n_states:
            raise DataError(
                f"A run of {len(windows)} usable volumes has too few windows of {windows.width} "
                f"for {n_states} states. Lower --window or --n-states."
            )
        points = self._embed_windows(windows)
        memberships = self._cluster_points(points, n_states)
        one_hot = np.eye(n_states, dtype=points.dtype)[memberships.argmax(axis=1)].T
        return memberships, divide_or_zero(one_hot @ points, one_hot.sum(axis=1, keepdims=True))

    def _match_clusters(self, centres: np.ndarray) -> np.ndarray:
        """Return the index in ``centres`` that is assigned to each centroid."""
        distances = clustering.compute_squared_distances(self.centroids_, centres)
        return optimize.linear_sum_assignment(distances)[1]

    def _compute_condition_means(
        self, training_set: StateTrainingSet, indices: list[int]
    ) -> np.ndarray:
        totals, counts = np.zeros(1), np.zeros(1)
        for index, run in zip(indices, training_set.iterate_runs(indices), strict=True):
            masks = training_set.conditions[:, None] == training_set.states[index][run.sample_mask]
            totals = totals + masks @ self._embed_windows(self._create_windows(run))
            counts = counts + masks.sum(axis=1, keepdims=True)
        return totals / counts

    def _fit_centroids(
        self, training_set: StateTrainingSet, indices: list[int], n_states: int
    ) -> np.ndarray:
        """Cluster the runs' cluster centres, and return each centroid's most frequent condition."""
        results, states = [], []
        for index, run in zip(indices, training_set.iterate_runs(indices), strict=True):
            results.append(self._cluster_run(run, n_states))
            states.append(training_set.states[index][run.sample_mask])
        all_centres = np.vstack([centres for _, centres in results])
        self.centroids_ = clustering.find_k_means_centres(all_centres, n_states, self.seed)
        clusters = [
            memberships[:, self._match_clusters(centres)].argmax(axis=1)
            for memberships, centres in results
        ]
        return find_majority_conditions(np.concatenate(clusters), np.concatenate(states), n_states)
