"""Group states for runs without events, from a hidden Markov model."""

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from bidsapp.core.seeds import create_rng
from bidsapp.errors import DataError
from bidsapp.states import stability
from bidsapp.states.chain import Posteriors
from bidsapp.states.estimator import StateModel
from bidsapp.states.hmm import selection
from bidsapp.states.hmm.feature_extractors import (
    ActivationFeatures,
    FeatureExtractor,
    VolumeFeatures,
    WindowFeatures,
)
from bidsapp.states.hmm.markov import GaussianHMM
from bidsapp.states.hmm.selection import Candidate
from bidsapp.states.labels import find_majority_conditions
from bidsapp.states.profiles import Profiles
from bidsapp.states.runs import (
    StandardisedRun,
    assign_subject_folds,
    check_window,
    compute_mean_correlation,
)
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.validation import check_integer

type SubjectSample = list[list[StandardisedRun]]
"""The runs of some subjects, grouped by subject."""

_SAMPLE_VOLUMES = 20_000  # For model selection and initialisation.
_MAX_FIT_VOLUMES = 100_000  # Bounds the memory of the final fit.
_N_SPLITS = 3
_N_STARTS, _N_WINDOW_STARTS = 16, 64  # Slow states have few visits, and many local optima.
_SUFFICIENT_STABILITIES = {"volumes": stability.MIN_STABILITY, "windows": 0.35}
"""Windows of real rest reach 0.2, and of real tasks 0.44 with as few as four subjects in a half."""


@dataclass(eq=False, kw_only=True)
class HiddenMarkovStates(StateModel, BaseEstimator):
    """A Gaussian HMM with ``n_states`` states, or with a number that split-half stability selects.

    States are numbered by descending occupancy. Training labels only set ``conditions_``.
    ``observations`` are ``volumes``, whose mean and covariance change quickly; ``windows`` of
    ``window`` volumes on the SPD manifold, for slow changes in connectivity; or ``activation``,
    where only the mean changes. ``auto`` takes the more stable of the first two if that is stable
    enough, because activation states are stable in stationary noise too, and else the most stable
    of all three.

    ``score`` without labels is the mean log-likelihood per uncensored volume. It is a density of
    the features, so it is comparable only between models with equal ``observations`` and
    ``window``.
    """

    needs_states = False
    stored_keys: ClassVar[Mapping[str, str]] = {
        "selection_observations_": "tried_observations",
        "selection_results_": "tried",
    }

    n_states: int | None = None
    window: int = 20
    observations: str = "auto"

    @property
    def n_features_in_(self) -> int:
        """The number of regions in training."""
        return len(self.extractor_.axes_)

    def check_run_length(self, run: StandardisedRun) -> None:
        """Raise ``DataError`` if ``run`` is too short for ``observations="windows"``."""
        if self.observations == "windows":
            check_window(self.window, len(run))

    def summary(self) -> dict[str, Any]:
        """Return the selected observations and number of states, and every candidate's scores."""
        n_states = len(self.states_)
        rows = self.selection_observations_.tolist(), self.selection_results_.tolist()
        candidates = [
            {"observations": name, **asdict(Candidate(int(state_count), *scores))}
            for name, (state_count, *scores) in zip(*rows, strict=True)
        ]
        selected = {"observations": self.extractor_.name, "n_states": n_states}
        (score,) = (row["stability"] for row in candidates if selected.items() <= row.items())
        return selected | {"stability": score, "tried": candidates}

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the arrays of the model and of its parts, with ``prefix`` before each key."""
        return (
            super().to_arrays(prefix)
            | self.extractor_.to_arrays(f"{prefix}observer.")
            | self.hmm_.to_arrays(f"{prefix}hmm.")
            | self.profiles_.to_arrays(f"{prefix}profiles.")
        )

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted state from the ``arrays`` whose keys start with ``prefix``."""
        super().set_arrays(arrays, prefix)
        extractor = self._create_extractor(str(arrays[f"{prefix}observations"]))
        self.extractor_ = extractor.set_arrays(arrays, f"{prefix}observer.")
        self.hmm_ = GaussianHMM(extractor.covariance_type).set_arrays(arrays, f"{prefix}hmm.")
        self.profiles_ = Profiles().set_arrays(arrays, f"{prefix}profiles.")
        return self

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_integer("window", self.window, 3)
        if self.n_states is not None:
            check_integer("n_states", self.n_states, 2)
        if self.observations not in (choices := ("auto", "activation", "volumes", "windows")):
            raise DataError(f"observations is {self.observations!r}; expected one of {choices}.")

    def _compute_posteriors(self, run: StandardisedRun) -> Posteriors:
        return self.hmm_.compute_posteriors(self.extractor_.transform(run))

    def _compute_probabilities(self, run: StandardisedRun) -> np.ndarray:
        probabilities = self._compute_posteriors(run).probabilities
        return run.restore_censored_rows(probabilities[run.sample_mask])

    def _score_without_states(self, runs: Any) -> float:
        rows = self._map_runs(lambda r: (self._compute_posteriors(r).log_likelihood, len(r)), runs)
        log_likelihood, volume_count = np.sum(rows, axis=0)
        return float(log_likelihood / volume_count)

    def _fit_states(self, training_set: StateTrainingSet) -> np.ndarray:
        rng = create_rng(self.seed, "hmm")
        self.connectivity_ = compute_mean_correlation(training_set.iterate_runs())
        subjects = assign_subject_folds(training_set.subjects, len(training_set), rng)
        sampled_subjects = _limit_subjects(training_set, subjects, _SAMPLE_VOLUMES)
        sample = [list(training_set.iterate_runs(indices)) for indices in sampled_subjects]
        self.extractor_, n_states = self._select_model(training_set, sample, rng)
        self.observations_, transform = np.array(self.extractor_.name), self.extractor_.transform
        self.hmm_ = hmm = GaussianHMM(self.extractor_.covariance_type)
        n_starts = _N_WINDOW_STARTS if self.extractor_.name == "windows" else _N_STARTS
        hmm.fit(list(map(transform, chain(*sample))), n_states, n_starts, rng)
        indices = sorted(chain(*_limit_subjects(training_set, subjects, _MAX_FIT_VOLUMES)))
        sequences = list(map(transform, training_set.iterate_runs(indices)))
        hmm.refine_parameters(sequences)
        occupancy = sum(hmm.compute_posteriors(s).probabilities.sum(axis=0) for s in sequences)
        hmm.reorder_states(np.argsort(-occupancy, kind="stable"))
        return self._describe_states(training_set, n_states)

    def _create_extractor(self, name: str) -> FeatureExtractor:
        extractors: list[FeatureExtractor] = [ActivationFeatures(), VolumeFeatures()]
        return {e.name: e for e in (*extractors, WindowFeatures(self.window))}[name]

    def _list_observation_types(self, training_set: StateTrainingSet) -> list[str]:
        if self.observations != "auto":
            return [self.observations]
        has_windows = min(map(len, training_set.iterate_runs())) > 2 * self.window
        return ["volumes", *["windows"] * has_windows, "activation"]

    def _select_model(
        self, training_set: StateTrainingSet, sample: SubjectSample, rng: np.random.Generator
    ) -> tuple[FeatureExtractor, int]:
        rows, best, sufficient = [], {}, list[FeatureExtractor]()
        for name in self._list_observation_types(training_set):
            if name == "activation" and sufficient:
                break
            extractor = self._create_extractor(name).fit(self.connectivity_, [*chain(*sample)])
            candidates = self._score_candidates(extractor, sample, rng)
            rows += [(name, astuple(candidate)) for candidate in candidates]
            best[extractor] = selection.select_candidate(candidates)
            if best[extractor].stability >= _SUFFICIENT_STABILITIES.get(name, np.inf):
                sufficient.append(extractor)
        self.selection_observations_ = np.array([name for name, _ in rows])
        self.selection_results_ = np.array([values for _, values in rows])
        candidate = best[selected := max(sufficient or best, key=lambda e: best[e].stability)]
        stability.log_stability(f"HMM of {selected.name}", candidate.n_states, candidate.stability)
        return selected, candidate.n_states

    def _score_candidates(
        self, extractor: FeatureExtractor, sample: SubjectSample, rng: np.random.Generator
    ) -> list[Candidate]:
        sequences = [list(map(extractor.transform, subject_runs)) for subject_runs in sample]
        splits = stability.split_in_halves(sequences, _N_SPLITS, create_rng(self.seed, "halves"))
        return selection.score_candidates(splits, self.n_states, extractor.covariance_type, rng)

    def _describe_states(self, training_set: StateTrainingSet, n_states: int) -> np.ndarray:
        """Fit ``profiles_``, and return the most frequent training label of each state."""
        run_codes = [
            self._compute_posteriors(run).probabilities.argmax(axis=1).astype(np.int16)
            for run in training_set.iterate_runs()
        ]
        runs = (
            (run.values, codes[run.sample_mask])
            for run, codes in zip(training_set.iterate_runs(), run_codes, strict=True)
        )
        self.profiles_ = Profiles().fit(runs, n_states)
        states = np.concatenate(training_set.states)
        return find_majority_conditions(np.concatenate(run_codes), states, n_states)


def _limit_subjects(
    training_set: StateTrainingSet, subjects: list[list[int]], volume_count: int
) -> list[list[int]]:
    """Return the first ``subjects``, as run indices, that reach ``volume_count``; at least two."""
    totals = np.cumsum([sum(len(training_set.states[i]) for i in indices) for indices in subjects])
    return subjects[: max(2, 1 + int(totals.searchsorted(volume_count)))]
