"""The geometric-attention network as an estimator."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from scipy import interpolate
from torch import Tensor
from torch.nn import functional

from bidsapp.errors import DataError
from bidsapp.states import clustering
from bidsapp.states.attention import NEUTRAL_ATTENTION
from bidsapp.states.geometric import components
from bidsapp.states.geometric.heads import QUERY_SCALE, HeadNetwork, compute_strided_centres
from bidsapp.states.labels import convert_labels, is_labelled
from bidsapp.states.network import PUBLISHED, Architecture, GeometricNetwork
from bidsapp.states.neural.estimator import NeuralStates, WindowNetwork
from bidsapp.states.neural.meanshift import compute_pairwise_loss
from bidsapp.states.neural.training import Trainer
from bidsapp.states.runs import StandardisedRun, compute_mean_correlation
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.validation import check_positive
from bidsapp.states.windows import Windows, compute_region_order

_REGION_DROPOUT = 0.3
_WEIGHT_DECAY = 0.5
_DECAY_STEPS = 200
_MAX_SCORED_RUNS = 32
_CACHED_VOLUMES = 500_000  # Of about 100 float32 components: 200 MB.


@dataclass(eq=False, kw_only=True)
class GeometricStates(NeuralStates):
    """Learns from labelled runs an embedding in which each new run's volumes cluster by state.

    The defaults are the ``mended`` preset; ``paper`` gives the published settings. ``margin`` is
    that of ``compute_pairwise_loss``.
    """

    learning_rate: float = 0.01
    margin: float | None = 1.5
    architecture: Architecture = field(default_factory=Architecture)
    as_published: bool = False
    """Use the atlas's region order, momentum SGD without clipping, and spectral clustering."""

    @classmethod
    def paper(cls, **parameters: Any) -> Self:
        """Return a model with the published settings, which ``parameters`` override."""
        published = {
            "window": 20,
            "learning_rate": 0.005,
            "margin": None,
            "architecture": PUBLISHED,
            "as_published": True,
        }
        return cls(**dict[str, Any](published | parameters))

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Return an unfitted model with the stored ``parameters``."""
        return cls(**{**parameters, "architecture": Architecture(**parameters["architecture"])})

    @property
    def wants_broadband(self) -> bool:
        """Whether the network uses window means, which a band-pass filter would attenuate."""
        return self.architecture.window_mean

    def copy_untrained(self) -> Self:
        """Return a copy with random weights: a baseline for the trained model."""
        untrained_model = super().copy_untrained()
        if isinstance(untrained_model.network_, HeadNetwork):
            untrained_model.network_.queries.data /= (
                QUERY_SCALE  # Or all its points would coincide.
            )
        return untrained_model

    @torch.no_grad()
    def attention(self, run: Any, states: Any) -> dict[Any, np.ndarray]:
        """Return the ``(regions, regions)`` map, from 0 to 1, of each label in ``states``.

        ``states`` has one label for each volume of ``run``. With attention heads, 0.5 is an edge
        that adds nothing to the attended heads, and the run's strongest term is 0 or 1. Regions are
        in training order, and NaN if uncovered. The result is empty without attention.
        """
        run, states = self._standardise_run(run), convert_labels(states, "states")
        if len(states) != len(run.sample_mask):
            raise DataError(
                f"states has {len(states)} labels; expected {len(run.sample_mask)}, the row count "
                "of run."
            )
        states = states[run.sample_mask]
        labels = np.unique(states[is_labelled(states)])
        if not (self.architecture.attention and len(labels)):
            return {}
        compute = self._decompose_heads if self.architecture.head_size else self._average_attention
        maps = compute(self._create_windows(run), labels[:, None] == states)
        maps = np.where(np.outer(run.region_mask, run.region_mask), (maps + maps.mT) / 2, np.nan)
        return dict(zip(labels.tolist(), maps, strict=True))

    def _decompose_heads(self, windows: Windows, masks: np.ndarray) -> np.ndarray:
        assert isinstance(self.network_, HeadNetwork)
        head_weights = self._compute_features(windows, np.arange(len(windows))).softmax(1)
        weights = masks @ head_weights.cpu().numpy() / masks.sum(axis=1, keepdims=True)
        axes = self.axes_ * windows.run.region_mask[:, None]
        arrays = self._recentre_run(windows.run), axes.astype("f4"), masks, weights.astype("f4")
        terms = self.network_.decompose_responses(*map(self._to_tensor, arrays)).cpu().numpy()
        # The network sees whole windows, of which a rare state fills only a part.
        terms = terms * (masks.sum(axis=1) / windows.width).clip(max=1)[:, None, None]
        return NEUTRAL_ATTENTION + terms / max(2 * np.abs(terms).max(), 1e-6)

    def _average_attention(self, windows: Windows, masks: np.ndarray) -> np.ndarray:
        assert isinstance(self.network_, GeometricNetwork)
        means, inverse_order = [], np.argsort(self.region_order_)
        for centres in map(np.flatnonzero, masks):
            total = sum(
                self.network_.compute_input_attention(self._to_tensor(chunk)).sum(0).cpu().numpy()
                for chunk in windows.iterate_chunks(centres)
            )
            means.append(np.asarray(total, float) / len(centres))
        return np.array(means)[:, *np.ix_(inverse_order, inverse_order)]

    def _compute_probabilities(self, run: StandardisedRun) -> np.ndarray:
        """With a state for each head, a cluster takes the state of its most attended head.

        Two clusters may share one, as a run can lack a condition or hold only a few volumes of it.
        """
        n_states = len(self.centroids_)
        if not (self.architecture.head_size and n_states == len(self.head_conditions_)):
            return super()._compute_probabilities(run)
        memberships, centres = self._cluster_run(run, n_states)
        return run.restore_censored_rows(memberships @ np.eye(n_states)[centres.argmax(axis=1)])

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if self.margin is not None:
            check_positive("margin", self.margin)
        if not isinstance(self.architecture, Architecture):
            raise DataError(f"architecture is {self.architecture!r}; expected an Architecture.")
        self.architecture.validate_fields()

    def _fit_embedding(self, training_set: StateTrainingSet, n_states: int) -> None:
        if training_set.n_regions < self.architecture.min_regions:
            raise DataError(
                f"The geometric network needs at least {self.architecture.min_regions} parcels, "
                f"and the atlas has {training_set.n_regions}. Choose a finer --atlas."
            )
        self.connectivity_ = compute_mean_correlation(training_set.iterate_runs())
        if self.architecture.head_size:
            self.head_conditions_ = training_set.conditions
            runs = training_set.iterate_labelled_runs(training_set.find_multistate_runs())
            self.axes_ = components.compute_axes(
                self.connectivity_, runs, len(self.head_conditions_)
            )
            self.covariance_ = self.axes_.T @ self.connectivity_ @ self.axes_
        elif not self.as_published:
            self.region_order_ = compute_region_order(self.connectivity_)
        super()._fit_embedding(training_set, n_states)
        if self.architecture.head_size and (
            indices := self._split_validation_runs(training_set)[1]
        ):
            self._score_validation_runs(training_set, indices[:_MAX_SCORED_RUNS])

    def _score_validation_runs(self, training_set: StateTrainingSet, indices: list[int]) -> None:
        codes, predicted = [], []
        for index, run in zip(indices, training_set.iterate_runs(indices), strict=True):
            codes.append(training_set.encode_states(index)[run.sample_mask])
            predicted.append(self._embed_windows(self._create_windows(run)).argmax(axis=1))
        self._set_inner_accuracy(np.concatenate(codes), np.concatenate(predicted))

    def _create_network(self, n_states: int, generator: torch.Generator) -> WindowNetwork:
        if self.architecture.head_size:
            sizes = self.axes_.shape[1], len(self.head_conditions_)
            return HeadNetwork(self.architecture, *sizes, generator)
        return GeometricNetwork(self.architecture, self.n_features_in_, generator)

    def _create_trainer(self) -> Trainer:
        weights = self.network_.parameters()
        if self.as_published:
            optimiser = torch.optim.SGD(
                weights, self.learning_rate, momentum=0.9, weight_decay=1e-5
            )
            return Trainer(self.network_, optimiser, max_norm=math.inf)
        adam = torch.optim.AdamW(weights, self.learning_rate, weight_decay=_WEIGHT_DECAY)
        return Trainer(self.network_, adam, max_norm=1, decay_steps=_DECAY_STEPS)

    def _create_batch_loss(
        self, training_set: StateTrainingSet
    ) -> Callable[[int, np.random.Generator], Tensor]:
        if not self.architecture.head_size:
            return super()._create_batch_loss(training_set)

        @lru_cache(_CACHED_VOLUMES // max(map(len, training_set.states)) + 1)
        def load_run(index: int) -> tuple[np.ndarray, np.ndarray]:
            run = training_set.load_run(index)
            return self._recentre_run(run), training_set.encode_states(index)[run.sample_mask]

        return lambda index, rng: self._compute_head_loss(*load_run(index), rng)

    def _compute_head_loss(
        self, values: np.ndarray, codes: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        """Return the cross-entropy of a run's attention over heads, plus the pairwise loss."""
        if torch.is_grad_enabled():
            values = components.drop_regions(values, self.axes_, _REGION_DROPOUT, rng)
        offset = int(rng.choice(np.flatnonzero(codes >= 0)))  # So at least one centre has a label.
        centres = compute_strided_centres(len(values), self._get_width(len(values)), offset)
        scored_indices = np.flatnonzero(codes[centres] >= 0)
        responses = self._compute_responses(values, centres)[self._to_tensor(scored_indices)]
        targets = self._to_tensor(codes[centres[scored_indices]])
        batch = self._to_tensor(np.resize(rng.permutation(len(targets)), self.batch_size))
        points = self.network_.shift_features(responses[batch])
        pairwise_loss = compute_pairwise_loss(points, targets[batch], self.margin)
        return functional.cross_entropy(responses, targets) + pairwise_loss

    def _recentre_run(self, run: StandardisedRun) -> np.ndarray:
        return components.recentre_run(run, self.axes_, self.covariance_)

    def _compute_responses(self, values: np.ndarray, centres: np.ndarray) -> Tensor:
        assert isinstance(self.network_, HeadNetwork)
        moments = self.network_.compute_moments(
            self._to_tensor(values), centres, self._get_width(len(values))
        )
        return self.network_.compute_responses(moments)

    def _compute_features(self, windows: Windows, centres: np.ndarray) -> Tensor:
        if self.architecture.head_size:
            strided = compute_strided_centres(len(windows), windows.width)
            responses = self._compute_responses(self._recentre_run(windows.run), strided)
            spline = interpolate.make_interp_spline(strided, responses.cpu().numpy(), k=1)
            return self._to_tensor(spline(centres.clip(max=strided[-1])))
        encoded = super()._compute_features(windows, centres)
        if not self.architecture.window_mean:
            return encoded
        means = self._to_tensor(windows.compute_means(centres, self.connectivity_))
        return torch.cat([encoded, means], 1)

    def _compute_loss(self, windows: Windows, centres: np.ndarray, codes: Tensor) -> Tensor:
        return compute_pairwise_loss(self._compute_points(windows, centres), codes, self.margin)

    def _cluster_points(self, points: np.ndarray, n_states: int) -> np.ndarray:
        if self.as_published:
            return super()._cluster_points(points, n_states)
        return clustering.cluster_by_k_means(points, n_states, self.seed)
