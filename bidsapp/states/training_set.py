"""The validated arguments of ``StateModel.fit``, with runs that are loaded on demand."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, prefix_errors
from bidsapp.states import validation
from bidsapp.states.labels import UNLABELLED, is_labelled
from bidsapp.states.runs import StandardisedRun


class StateTrainingSet:
    """Training ``runs`` with their ``states`` and ``subjects``, as ``StateModel.fit`` takes them.

    No run is cached, so ``runs`` may be lazy. ``region_names`` are the columns of the first
    DataFrame, or None. ``conditions`` are the sorted distinct labels of the uncensored volumes.
    """

    def __init__(self, runs: Any, states: Any = None, subjects: Any = None) -> None:
        if not validation.is_run_list(runs):
            raise DataError(
                f"runs is {validation.describe_value(runs)}; expected a list of one or more runs, "
                "each of (volumes, regions)."
            )
        self._runs = list(runs) if isinstance(runs, pd.Series) else runs
        self.n_regions = np.shape(self._runs[0])[1]
        self.region_names: list[str] | None = None
        sample_masks = [self._inspect_run(index) for index in range(len(runs))]
        if states is None:
            states = [np.full(len(mask), UNLABELLED) for mask in sample_masks]
        self.states = validation.convert_states(states, list(map(len, sample_masks)))
        subjects = range(len(runs)) if subjects is None else subjects
        validation.check_run_count("subjects", subjects, len(runs))
        self.subjects = list(map(str, subjects))
        self._run_conditions = [
            set(labels[mask & is_labelled(labels)])
            for labels, mask in zip(self.states, sample_masks, strict=True)
        ]
        conditions = sorted(set().union(*self._run_conditions))
        self.conditions = np.array(conditions, self.states[0].dtype.type)

    def __len__(self) -> int:
        return len(self._runs)

    def load_run(self, index: int) -> StandardisedRun:
        """Load and standardise the run at ``index``."""
        run = self._runs[index]
        with prefix_errors(f"runs[{index}]"):
            return StandardisedRun(validation.convert_run(run, self.n_regions, self.region_names))

    def iterate_runs(self, indices: Iterable[int] | None = None) -> Iterator[StandardisedRun]:
        """Yield the standardised runs at ``indices``, by default all."""
        return map(self.load_run, range(len(self)) if indices is None else indices)

    def encode_states(self, index: int) -> np.ndarray:
        """Return the labels of the run at ``index`` as indices into ``conditions``, or -1."""
        states = self.states[index]
        return np.where(np.isin(states, self.conditions), self.conditions.searchsorted(states), -1)

    def iterate_labelled_runs(
        self, indices: Iterable[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the values and state codes of the uncensored volumes of the runs at ``indices``."""
        for index in indices:
            run = self.load_run(index)
            yield run.values, self.encode_states(index)[run.sample_mask]

    def find_multistate_runs(self) -> list[int]:
        """Return the indices of the runs with two or more states, or raise ``DataError`` if none.

        Runs are centred, so a run with one state carries no information about it.
        """
        indices = [i for i, conditions in enumerate(self._run_conditions) if len(conditions) > 1]
        if not indices:
            raise DataError(
                "No training run has two states to tell apart: one condition fills each run. "
                "Check the events, choose another --condition-column, or use --state-model hmm."
            )
        return indices

    def sample_runs(self, size: int, rng: np.random.Generator) -> list[int]:
        """Draw ``size`` run indices with ``rng``, and more until they cover every condition."""
        indices: list[int] = []
        missing_conditions = set(self.conditions)
        for index in rng.permutation(len(self)):
            if len(indices) < size or missing_conditions & self._run_conditions[index]:
                indices.append(int(index))
                missing_conditions -= self._run_conditions[index]
        return indices

    def _inspect_run(self, index: int) -> np.ndarray:
        """Validate a run, record the first DataFrame's columns, and return the sample mask."""
        run = self._runs[index]
        if self.region_names is None and isinstance(run, pd.DataFrame):
            self.region_names = list(map(str, run.columns))
        with prefix_errors(f"runs[{index}]"):
            values = validation.convert_run(run, self.n_regions, self.region_names)
        return np.isfinite(values).any(axis=1)
