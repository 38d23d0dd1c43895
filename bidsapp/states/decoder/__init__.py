"""A supervised state decoder with calibrated probabilities: a cross-validated blend of experts."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from bidsapp.core.progress import track_progress
from bidsapp.core.seeds import create_rng
from bidsapp.errors import DataError
from bidsapp.states.decoder import durations, orders
from bidsapp.states.decoder.blending import (
    BlendSelector,
    OutOfFoldRun,
    blend_experts,
    calibrate_probabilities,
)
from bidsapp.states.decoder.experts import (
    ActivationExpert,
    ContextExpert,
    Expert,
    GaussianExpert,
    GeometryExpert,
    LabelledFeatures,
    RunFeatures,
)
from bidsapp.states.embedding import RANK, compute_leading_axes
from bidsapp.states.estimator import StateModel
from bidsapp.states.profiles import Profiles
from bidsapp.states.runs import StandardisedRun, assign_subject_folds, compute_mean_correlation
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.validation import check_positive

logger = logging.getLogger(__name__)

_PHASE_STARTS_S = (3, 6, 12, 21)
_FEATURE_LAG_S = 2.2
_CONTEXT_LAGS_S = np.linspace(-24, 24, 13)
_SLOW_NOISE_WEIGHT = 5
_N_ONSET_PHASES = 2
_INITIAL_WEIGHTS = (0, 0.1, 0.025, 0.05, 0)
"""In the order of ``_create_experts``. Models before format 7 have the first four."""
_ORDER_FREE_WEIGHTS = (0.2, 0, 0.025, 0.05, 0)
_MAX_WINDOW = 20
_N_FOLDS = 5
_MAX_FOLD_VOLUMES = 40_000  # Over all folds. Enough to select a few weights, and held in memory.


@dataclass(eq=False, kw_only=True)
class StateDecoder(StateModel, BaseEstimator):
    """Predicts the training labels, with a semi-Markov chain over the experts' log-likelihoods.

    ``states_`` and ``conditions_`` are both the sorted training labels, as strings or numbers.
    ``profiles_`` contrasts each state with the others.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {"duration_model_": "durations"}

    repetition_time: float | None = None
    """The sampling interval in seconds, which ``fit`` requires.

    Converts the phase onsets (3, 6, 12 and 21 s) and the feature lags to volumes.
    """

    @property
    def states_(self) -> np.ndarray:
        """The sorted training labels."""
        self._check_fitted()
        return self.conditions_

    @property
    def n_features_in_(self) -> int:
        """The number of regions in training."""
        return len(self.connectivity_)

    def summary(self) -> dict[str, Any]:
        """Return the expert weights, the duration model, and what cross-validation found."""
        summary = super().summary()
        weights = dict(zip(self._create_experts(), self.weights_.tolist(), strict=False))
        return summary | {
            "expert_weights": weights,
            "durations": self.duration_model_.item(),
            "beats_chance": bool(self.experts_),
            "has_fixed_order": bool(self.order_free_blend_),
        }

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the arrays of the decoder, its profiles and its experts, keyed with ``prefix``."""
        arrays = super().to_arrays(prefix) | self.profiles_.to_arrays(f"{prefix}profiles.")
        if self.order_free_blend_:
            arrays |= self.order_free_blend_.to_arrays(f"{prefix}order_free.")
        for name, expert in self.experts_.items():
            arrays |= expert.to_arrays(f"{prefix}{name}.")
        return arrays

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted state from the ``arrays`` whose keys start with ``prefix``."""
        super().set_arrays(arrays, prefix)
        self.profiles_ = Profiles().set_arrays(arrays, f"{prefix}profiles.")
        self.order_free_blend_: orders.OrderFreeBlend | None = None
        if f"{prefix}order_free.weights" in arrays:
            self.order_free_blend_ = orders.OrderFreeBlend().set_arrays(
                arrays, f"{prefix}order_free."
            )
        self.experts_ = {
            name: expert.set_arrays(arrays, f"{prefix}{name}.")
            for name, expert in self._create_selected_experts().items()
        }
        return self

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        self._get_repetition_time()

    def _get_repetition_time(self) -> float:
        if self.repetition_time is None:
            raise DataError(
                "repetition_time is None. Pass the runs' sampling interval in seconds, as in "
                "StateDecoder(repetition_time=2.0)."
            )
        return check_positive("repetition_time", self.repetition_time)

    def _compute_probabilities(self, run: StandardisedRun) -> np.ndarray:
        if not self.experts_:
            return run.restore_censored_rows(np.tile(self.frequencies_, (len(run), 1)))
        n_states, phase_starts = len(self.conditions_), self._compute_phase_starts()
        chains = durations.build_chains(self.visits_, n_states, self.duration_model_.item())
        computed = _compute_log_likelihoods(self.experts_, self._create_features(run))
        unused = np.zeros((len(run.sample_mask), n_states, 1))
        names = list(self._create_experts())[: len(self.weights_)]
        log_likelihoods = [computed.get(name, unused) for name in names]
        posteriors = blend_experts(log_likelihoods, self.weights_.tolist(), chains, phase_starts)
        probabilities = calibrate_probabilities(posteriors, self.calibration_)
        if self.order_free_blend_:
            probabilities = self.order_free_blend_.revise_probabilities(
                probabilities, log_likelihoods, self.visits_, phase_starts
            )
        return run.restore_censored_rows(probabilities[run.sample_mask])

    def _predict_states(self, run: StandardisedRun) -> np.ndarray:
        return self.decode_probabilities(self._compute_probabilities(run))

    def _fit_states(self, training_set: StateTrainingSet) -> np.ndarray:
        indices, n_states = training_set.find_multistate_runs(), len(training_set.conditions)
        folds = self._assign_folds(training_set, indices)
        run_codes = [training_set.encode_states(index) for index in indices]
        codes = np.concatenate(run_codes)
        self.frequencies_ = np.bincount(codes[codes >= 0], minlength=n_states) / (codes >= 0).sum()
        self.visits_ = durations.list_visits(run_codes)
        self.window_ = np.array(np.clip(np.median(self.visits_[:, 1]) // 2, 4, _MAX_WINDOW), int)
        self.connectivity_ = compute_mean_correlation(training_set.iterate_runs(indices))
        self.axes_ = compute_leading_axes(self.connectivity_, RANK)
        triples = orders.find_fixed_order(run_codes, [training_set.subjects[i] for i in indices])
        self._select_blends(list(self._predict_out_of_fold(training_set, folds)), triples)
        load_runs = partial(self._iterate_features, training_set, indices)
        experts = self._create_selected_experts()
        self.experts_ = {name: expert.fit(load_runs) for name, expert in experts.items()}
        self.profiles_ = Profiles().fit(training_set.iterate_labelled_runs(indices), n_states)
        return training_set.conditions

    def _assign_folds(self, training_set: StateTrainingSet, indices: list[int]) -> list[list[int]]:
        run_subjects = [training_set.subjects[index] for index in indices]
        if len(set(run_subjects)) < 2:
            raise DataError(
                "The decoder weighs its experts by cross-validation over subjects, and only one "
                "training subject or family has events. Add subjects, or choose another "
                "--state-model."
            )
        max_runs = int(_MAX_FOLD_VOLUMES / np.mean([len(training_set.states[i]) for i in indices]))
        folds = assign_subject_folds(
            run_subjects, _N_FOLDS, create_rng(self.seed, "decoder"), max_runs
        )
        return [[indices[index] for index in fold] for fold in folds]

    def _predict_out_of_fold(
        self, training_set: StateTrainingSet, folds: list[list[int]]
    ) -> Iterator[OutOfFoldRun]:
        n_states, indices = len(training_set.conditions), [i for fold in folds for i in fold]
        runs = dict(zip(indices, self._iterate_features(training_set, indices), strict=True))
        for fold in track_progress("Decoder's folds", folds):
            training_runs = {index: runs[index] for index in indices if index not in fold}
            experts = self._create_experts()
            for expert in experts.values():
                expert.fit(training_runs.values)
            visits = durations.list_visits(list(map(training_set.encode_states, training_runs)))
            chains = {
                name: durations.build_chains(visits, n_states, name)
                for name in durations.DURATION_MODELS
            }
            for index in fold:
                log_likelihoods = [
                    *_compute_log_likelihoods(experts, runs[index].features).values()
                ]
                yield OutOfFoldRun(log_likelihoods, chains, training_set.encode_states(index))

    def _select_blends(self, runs: Sequence[OutOfFoldRun], triples: np.ndarray | None) -> None:
        selector = BlendSelector(runs, self._compute_phase_starts())
        weights, duration_model = selector.select_blend(
            _INITIAL_WEIGHTS, range(len(_INITIAL_WEIGHTS))
        )
        posteriors = selector.compute_posteriors(weights, duration_model)
        chain_only = selector.compute_posteriors([0] * len(weights), duration_model)
        baselines = chain_only, np.broadcast_to(self.frequencies_, posteriors.shape)
        beats_chance = all(selector.beats_baseline(posteriors, baseline) for baseline in baselines)
        if not beats_chance:
            logger.warning(
                "In cross-validation the decoder tells the states apart no better than chance, so "
                "it gives every volume the states' frequencies. Check the events' timing."
            )
        self.weights_ = beats_chance * np.array(weights, float)
        self.duration_model_ = np.array(duration_model)
        self.calibration_ = selector.fit_calibration(posteriors)
        codes = np.concatenate([run.codes for run in runs])
        self._set_inner_accuracy(
            codes[codes >= 0], (posteriors if beats_chance else baselines[1]).argmax(axis=1)
        )
        self.order_free_blend_ = None
        if beats_chance and triples is not None:
            self.order_free_blend_ = orders.OrderFreeBlend().fit(
                triples, selector, _ORDER_FREE_WEIGHTS
            )

    def _iterate_features(
        self, training_set: StateTrainingSet, indices: Sequence[int]
    ) -> Iterator[LabelledFeatures]:
        for index, run in zip(indices, training_set.iterate_runs(indices), strict=True):
            codes = training_set.encode_states(index)
            ages = durations.compute_visit_ages(codes)[run.sample_mask]
            yield LabelledFeatures(self._create_features(run), codes[run.sample_mask], ages)

    def _create_features(self, run: StandardisedRun) -> RunFeatures:
        window = min(int(self.window_), len(run) - 1)
        return RunFeatures(run, self.connectivity_, self.axes_, window)

    def _create_experts(self) -> dict[str, Expert]:
        repetition_time, n_states = self._get_repetition_time(), len(self.frequencies_)
        lags = max(1, round(_FEATURE_LAG_S / repetition_time)) * np.arange(-1, 2)
        context_lags = np.unique(np.round(_CONTEXT_LAGS_S / repetition_time)).astype(int)
        starts = self._compute_phase_starts()
        n_phases, n_early_phases = len(starts) + 1, len(starts[:_N_ONSET_PHASES]) + 1
        return {
            "activation": ActivationExpert(
                n_states, starts, n_early_phases, lags, _SLOW_NOISE_WEIGHT
            ),
            "phased_activation": ActivationExpert(n_states, starts, n_phases, lags),
            "geometry": GeometryExpert(n_states),
            "gaussian": GaussianExpert(n_states),
            "context": ContextExpert(n_states, starts, n_early_phases, context_lags),
        }

    def _create_selected_experts(self) -> dict[str, Expert]:
        weights = self.weights_ + (self.order_free_blend_.weights_ if self.order_free_blend_ else 0)
        weighted_experts = zip(self._create_experts().items(), weights, strict=False)
        return {name: expert for (name, expert), weight in weighted_experts if weight}

    def _compute_phase_starts(self) -> np.ndarray:
        return np.unique(np.round(np.array(_PHASE_STARTS_S) / self._get_repetition_time()).clip(1))


def _compute_log_likelihoods(
    experts: Mapping[str, Expert], features: RunFeatures
) -> dict[str, np.ndarray]:
    """Return each expert's log-likelihoods for all volumes. They are zero for censored ones."""
    return {
        name: features.run.restore_censored_rows(
            expert.compute_log_likelihoods(features), fill_value=0
        )
        for name, expert in experts.items()
    }
