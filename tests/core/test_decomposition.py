import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bidsapp.core import mixture
from bidsapp.core.arrays import compute_correlation
from bidsapp.core.decomposition import compute_principal_maps, fit_unmixing_matrix


@given(st.integers(2, 30), st.integers(2, 30), st.integers(0, 99))
def test_full_rank_principal_maps_preserve_gram_matrix(n_rows, n_columns, seed):
    values = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    maps = compute_principal_maps(values, 30)
    np.testing.assert_allclose(maps.T @ maps, values.T @ values, atol=1e-9)


def test_ica_recovers_sparse_sources_with_their_sign(rng):
    sources = rng.exponential(size=(6, 8000)) * (rng.random((6, 8000)) < 0.1)
    mixed = rng.normal(size=(6, 6)) @ sources
    estimated = fit_unmixing_matrix(mixed, rng) @ mixed
    assert compute_correlation(sources.T, estimated.T).max(axis=1).min() > 0.99


@given(st.integers(0, 99))
def test_ica_is_stable_in_float32_with_one_spiky_source_among_gaussian_ones(seed):
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(8, 3000)).astype(np.float32)
    sources[0, :2] = 2000
    estimated = fit_unmixing_matrix(sources, rng) @ sources
    np.testing.assert_allclose(np.cov(estimated, bias=True), np.eye(8), atol=1e-3)
    assert compute_correlation(sources[:1].T, estimated.T).max() > 0.999


@given(st.floats(0.2, 5), st.floats(-3, 3))
def test_mixture_posterior_matches_ground_truth_at_any_scale(scale, shift):
    rng = np.random.default_rng(1)
    tail = stats.gamma(10, scale=0.5)
    values = np.r_[rng.normal(size=18000), tail.rvs(1500, rng), -tail.rvs(500, rng)]
    active = 1500 * tail.pdf(values) + 500 * tail.pdf(-values)
    expected = active / (active + 18000 * stats.norm.pdf(values))
    estimated = mixture.compute_active_probabilities(scale * values + shift)
    assert np.mean((estimated > 0.5) == (expected > 0.5)) > 0.995


@pytest.mark.parametrize("values", [np.zeros(100), stats.norm.rvs(size=20000, random_state=0)])
def test_threshold_zeroes_almost_all_of_null_map(values):
    assert np.mean(mixture.threshold_map(values) != 0) < 0.003
