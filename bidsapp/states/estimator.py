"""The interface of all state models: ``fit``, ``predict``, ``score`` and serialisation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bidsapp.core.fitted import Fitted, encode_parameters
from bidsapp.errors import DataError, format_list, prefix_errors
from bidsapp.states import validation
from bidsapp.states.labels import get_missing_label, is_labelled
from bidsapp.states.runs import StandardisedRun
from bidsapp.states.training_set import StateTrainingSet


@dataclass(eq=False, kw_only=True)
class StateModel(Fitted):
    """Mixin for scikit-learn estimators whose samples are whole runs. ``seed`` seeds all draws.

    A run is an array or DataFrame of ``(volumes, regions)``, with a row of NaN for a censored
    volume and a column of NaN for an uncovered region. DataFrame columns are matched by name to
    ``feature_names_in_`` if the model has that attribute; arrays are taken by position.

    After ``fit``, ``states_`` names the columns of ``predict_proba``, and ``conditions_`` gives the
    training label of each, or the missing value of ``labels.get_missing_label`` if it has none.

    Subclasses add ``BaseEstimator`` themselves, because the workflow graphs import this module and
    must not load scikit-learn. None is tagged as a classifier: scikit-learn would then stratify
    its folds, which needs one label for each sample.
    """

    needs_states: ClassVar[bool] = True
    """Whether ``fit`` requires labels."""

    seed: int = 0

    def fit(self, runs: Any, states: Any = None, subjects: Any = None) -> Self:
        """Train on a sequence of ``runs``, which may be lazy or a 3-D array, and return the model.

        ``states`` has a sequence of labels for each run, one for each volume: all strings or all
        numbers, with "", None or NaN where unknown. Inner folds keep the runs of each of the
        ``subjects`` together; by default each run is a separate subject. Raises ``DataError`` for
        invalid parameters or input.
        """
        self._validate_parameters()
        if self.needs_states and states is None:
            raise DataError(
                f"states is None, but {type(self).__name__} learns from known states. Pass the "
                "labels of each run to fit."
            )
        training_set = StateTrainingSet(runs, states, subjects)
        self.clear_fitted_state()
        self.conditions_ = self._fit_states(training_set)
        if training_set.region_names is not None:
            self.feature_names_in_ = np.array(training_set.region_names, object)
        return self

    def predict_proba(self, run: Any) -> Any:
        """Return the ``(volumes, states)`` probabilities of ``run``, NaN for censored volumes.

        For a list of runs or a 3-D array, return a list.
        """
        return self._map_runs(self._compute_probabilities, run)

    def predict(self, run: Any) -> Any:
        """Return the state of each volume of ``run``, or a list of those for a list of runs.

        The decoder returns labels from ``states_``, and their missing value for censored volumes.
        The other models return state numbers from 1, and 0 for censored volumes.
        """
        return self._map_runs(self._predict_states, run)

    def score(self, runs: Any, states: Any = None) -> float:
        """Return the accuracy on the labelled, uncensored volumes of all ``runs``, pooled.

        ``runs`` and ``states`` are as in ``fit``, or one run and its labels. A volume's prediction
        is the entry of ``conditions_`` for its most probable state. Without ``states``, the hidden
        Markov model returns its log-likelihood, and the other models raise ``DataError``.
        """
        self._check_fitted()
        if not validation.is_run_list(runs):
            runs, states = [runs], None if states is None else [states]
        if states is None:
            return self._score_without_states(runs)
        run_probabilities = self.predict_proba(runs)
        volume_counts = list(map(len, run_probabilities))
        expected = np.concatenate(validation.convert_states(states, volume_counts))
        probabilities = np.vstack(run_probabilities)
        is_scored = is_labelled(expected) & ~np.isnan(probabilities[:, 0])
        self._check_scored_labels(expected[is_scored])
        return float((self.conditions_[probabilities.argmax(axis=1)] == expected)[is_scored].mean())

    @property
    def states_(self) -> np.ndarray:
        """The state numbers from 1, as strings."""
        self._check_fitted()
        return np.array([str(index + 1) for index in range(len(self.conditions_))])

    @property
    def n_features_in_(self) -> int:
        """The number of regions in training."""
        raise NotImplementedError

    @property
    def wants_broadband(self) -> bool:
        """Whether the model expects series without a band-pass filter."""
        return True

    def check_run_length(self, run: StandardisedRun) -> None:
        """Raise ``DataError`` if ``run`` is too short for this model."""

    def decode_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the most probable of ``states_`` for each row of ``probabilities``.

        A row of NaN gets the missing value of their dtype, which is "" for strings.
        """
        states, is_censored = self.states_, np.isnan(probabilities[:, 0])
        labels = states[probabilities.argmax(axis=1)]
        return np.where(is_censored, get_missing_label(states), labels)

    def get_stored_parameters(self) -> dict[str, Any]:
        """Return the parameters that a model directory stores, as JSON-serialisable values."""
        return encode_parameters(self)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Return an unfitted model with the stored ``parameters``."""
        return cls(**parameters)

    def summary(self) -> dict[str, Any]:
        """Return the choices and results of training, as JSON-serialisable values."""
        self._check_fitted()
        if not hasattr(self, "inner_accuracy_"):
            return {}
        model, majority = self.inner_accuracy_.tolist()
        return {"inner_accuracy": {"model": model, "majority": majority}}

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the fitted arrays but ``feature_names_in_``, with ``prefix`` before each key."""
        self._check_fitted()
        arrays = super().to_arrays(prefix)
        arrays.pop(f"{prefix}feature_names_in", None)
        return arrays

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "conditions_")

    def _validate_parameters(self) -> None:
        validation.check_integer("seed", self.seed, 0, 2**32 - 1)

    def _fit_states(self, training_set: StateTrainingSet) -> np.ndarray:
        """Set the fitted attributes, and return the condition of each state."""
        raise NotImplementedError

    def _set_inner_accuracy(self, codes: np.ndarray, predicted: np.ndarray) -> None:
        """Score the ``predicted`` state ``codes`` of subjects that training held out."""
        majority = np.bincount(codes[codes >= 0]).max() / (codes >= 0).sum()
        self.inner_accuracy_ = np.array(
            [np.mean(predicted[codes >= 0] == codes[codes >= 0]), majority]
        )

    def _compute_probabilities(self, run: StandardisedRun) -> np.ndarray:
        raise NotImplementedError

    def _predict_states(self, run: StandardisedRun) -> np.ndarray:
        return np.where(run.sample_mask, self._compute_probabilities(run).argmax(axis=1) + 1, 0)

    def _score_without_states(self, runs: Any) -> float:
        raise DataError(
            f"states is None, but {type(self).__name__} is scored by accuracy. Pass the labels of "
            "each run to score."
        )

    def _check_scored_labels(self, labels: np.ndarray) -> None:
        if not len(labels):
            raise DataError("states labels 0 uncensored volumes; expected at least 1 to score.")
        if not is_labelled(self.conditions_).any():
            raise DataError("conditions_ has no label to score states against. Pass states to fit.")
        if (labels.dtype.kind == "U") != (self.conditions_.dtype.kind == "U"):
            raise DataError(
                f"states has the labels {format_list(map(repr, labels.tolist()))}; expected the "
                f"type of conditions_, {format_list(map(repr, self.conditions_.tolist()))}."
            )

    def _check_fitted(self) -> None:
        from sklearn.utils.validation import check_is_fitted  # Slow to import.

        check_is_fitted(self)

    def _standardise_run(self, run: Any) -> StandardisedRun:
        self._check_fitted()
        region_names = getattr(self, "feature_names_in_", None)
        return StandardisedRun(validation.convert_run(run, self.n_features_in_, region_names))

    def _map_runs(self, function: Callable[[StandardisedRun], Any], runs: Any) -> Any:
        """Apply ``function`` to one run, or to each run of a list."""
        if not validation.is_run_list(runs):
            return function(self._standardise_run(runs))
        results = []
        for index, run in enumerate(runs):
            with prefix_errors(f"runs[{index}]"):
                results.append(function(self._standardise_run(run)))
        return results
