from dataclasses import replace

import numpy as np
import pytest
import torch
from pyriemann.geometry.base import logm
from pyriemann.geometry.distance import pairwise_distance
from scipy.spatial.distance import cdist

from bidsapp.states.comparators.spdnet import BiMapNetwork
from bidsapp.states.geometric import GeometricStates
from bidsapp.states.geometric.heads import HeadNetwork, compute_strided_centres
from bidsapp.states.network import PUBLISHED, Architecture, GeometricNetwork
from bidsapp.states.neural import spd
from bidsapp.states.neural.meanshift import MeanShift, compute_pairwise_loss
from bidsapp.states.runs import StandardisedRun
from bidsapp.states.windows import Windows
from bidsapp.workflows.states.models import get_state_spec
from tests.states import reference
from tests.states.simulation import StateSimulator

ENCODER = Architecture(head_size=None, window_mean=False)


def make_network(n_regions, architecture=ENCODER):
    return GeometricNetwork(architecture, n_regions, torch.Generator().manual_seed(0))


def make_windows(rng, n_regions, n_windows=4):
    values = rng.normal(size=(80, n_regions))
    values += rng.normal(size=(80, 3)) @ rng.normal(size=(3, n_regions))
    centres = np.linspace(10, 70, n_windows, dtype=int)
    return torch.from_numpy(Windows(StandardisedRun(values), 20).compute_correlations(centres))


def test_the_preset_has_the_published_number_of_parameters():
    assert sum(weights.numel() for weights in make_network(268, PUBLISHED).parameters()) == 2928


@pytest.mark.parametrize(
    ("n_regions", "architecture"),
    [
        (12, PUBLISHED),
        (45, PUBLISHED),
        (10, ENCODER),
        (30, ENCODER),
        (268, ENCODER),
        (45, replace(ENCODER, attention=False)),
        (45, replace(ENCODER, cnn=False)),
        (12, replace(PUBLISHED, cnn=False, attention=False)),
    ],
)
def test_encoder_matches_reference_and_every_layer_is_spd(rng, n_regions, architecture):
    network, windows = make_network(n_regions, architecture), make_windows(rng, n_regions)
    with torch.no_grad():
        passes = [
            reference.compute_layers(w.double(), reference.copy_weights(network), architecture)
            for w in windows
        ]
        points = network([windows]).numpy()
    assert min(torch.linalg.eigvalsh(layer).min() for outputs in passes for layer in outputs) > 0
    block_matrices = np.array([torch.block_diag(*outputs[-1]).numpy() for outputs in passes])
    expected = pairwise_distance(block_matrices, metric="logeuclid")
    np.testing.assert_allclose(cdist(points, points), expected, rtol=1e-4, atol=1e-5)
    assert points.shape[1] == architecture.count_encoded_features(n_regions)


def test_convolutional_points_match_reference():
    runs, states = StateSimulator(24).simulate_runs(range(2))
    model = GeometricStates(n_steps=5, architecture=Architecture(head_size=None)).fit(runs, states)
    windows, centres = model._create_windows(StandardisedRun(runs[0])), np.arange(0, 200, 16)
    weights = reference.copy_weights(model.network_)
    expected = reference.embed_convolutional_windows(model, weights, windows, centres)
    torch.testing.assert_close(model._compute_points(windows, centres), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("n_regions", [24, 268])
def test_default_points_match_reference(n_regions):
    runs, states = StateSimulator(n_regions, activation=0.3).simulate_runs(range(2))
    model, run = GeometricStates(n_steps=20).fit(runs, states), StandardisedRun(runs[0])
    centres, weights = (
        compute_strided_centres(len(run), int(model.window_)),
        reference.copy_weights(model.network_),
    )
    responses = reference.compute_head_responses(model, weights, run, centres)
    with torch.no_grad():
        points = model._compute_points(model._create_windows(run), centres)
    expected = reference.apply_mean_shift(responses.softmax(1), weights)
    torch.testing.assert_close(points, expected, atol=1e-3, rtol=0)


def test_attention_terms_sum_to_the_responses_where_the_logarithm_is_linear(rng):
    """Long windows of a white run are close to the identity."""
    values = np.linalg.qr(np.c_[np.ones(800), rng.normal(size=(800, 6))])[0][:, 1:] * 800**0.5
    network = HeadNetwork(
        Architecture(cnn=False, head_size=2), 6, 3, torch.Generator().manual_seed(0)
    )
    network.requires_grad_(False).filters.copy_(torch.eye(6).reshape(6, 3, 2))
    values, axes = (
        torch.tensor(values).float(),
        torch.linalg.qr(torch.tensor(rng.normal(size=(9, 6))).float())[0],
    )
    responses = network.compute_responses(
        network.compute_moments(values, np.array([200, 600]), 400)
    )
    masks = (torch.arange(800) < 400).expand(3, -1)
    terms = network.decompose_responses(values, axes, masks, torch.eye(3)).sum((1, 2))
    torch.testing.assert_close(
        terms - terms.mean(), responses[0] - responses[0].mean(), rtol=0.05, atol=2e-5
    )


def test_a_window_does_not_depend_on_its_batch(rng):
    network, windows = make_network(80), make_windows(rng, 80, 6)
    unbatched = torch.cat([network([window[None]]) for window in windows])
    torch.testing.assert_close(network([windows]), unbatched, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", [ENCODER, replace(PUBLISHED, early_pool_size=64)])
def test_gradients_are_finite_on_rank_deficient_windows_of_268_regions(rng, architecture):
    network = make_network(268, architecture)
    points = network.shift_features(network([make_windows(rng, 268)]))
    compute_pairwise_loss(points, torch.tensor([0, 0, 1, 1]), 1.5).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in network.convolution)


def test_matrix_log_agrees_with_pyriemann(rng):
    matrices = make_windows(rng, 10).double()
    np.testing.assert_allclose(spd.compute_matrix_log(matrices), logm(matrices.numpy()), atol=1e-9)


@pytest.mark.parametrize("scale", [0, 1])
def test_matrix_log_has_the_right_gradient_even_at_equal_eigenvalues(rng, scale):
    factor = torch.tensor(scale * rng.normal(size=(4, 4)) / 8, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda f: spd.compute_matrix_log(f + f.T + torch.eye(4)), factor
    )


@pytest.mark.parametrize("n_regions", [12, 40])
def test_every_weight_passes_gradcheck(rng, n_regions):
    network, windows = make_network(n_regions).double(), make_windows(rng, n_regions, 6).double()
    network.mean_shift.max_bandwidth = 2  # So that the bandwidths matter among six points.
    network.forward = lambda matrices: network.shift_features(
        network.encode_matrices(network.reduce_windows(matrices))
    )
    for name, start in reference.copy_weights(network).items():
        assert torch.autograd.gradcheck(
            lambda w, name=name: torch.func.functional_call(network, {name: w}, windows),
            start,
            eps=1e-5,
            atol=1e-4,
            fast_mode=True,
        )


def test_mean_shift_on_flat_logarithms_is_the_papers_shift_on_the_manifold(rng):
    matrices = start = make_windows(rng, 5, 8).double()
    for _ in range(3):
        logs = reference.apply_mean_shift_step(
            reference.apply_to_eigenvalues(torch.log, matrices).flatten(1), 1.5
        )
        matrices = reference.apply_to_eigenvalues(torch.exp, logs.reshape(start.shape))
    points = (
        MeanShift(3, max_bandwidth=3)(spd.vectorise_matrices(spd.compute_matrix_log(start)))
        .detach()
        .numpy()
    )
    expected = pairwise_distance(matrices.numpy(), metric="logeuclid")
    np.testing.assert_allclose(cdist(points, points), expected, atol=1e-6)


def test_pairwise_loss_matches_worked_example():
    points, states = torch.tensor([[0.0], [1.0], [3.0]]), torch.tensor([0, 0, 1])
    assert compute_pairwise_loss(points, states, 2.5).item() == pytest.approx((1 + 0 + 0.5**2) / 3)
    assert compute_pairwise_loss(points, states, None).item() == pytest.approx((1 - 3 - 2) / 3)


def test_one_product_equals_bimap_and_reeig_layer_by_layer(rng):
    network = BiMapNetwork(70, 0, torch.Generator().manual_seed(0)).requires_grad_(False)
    matrices = windows = make_windows(rng, 70).double()
    for weights in network.maps:
        axes = torch.linalg.qr(weights.double())[0]
        axes = axes * (axes * weights).sum(0).sign()
        matrices = reference.apply_to_eigenvalues(
            lambda v: v.clamp_min(1e-4), axes.T @ matrices @ axes
        )
    expected = spd.vectorise_matrices(reference.apply_to_eigenvalues(torch.log, matrices))
    torch.testing.assert_close(network([windows]), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["cpdnet", "scgnn"])
def test_training_creates_all_tensors_on_model_device(name):
    runs, states = StateSimulator(80).simulate_runs([0])
    model = get_state_spec(name).get_estimator_class()(n_steps=0).fit(runs, states)
    model.device, model.network_ = "meta", model.network_.to("meta")
    codes = model._to_tensor(np.arange(6) % 3)
    model._compute_loss(
        model._create_windows(StandardisedRun(runs[0])), 20 * np.arange(6), codes
    ).backward()
    assert {weights.grad.device.type for weights in model.network_.parameters()} == {"meta"}


def test_heads_create_all_tensors_on_model_device():
    runs, states = StateSimulator(80).simulate_runs([0])
    model = GeometricStates(n_steps=0).fit(runs, states)
    model.device, model.network_ = "meta", model.network_.to("meta")
    values, codes = model._recentre_run(StandardisedRun(runs[0])), np.arange(len(runs[0])) % 3
    model._compute_head_loss(values, codes, np.random.default_rng(0)).backward()
    assert {weights.grad.device.type for weights in model.network_.parameters()} == {"meta"}
