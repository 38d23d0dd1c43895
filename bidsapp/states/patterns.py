"""Group states from k-means on single volumes: co-activation patterns, and LEiDA."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import signal, special
from sklearn.base import BaseEstimator

from bidsapp.core.arrays import RunningMean, compute_sums_of_squares, divide_or_zero
from bidsapp.core.grouping import group_by_key
from bidsapp.core.progress import track_progress
from bidsapp.core.seeds import create_rng
from bidsapp.states import embedding, kmeans, stability
from bidsapp.states.estimator import StateModel
from bidsapp.states.labels import find_majority_conditions
from bidsapp.states.runs import StandardisedRun
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.validation import check_integer

_SAMPLE_VOLUMES = 30_000  # These stay in memory. Passes over all runs refine their centres.
_STREAMING_PASSES = 2
_SEARCH_RANK = 32  # The principal components in which starts and state counts are compared.
_MAX_STATES = 10
_N_SPLITS = 5
_N_STARTS, _N_SPLIT_STARTS = 16, 4
_TOLERANCE, _SPLIT_TOLERANCE = 1e-7, 3e-6


@dataclass(eq=False, kw_only=True)
class PatternStates(StateModel):
    """k-means on a unit vector for each volume, with ``n_states`` or the most stable number.

    States are numbered by descending occupancy. Training labels only set ``conditions_``.
    ``centres_`` and ``patterns_``, each state's map, are ``(states, regions)``. ``inertia_`` is
    the mean squared distance of a training volume to its centre, and ``score`` without labels is
    the negative of that distance for the given runs.
    """

    needs_states = False
    title: ClassVar[str]
    """The model's name in log messages."""

    n_states: int | None = None

    @property
    def n_features_in_(self) -> int:
        """The number of regions in training."""
        return self.centres_.shape[1]

    def summary(self) -> dict[str, Any]:
        """Return the number of states, its split-half stability, and that of every candidate."""
        n_states = len(self.states_)
        stabilities = dict(
            zip(self.state_counts_.tolist(), self.stabilities_.tolist(), strict=True)
        )
        candidates = [{"n_states": count, "stability": ari} for count, ari in stabilities.items()]
        return {"n_states": n_states, "stability": stabilities[n_states], "tried": candidates}

    def _compute_vectors(self, run: StandardisedRun) -> np.ndarray:
        """Return a float32 row of unit length for each uncensored volume."""
        raise NotImplementedError

    def _get_mapped_values(self, run: StandardisedRun, vectors: np.ndarray) -> np.ndarray:
        """Return the rows whose mean in a state is its entry of ``patterns_``."""
        raise NotImplementedError

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if self.n_states is not None:
            check_integer("n_states", self.n_states, 2)

    def _compute_distances(self, vectors: np.ndarray) -> np.ndarray:
        """Return the ``(volumes, states)`` squared distances to the centres."""
        similarities = kmeans.compute_similarities(vectors, self.centres_)
        return (compute_sums_of_squares(vectors.T) - 2 * similarities).T.astype(float)

    def _compute_probabilities(self, run: StandardisedRun) -> np.ndarray:
        distances = self._compute_distances(self._compute_vectors(run))
        memberships = special.softmax(-distances / max(float(self.inertia_), 1e-6), axis=1)
        return run.restore_censored_rows(memberships)

    def _score_without_states(self, runs: Any) -> float:
        vectors = self._map_runs(self._compute_vectors, runs)
        return -float(np.concatenate([self._compute_distances(v).min(1) for v in vectors]).mean())

    def _fit_states(self, training_set: StateTrainingSet) -> np.ndarray:
        rng = create_rng(self.seed, "patterns")
        fraction = min(1, _SAMPLE_VOLUMES / sum(map(len, training_set.states)))
        points, lengths = self._sample_vectors(training_set, fraction, rng)
        axes = embedding.compute_leading_axes(points.T @ points, _SEARCH_RANK)
        components = points @ axes
        run_components = np.split(components, np.cumsum(lengths)[:-1])
        n_states = self._select_state_count(run_components, training_set.subjects, rng)
        centres = kmeans.fit_centres(components, n_states, _N_STARTS, _TOLERANCE, rng)
        self.centres_ = kmeans.refine_centres(points, centres @ axes.T, _TOLERANCE)
        for _ in range(_STREAMING_PASSES * (fraction < 1)):
            self._update_centres(training_set)
        return self._describe_states(training_set)

    def _sample_vectors(
        self, training_set: StateTrainingSet, fraction: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[int]]:
        """Set ``connectivity_``. Return ``fraction`` of each run's vectors, and their counts."""
        samples, connectivity = [], RunningMean()
        for run in training_set.iterate_runs():
            values = run.values.astype(np.float32)
            connectivity.add(values.T @ values / len(run))
            rows = rng.permutation(len(run))[: int(np.ceil(fraction * len(run)))]
            samples.append(self._compute_vectors(run)[np.sort(rows)])
        self.connectivity_ = connectivity.get_mean().astype(np.float32)
        return np.vstack(samples), list(map(len, samples))

    def _select_state_count(
        self, runs: list[np.ndarray], subjects: list[str], rng: np.random.Generator
    ) -> int:
        groups = group_by_key(range(len(runs)), subjects.__getitem__).values()
        by_subject = [[runs[index] for index in indices] for indices in groups]
        splits = stability.split_in_halves(by_subject, _N_SPLITS, rng)
        state_counts = stability.list_state_counts(splits, self.n_states, _MAX_STATES)
        stabilities = {
            count: float(np.median([_score_split(halves, count, rng) for halves in splits]))
            for count in track_progress("Numbers of states tried", state_counts)
        }
        self.state_counts_ = np.array(state_counts)
        self.stabilities_ = np.array(list(stabilities.values()))
        n_states = stability.select_state_count(stabilities)
        stability.log_stability(self.title, n_states, stabilities[n_states])
        return n_states

    def _iterate_assignments(
        self, training_set: StateTrainingSet
    ) -> Iterator[tuple[StandardisedRun, np.ndarray, np.ndarray]]:
        """Yield each run, its vectors, and their distances to the centres."""
        for run in training_set.iterate_runs():
            yield run, (vectors := self._compute_vectors(run)), self._compute_distances(vectors)

    def _update_centres(self, training_set: StateTrainingSet) -> None:
        """Run one iteration of Lloyd's algorithm over all runs."""
        sums, counts = np.zeros(self.centres_.shape), np.zeros((len(self.centres_), 1))
        for _, vectors, distances in self._iterate_assignments(training_set):
            memberships = np.eye(len(sums), dtype=np.float32)[:, distances.argmin(axis=1)]
            sums += memberships @ vectors
            counts += memberships.sum(axis=1, keepdims=True)
        self.centres_ = np.where(counts > 0, sums / counts.clip(1), self.centres_).astype("f4")

    def _describe_states(self, training_set: StateTrainingSet) -> np.ndarray:
        """Set ``patterns_`` and ``inertia_``, sort the states, and return their conditions."""
        n_states, inertia, run_codes = len(self.centres_), 0.0, []
        sums, counts = np.zeros((2, *self.centres_.shape))
        for run, vectors, distances in self._iterate_assignments(training_set):
            memberships = np.eye(n_states)[:, codes := distances.argmin(axis=1)]
            sums += memberships @ self._get_mapped_values(run, vectors)
            counts += np.outer(memberships.sum(axis=1), run.region_mask)
            inertia += distances.min(axis=1).sum()
            run_codes.append(run.restore_censored_rows(codes, -1).astype(np.int16))
        codes, states = np.concatenate(run_codes), np.concatenate(training_set.states)
        codes, states = codes[codes >= 0], states[codes >= 0]
        order = np.argsort(-np.bincount(codes, minlength=n_states), kind="stable")
        self.centres_, self.inertia_ = self.centres_[order], np.array(inertia / len(codes))
        self.patterns_ = (sums / np.where(counts > 0, counts, np.nan))[order].astype(np.float32)
        return find_majority_conditions(codes, states, n_states)[order]


@dataclass(eq=False, kw_only=True)
class CoactivationStates(PatternStates, BaseEstimator):
    """Co-activation patterns: ``n_states`` clusters of standardised volumes at unit length.

    ``patterns_`` is each state's mean signal, in SDs of a run.
    """

    title = "Co-activation patterns"

    def _compute_vectors(self, run: StandardisedRun) -> np.ndarray:
        return _normalise_rows(run.values.astype(np.float32))

    def _get_mapped_values(self, run: StandardisedRun, vectors: np.ndarray) -> np.ndarray:
        return run.values


@dataclass(eq=False, kw_only=True)
class LeidaStates(PatternStates, BaseEstimator):
    """LEiDA: ``n_states`` clusters of each volume's leading eigenvector of phase coherence.

    Phases are meaningful only in band-passed runs. ``patterns_`` is each state's mean eigenvector:
    positive regions oppose the phase of the majority.
    """

    title = "LEiDA"

    @property
    def wants_broadband(self) -> bool:
        """False: the model expects band-passed series."""
        return False

    def _compute_vectors(self, run: StandardisedRun) -> np.ndarray:
        return compute_leading_eigenvectors(run)

    def _get_mapped_values(self, run: StandardisedRun, vectors: np.ndarray) -> np.ndarray:
        return vectors


def compute_leading_eigenvectors(run: StandardisedRun) -> np.ndarray:
    """Return the leading eigenvector of ``cos(a_i - a_j)`` at each uncensored volume of ``run``.

    The a are Hilbert phases, for which censored volumes are interpolated linearly. That matrix has
    rank 2, and its leading eigenvector is ``cos(a - b)``, where 2b is the mean direction of 2a.
    The sign makes most entries negative, or on a tie their sum. Uncovered regions are zero.
    """
    volumes, values = np.flatnonzero(run.sample_mask), run.values
    span = np.arange(volumes[0], volumes[-1] + 1)
    if len(span) > len(volumes):
        values = np.column_stack([np.interp(span, volumes, column) for column in values.T])
    analytic = signal.hilbert(values.astype(np.float32), axis=0)[volumes - volumes[0]]
    phasors = divide_or_zero(analytic, np.abs(analytic))
    directions = np.exp(-0.5j * np.angle(np.square(phasors).sum(axis=1, keepdims=True)))
    vectors = _normalise_rows((phasors * directions).real)
    balance = np.sign(vectors).sum(axis=1) + np.sign(vectors.sum(axis=1)) / 2
    return np.where(balance[:, None] > 0, -vectors, vectors)


def _normalise_rows(values: np.ndarray) -> np.ndarray:
    return divide_or_zero(values, np.sqrt(compute_sums_of_squares(values.T))[:, None])


def _score_split(halves: stability.Halves, n_states: int, rng: np.random.Generator) -> float:
    """Return the ARI between the labels that the centres of the two ``halves`` give all volumes."""
    points = [np.vstack(half) for half in halves]
    centres = [
        kmeans.fit_centres(half, n_states, _N_SPLIT_STARTS, _SPLIT_TOLERANCE, rng)
        for half in points
    ]
    all_points = np.vstack(points)
    first, second = (
        kmeans.compute_similarities(all_points, rows).argmax(axis=0) for rows in centres
    )
    return stability.compute_agreement(first, second, n_states)
