"""The base class of the rest-to-task models, and their training set."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bidsapp.activation.alignment import (
    align_columns,
    align_subject,
    check_sequence,
    check_subject_type,
)
from bidsapp.activation.base import Estimator
from bidsapp.activation.features import RestFeatures
from bidsapp.activation.held_out import HeldOutScores
from bidsapp.activation.scores import compute_paired_correlations
from bidsapp.core.arrays import RunningMean
from bidsapp.core.decomposition import compute_principal_maps
from bidsapp.core.fitted import encode_parameters
from bidsapp.core.grouping import group_by_key
from bidsapp.core.seeds import create_rng
from bidsapp.core.space import Space
from bidsapp.errors import DataError

type TaskMaps = Sequence[np.ndarray | pd.DataFrame] | np.ndarray
"""One ``(maps, locations)`` array or DataFrame per subject."""

MIN_SUBJECTS = 2
_EMBEDDING_SIZE = 8
_VALIDATION_FOLDS = 5


@dataclass(frozen=True, eq=False)
class MapTrainingSet:
    """The training subjects at ``indices``. Features and maps are loaded one subject at a time."""

    rest: Sequence[RestFeatures]
    maps: TaskMaps
    families: Sequence[object]
    indices: Sequence[int]
    space: Space
    n_features: int
    n_maps: int

    @classmethod
    def from_subjects(
        cls, rest: Sequence[RestFeatures], maps: TaskMaps, families: Sequence[object] | None = None
    ) -> Self:
        """Return the training set of ``rest``, ``maps`` and ``families``; see ``MapModel.fit``."""
        check_sequence(rest, "rest")
        check_subject_type(first := rest[0], RestFeatures, "rest[0]")
        if len(rest) < MIN_SUBJECTS:
            raise DataError(f"rest has length {len(rest)}. Pass {MIN_SUBJECTS} or more subjects.")
        _check_subject_count(maps, len(rest), "maps")
        families = range(len(rest)) if families is None else families
        _check_subject_count(families, len(rest), "families")
        n_maps = len(np.atleast_2d(align_columns(maps[0], first.space, "maps[0]")))
        sizes = len(first.connectivity), n_maps
        return cls(rest, maps, list(families), range(len(rest)), first.space, *sizes)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[tuple[RestFeatures, np.ndarray]]:
        return zip(self.iterate_rest(), self.iterate_maps(), strict=True)

    def iterate_rest(self) -> Iterator[RestFeatures]:
        """Yield each subject's features. Invalid ones raise a ``DataError``."""
        shape = self.n_features, self.space.size
        for index in self.indices:
            yield _align_features(self.rest[index], self.space, shape, f"rest[{index}]")

    def iterate_maps(self) -> Iterator[np.ndarray]:
        """Yield each subject's ``(maps, locations)`` array. Invalid ones raise a ``DataError``."""
        for index in self.indices:
            yield _align_maps(self.maps[index], self.space, self.n_maps, f"maps[{index}]")

    def select_subjects(self, positions: Sequence[int] | np.ndarray) -> Self:
        """Return the subset of subjects at ``positions`` within this set."""
        return replace(self, indices=[self.indices[position] for position in positions])

    def split_folds(self, n_folds: int, rng: np.random.Generator) -> list[tuple[Self, Self]]:
        """Return up to ``n_folds`` pairs of training and held-out subjects, split by family.

        ``rng`` shuffles the families, and each joins the smallest fold. A single family is split
        by subject.
        """
        positions = range(len(self))
        groups = list(group_by_key(positions, lambda i: self.families[self.indices[i]]).values())
        groups = groups if len(groups) > 1 else [[position] for position in positions]
        folds: list[list[int]] = [[] for _ in range(min(n_folds, len(groups)))]
        for index in rng.permutation(len(groups)):
            min(folds, key=len).extend(groups[index])
        return [
            (self.select_subjects(np.setdiff1d(positions, fold)), self.select_subjects(fold))
            for fold in folds
        ]

    def compute_coordinates(self) -> np.ndarray:
        """Return ``(locations, dimensions)`` coordinates: the space's, if it has any.

        Otherwise they are a PCA embedding, in which locations with similar connectivity are close.
        """
        if self.space.coordinates is not None:
            return self.space.coordinates
        features = np.nan_to_num(compute_nanmean(rest.connectivity for rest in self.iterate_rest()))
        return compute_principal_maps(features, _EMBEDDING_SIZE).T.astype(float)


def compute_nanmean(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return the element-wise float32 mean of ``arrays``, skipping NaN; NaN where all are NaN."""
    mean = RunningMean()
    for values in arrays:
        mean.add(values)
    return mean.get_mean().astype(np.float32)


@dataclass(eq=False, kw_only=True, repr=False)
class MapModel(RegressorMixin, Estimator):
    """A scikit-learn regressor from subjects' rest features to their task maps.

    After ``fit``, ``group_mean_`` is the ``(maps, locations)`` baseline prediction. A model that
    was scored in inner folds has those scores in ``held_out_``.
    """

    requires_modes: ClassVar[bool] = False
    """Whether the model reads ``RestFeatures.modes``."""

    seed: int = field(default=0, metadata={"minimum": 0})

    @classmethod
    def paper(cls) -> Self:
        """Return a model with the settings of Cohen et al. (2020)."""
        return cls()

    def fit(
        self, rest: Sequence[RestFeatures], maps: TaskMaps, families: Sequence[object] | None = None
    ) -> Self:
        """Fit the model to each subject's ``rest`` features and task ``maps``, and return it.

        A subject's maps are ``(maps, locations)``, with NaN for a missing map or location.
        DataFrame columns are matched to parcels by name; array columns must be in the order of
        ``rest[0].space``. Subjects with the same label in ``families`` share an inner fold. The
        sequences may be lazy. Invalid input or parameters raise a ``DataError``.
        """
        return self.fit_training_set(MapTrainingSet.from_subjects(rest, maps, families))

    def fit_training_set(self, training_set: MapTrainingSet) -> Self:
        """Fit the model to ``training_set``, and return it."""
        self.check_parameters()
        self.clear_fitted_state()
        self.group_mean_ = compute_nanmean(training_set.iterate_maps())
        self.n_features_ = np.array(training_set.n_features)
        self.space_ = training_set.space
        try:
            self._fit(training_set)
        except BaseException:
            del self.group_mean_  # A partly fitted model must not predict.
            raise
        return self

    def score_inner_folds(self, training_set: MapTrainingSet, max_folds: int) -> None:
        """Set ``held_out_`` from copies of the model, fitted in inner folds of ``training_set``.

        Up to ``max_folds`` of five folds are used. The fitted weights do not change.
        """
        scores = HeldOutScores().initialise_sums(training_set.space)
        folds = training_set.split_folds(_VALIDATION_FOLDS, create_rng(self.seed, "folds"))
        for training, held_out in folds[:max_folds]:
            model = replace(self).fit_training_set(training)
            for rest, maps in held_out:
                scores.add_subject(maps, model.predict(rest), model.group_mean_)
        self.held_out_ = scores.finish_sums()

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the fitted arrays and any held-out scores, with ``prefix`` before each key."""
        scores = self.held_out_.to_arrays(f"{prefix}held_out.") if self.has_scores else {}
        return super().to_arrays(prefix) | scores

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted model from the ``arrays`` whose keys start with ``prefix``."""
        if f"{prefix}held_out.correlations" in arrays:
            self.held_out_ = HeldOutScores().set_arrays(arrays, f"{prefix}held_out.")
        return super().set_arrays(arrays, prefix)

    @property
    def has_scores(self) -> bool:
        """Whether ``held_out_`` is set."""
        return hasattr(self, "held_out_")

    def predict(self, rest: RestFeatures | Sequence[RestFeatures]) -> np.ndarray:
        """Return ``(maps, locations)`` for one subject's ``rest`` features.

        A sequence of subjects gives ``(subjects, maps, locations)``. Values are NaN where the
        subject or all training subjects have no data. Invalid input raises a ``DataError``.
        """
        check_is_fitted(self, "group_mean_")
        if isinstance(rest, RestFeatures):
            return self._predict_subject(rest, "rest")[0]
        check_sequence(rest, "rest")
        return np.array([self._predict_subject(rest[i], f"rest[{i}]")[0] for i in range(len(rest))])

    def score(self, rest: RestFeatures | Sequence[RestFeatures], maps: TaskMaps) -> float:
        """Return the mean Pearson r between ``maps`` and the maps predicted from ``rest``.

        The arguments are those of ``fit``, or one subject's. Each r is over the locations that
        both maps cover. The mean is over subjects and maps, and skips missing maps.
        """
        check_is_fitted(self, "group_mean_")
        subjects, subject_maps = (
            ([rest], [maps]) if isinstance(rest, RestFeatures) else (rest, maps)
        )
        check_sequence(subjects, "rest")
        _check_subject_count(subject_maps, len(subjects), "maps")
        correlations = []
        for index in range(len(subjects)):
            predicted, space = self._predict_subject(subjects[index], f"rest[{index}]")
            observed = _align_maps(subject_maps[index], space, len(predicted), f"maps[{index}]")
            correlations.append(compute_paired_correlations(observed, predicted))
        return float(np.nanmean(correlations))

    def get_stored_parameters(self) -> dict[str, Any]:
        """Return the parameters that a model directory stores: all but ``device``, in order."""
        return {name: value for name, value in encode_parameters(self).items() if name != "device"}

    def summary(self) -> dict[str, Any]:
        """Return the values that training selected, as a JSON-serialisable dictionary."""
        check_is_fitted(self, "group_mean_")
        return self._summarise_fit() | self._summarise_scores()

    def _summarise_scores(self) -> dict[str, Any]:
        if not self.has_scores or np.isnan(self.held_out_.correlations_).all():
            return {}
        model, group_mean = np.nanmean(self.held_out_.correlations_, axis=1).round(4).tolist()
        count = int(self.held_out_.n_subjects_)
        return {"held_out": {"n_subjects": count, "model": model, "group_mean": group_mean}}

    def _align_subject(self, rest: RestFeatures, label: str) -> RestFeatures:
        shape = int(self.n_features_), self.group_mean_.shape[1]
        return _align_features(rest, self._get_training_space(), shape, label)

    def _mask_missing(self, maps: np.ndarray, rest: RestFeatures) -> np.ndarray:
        return np.where(np.isfinite(self.group_mean_) & rest.covered, maps, np.nan)

    def _predict_subject(self, rest: RestFeatures, label: str) -> tuple[np.ndarray, Space]:
        """Return the predicted maps, and the space of their columns."""
        rest = self._align_subject(rest, label)
        return self._mask_missing(self._predict(rest), rest), rest.space

    def _fit(self, training_set: MapTrainingSet) -> None:
        raise NotImplementedError

    def _predict(self, rest: RestFeatures) -> np.ndarray:
        raise NotImplementedError

    def _summarise_fit(self) -> dict[str, Any]:
        raise NotImplementedError


def _check_subject_count(values: Any, n_subjects: int, label: str) -> None:
    is_sized = hasattr(values, "__len__") and not isinstance(values, pd.DataFrame)
    if not is_sized or len(values) != n_subjects:
        actual = f"length {len(values)}" if is_sized else f"type {type(values).__name__}"
        raise DataError(
            f"{label} has {actual}; expected a list of length {n_subjects}, with one item per "
            "subject in rest."
        )


def _align_features(
    rest: RestFeatures, space: Space | None, shape: tuple[int, int], label: str
) -> RestFeatures:
    check_subject_type(rest, RestFeatures, label)
    _check_shape(rest.connectivity, shape, "features", label)
    return align_subject(rest, space, label)


def _align_maps(maps: Any, space: Space, n_maps: int, label: str) -> np.ndarray:
    values = np.atleast_2d(align_columns(maps, space, label))
    _check_shape(values, (n_maps, space.size), "maps", label)
    return np.where(np.isinf(values), np.nan, values)


def _check_shape(values: np.ndarray, shape: tuple[int, int], row_name: str, label: str) -> None:
    if values.shape != shape:
        raise DataError(
            f"In {label}, the {row_name} have the shape {values.shape}; expected {shape}. Pass "
            f"({row_name}, locations), in the space of the training subjects' rest data."
        )
