"""Baseline predictions that use no imaging data. A model's score is meaningful only above them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bidsapp.states.clock import Entities, TimeOnlyClassifier
from bidsapp.states.labels import UNLABELLED, find_majority_conditions


class Labelling(NamedTuple):
    """A run's prediction by a method that has ``n_states`` states."""

    clusters: np.ndarray
    """Each volume's cluster or state."""
    conditions: np.ndarray
    """The condition of each volume's cluster or state."""
    n_states: int


def cut_into_segments(n_volumes: int, n_segments: int) -> np.ndarray:
    """Return the index of each of ``n_volumes`` among ``n_segments`` equal consecutive segments."""
    return np.arange(n_volumes) * n_segments // n_volumes


class Baselines:
    """Predictors fitted to the training runs' labels (``schedules``) and BIDS ``entities`` only."""

    def __init__(self, schedules: Sequence[np.ndarray], entities: Sequence[Entities]) -> None:
        self._lengths, self._states = list(map(len, schedules)), np.concatenate(schedules)
        self.conditions = sorted(set(self._states) - {UNLABELLED})
        self._majority = self._find_majority_conditions(lambda n: np.zeros(n, int), 1)[0]
        self.time_only_classifier = TimeOnlyClassifier(schedules, entities)
        self._segment_conditions: dict[int, np.ndarray] = {}

    def predict_equal_cut(self, sample_mask: np.ndarray, n_segments: int) -> Labelling:
        """Cut the volumes in ``sample_mask`` into ``n_segments`` of equal length.

        Each segment's condition is the most frequent one in that segment of the training runs.
        """
        if n_segments not in self._segment_conditions:
            self._segment_conditions[n_segments] = self._find_majority_conditions(
                lambda n: cut_into_segments(n, n_segments), n_segments
            )
        indices = np.zeros(len(sample_mask), int)
        indices[sample_mask] = cut_into_segments(int(sample_mask.sum()), n_segments)
        return Labelling(indices, self._segment_conditions[n_segments][indices], n_segments)

    def predict_time_only(self, n_volumes: int, entities: Entities) -> Labelling:
        """Predict ``n_volumes`` from their indices and the run's ``entities`` alone."""
        predicted = self.time_only_classifier.predict(n_volumes, entities)
        return Labelling(predicted, predicted, len(self.conditions))

    def predict_majority(self, n_volumes: int) -> Labelling:
        """Predict the most frequent training condition for all ``n_volumes``."""
        return Labelling(np.zeros(n_volumes, int), np.full(n_volumes, self._majority), 1)

    def _find_majority_conditions(
        self, assign_groups: Callable[[int], np.ndarray], n_groups: int
    ) -> np.ndarray:
        groups = np.concatenate([assign_groups(length) for length in self._lengths])
        return find_majority_conditions(groups, self._states, n_groups)
