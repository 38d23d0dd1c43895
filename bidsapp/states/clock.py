"""The time-only baseline, or clock: states predicted from entities and volume index alone."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from bidsapp.core.grouping import group_by_key
from bidsapp.states.labels import UNLABELLED

CEILING_SCORE = 0.9
"""At or above this time-only score, a design cannot distinguish a model from that baseline."""

_SAME_ORDER_AGREEMENT = 0.8
_MAX_ENTITIES = 3

type Entities = Mapping[str, str]


class TimeOnlyClassifier:
    """Predicts each volume's most frequent state in the training runs with matching entities.

    ``schedules`` are the runs' labels, and ``entities`` their BIDS entities, ``sub`` included. It
    matches on the entities that best predict a held-out subject, such as ``dir`` or ``run``.
    """

    def __init__(self, schedules: Sequence[np.ndarray], entities: Sequence[Entities]) -> None:
        self._states = np.array(sorted(set(np.concatenate(schedules)) - {UNLABELLED}))
        self._indicators = np.zeros(
            (len(schedules), max(map(len, schedules)) + 1, len(self._states)), bool
        )
        for indicators, schedule in zip(self._indicators, schedules, strict=True):
            indicators[: len(schedule)] = schedule[:, None] == self._states
        self._entities, self._pooled_counts = entities, self._indicators.sum(axis=0)
        accuracies = {
            names: self._compute_held_out_accuracy(names)
            for names in _list_entity_subsets(entities)
        }
        self._entity_names = max(accuracies, key=accuracies.__getitem__)
        self.accuracy = accuracies[self._entity_names]
        """The leave-one-subject-out accuracy on the training runs."""
        self._groups = self._group_runs(self._entity_names)
        self._counts = {key: self._count_states(indices) for key, indices in self._groups.items()}

    def predict(self, volume_count: int, entities: Entities) -> np.ndarray:
        """Return ``volume_count`` labels. Unmatched ``entities`` get the pooled schedule."""
        counts = self._counts.get(tuple(map(entities.get, self._entity_names)), self._pooled_counts)
        codes = _select_states(counts, self._pooled_counts)
        return self._states[codes[np.arange(volume_count).clip(max=len(codes) - 1)]]

    def list_schedules(self, volume_count: int) -> list[np.ndarray]:
        """Return ``volume_count`` labels for each group of matching runs, the largest first."""
        groups = sorted(self._groups.values(), key=len, reverse=True)
        return [self.predict(volume_count, self._entities[indices[0]]) for indices in groups]

    def _group_runs(self, names: tuple[str, ...]) -> dict[tuple[str | None, ...], list[int]]:
        entities = self._entities
        return group_by_key(
            range(len(entities)), lambda index: tuple(map(entities[index].get, names))
        )

    def _count_states(self, indices: Sequence[int]) -> np.ndarray:
        return self._indicators[list(indices)].sum(axis=0)

    def _compute_held_out_accuracy(self, names: tuple[str, ...]) -> float:
        by_subject, correct_count = self._group_runs(("sub",)), 0
        for indices in self._group_runs(names).values():
            counts = self._count_states(indices)
            subject_runs = group_by_key(indices, lambda index: self._entities[index].get("sub"))
            for subject, runs in subject_runs.items():
                held_out_counts = self._count_states(runs)
                pooled_counts = self._pooled_counts - self._count_states(by_subject[subject,])
                codes = _select_states(counts - held_out_counts, pooled_counts)
                correct_count += held_out_counts[np.arange(len(codes)), codes].sum()
        return float(correct_count / self._pooled_counts.sum())


def is_same_order(schedule: np.ndarray, other: np.ndarray) -> bool:
    """Return whether ``schedule`` and ``other`` agree on 80% of the volumes that both label."""
    length = min(len(schedule), len(other))
    is_labelled = (schedule[:length] != UNLABELLED) & (other[:length] != UNLABELLED)
    matches = (schedule[:length] == other[:length])[is_labelled]
    return bool(matches.sum() >= _SAME_ORDER_AGREEMENT * len(matches))


def _select_states(counts: np.ndarray, pooled_counts: np.ndarray) -> np.ndarray:
    """Break ties in ``(volumes, states)`` ``counts`` by ``pooled_counts``, then by state totals."""
    totals = pooled_counts.sum(axis=0)
    return np.argmax(
        counts + (pooled_counts + totals / (1 + totals.sum())) / (2 + pooled_counts.max()), axis=1
    )


def _list_entity_subsets(entities: Sequence[Entities]) -> list[tuple[str, ...]]:
    """Return subsets of the entities that vary. Larger ones come first, and so win ties."""
    names = sorted({name for run in entities for name in run} - {"sub"})
    varying = [name for name in names if len({run.get(name) for run in entities}) > 1]
    sizes = range(_MAX_ENTITIES, -1, -1)
    return [subset for size in sizes for subset in combinations(varying, size)]
