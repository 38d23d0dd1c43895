"""A hidden Markov model with Gaussian emissions, fitted by expectation-maximisation (EM)."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import ClassVar, Self

import numpy as np

from bidsapp.core.fitted import Fitted
from bidsapp.core.grouping import group_by_key
from bidsapp.states import clustering, gaussians
from bidsapp.states.chain import Chain, Posteriors

_PRIOR_VOLUMES = 1.0  # The pseudo-count of volumes and visits that regularises a rare state.
_ROUND_ITERATIONS, _MAX_ITERATIONS = 8, 300
_BATCH_VOLUMES = 1000
_CACHED_VOLUMES = 100_000  # Their outer products take up to 185 MB. The rest are recomputed.


class _Batches:
    """Concatenated short sequences, as their outer products and the start index of each."""

    def __init__(self, sequences: Sequence[np.ndarray]) -> None:
        self.sequences, ends = sequences, np.cumsum(list(map(len, sequences)))
        groups = group_by_key(range(len(sequences)), lambda index: ends[index] // _BATCH_VOLUMES)
        self._batches = [[sequences[index] for index in indices] for indices in groups.values()]
        self.sizes = [sum(map(len, batch)) for batch in self._batches]
        n_cached = np.searchsorted(np.cumsum(self.sizes), _CACHED_VOLUMES)
        self._cache = list(map(self._join_sequences, self._batches[:n_cached]))

    def __iter__(self) -> Iterator[tuple[np.ndarray, list[int]]]:
        yield from self._cache
        yield from map(self._join_sequences, self._batches[len(self._cache) :])

    @staticmethod
    def _join_sequences(sequences: Sequence[np.ndarray]) -> tuple[np.ndarray, list[int]]:
        starts = [0, *accumulate(map(len, sequences[:-1]))]
        return gaussians.compute_outer_products(np.vstack(sequences)), starts


class GaussianHMM(Fitted):
    """A sequence is ``(volumes, features)`` of about unit variance; a row of NaN is unobserved.

    ``covariance_type`` is ``full`` for a covariance for each state, ``tied`` for a shared one, or
    ``spherical`` for a shared multiple of the identity. EM stops when the log-likelihood per
    volume gains less than ``tolerance``.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {"initial_probabilities_": "first"}

    means_: np.ndarray
    covariances_: np.ndarray
    initial_probabilities_: np.ndarray
    transitions_: np.ndarray

    def __init__(self, covariance_type: str = "full", tolerance: float = 1e-5) -> None:
        self.covariance_type, self.tolerance = covariance_type, tolerance

    def fit(
        self,
        sequences: Sequence[np.ndarray],
        n_states: int,
        n_starts: int,
        rng: np.random.Generator,
    ) -> Self:
        """Fit ``n_states`` to ``sequences`` by successive halving, and return the model.

        ``rng`` draws ``n_starts`` initialisations. Each round of EM drops the less likely half.
        """
        batches, is_tied = _Batches(sequences), self.covariance_type != "full"
        models = [
            copy.copy(self)._initialise_states(batches, n_states, rng, is_tied or index % 2 == 0)
            for index in range(n_starts)
        ]
        while len(models) > 1:
            models.sort(key=lambda model: -model._run_em(batches, _ROUND_ITERATIONS))
            del models[len(models) // 2 :]
        self.set_arrays(models[0].to_arrays())._run_em(batches, _MAX_ITERATIONS)
        return self

    def refine_parameters(self, sequences: Sequence[np.ndarray]) -> None:
        """Continue EM on ``sequences`` until it converges."""
        self._run_em(_Batches(sequences), _MAX_ITERATIONS)

    def compute_posteriors(self, sequence: np.ndarray) -> Posteriors:
        """Return the result of the forward-backward algorithm on ``sequence``."""
        log_densities = gaussians.compute_log_densities(sequence, self.means_, self.covariances_)
        return self._build_chain().compute_posteriors(log_densities[..., None])

    def reorder_states(self, order: np.ndarray) -> None:
        """Permute the states in place, so that state ``order[k]`` becomes state k."""
        self.means_, self.covariances_ = self.means_[order], self.covariances_[order]
        self.initial_probabilities_ = self.initial_probabilities_[order]
        self.transitions_ = self.transitions_[np.ix_(order, order)]

    def _initialise_states(
        self, batches: _Batches, n_states: int, rng: np.random.Generator, use_k_means: bool
    ) -> Self:
        """Start from k-means or, for states that differ only in covariance, random segments."""
        points = np.vstack(batches.sequences)
        points = points[is_observed := np.isfinite(points[:, 0])]
        codes = np.zeros(len(is_observed), int)
        if use_k_means:
            sample = points[rng.permutation(len(points))[:1500]]
            centres = clustering.find_k_means_centres(sample, n_states, int(rng.integers(2**31)), 3)
            codes[is_observed] = clustering.compute_squared_distances(points, centres).argmin(1)
        else:
            codes[is_observed] = rng.integers(n_states, size=len(points)).repeat(20)[: len(points)]
        masks = np.split(np.eye(n_states)[codes], np.cumsum(batches.sizes)[:-1])
        sums = sum(products @ mask for (products, _), mask in zip(batches, masks, strict=True))
        self._set_emissions(gaussians.unpack_moments(np.transpose(sums)))
        self.transitions_ = 0.9 * np.eye(n_states) + 0.1 / n_states
        self.initial_probabilities_ = np.full(n_states, 1 / n_states)
        return self

    def _run_em(self, batches: _Batches, n_iterations: int) -> float:
        """Iterate until convergence or ``n_iterations``; return the log-likelihood per volume."""
        score = -np.inf
        for _ in range(n_iterations):
            previous, score = score, self._update_parameters(batches) / sum(batches.sizes)
            if score - previous < self.tolerance:
                break
        return score

    def _build_chain(self) -> Chain:
        return Chain(self.initial_probabilities_, self.transitions_, np.ones((len(self.means_), 1)))

    def _update_parameters(self, batches: _Batches) -> float:
        """Run one EM iteration, and return the log-likelihood before it."""
        sums, log_likelihood, n_states = np.zeros(1), 0.0, len(self.means_)
        initial_counts = np.full(n_states, _PRIOR_VOLUMES / n_states)
        transition_counts = np.full((n_states, n_states), 1e-3 * _PRIOR_VOLUMES)
        weights = gaussians.compute_density_weights(self.means_, self.covariances_)
        chain = self._build_chain()
        for products, starts in batches:
            posteriors = chain.compute_posteriors((weights @ products).T[..., None], starts=starts)
            sums = sums + products @ posteriors.probabilities
            initial_counts += posteriors.probabilities[starts].sum(axis=0)
            transition_counts += posteriors.transition_counts
            log_likelihood += posteriors.log_likelihood
        self._set_emissions(gaussians.unpack_moments(sums.T))
        self.initial_probabilities_ = initial_counts / initial_counts.sum()
        self.transitions_ = transition_counts / transition_counts.sum(1)[:, None]
        return log_likelihood

    def _set_emissions(self, moments: np.ndarray) -> None:
        moments = moments + _PRIOR_VOLUMES * np.eye(moments.shape[-1])
        counts = moments[:, -1:, -1:]
        means = moments[:, -1:, :-1] / counts
        self.means_ = means[:, 0]
        self.covariances_ = moments[:, :-1, :-1] / counts - means.mT * means
        if self.covariance_type != "full":
            self.covariances_[:] = np.average(self.covariances_, axis=0, weights=counts.ravel())
        if self.covariance_type == "spherical":
            self.covariances_[:] = self.covariances_[0].diagonal().mean() * np.eye(means.shape[-1])
