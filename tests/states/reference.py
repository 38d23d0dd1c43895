"""A slow reference implementation of the paper's network, in float64 and with explicit matrices."""

import torch
from torch.nn import functional

EPSILON = 1e-4


def apply_to_eigenvalues(function, matrices):
    values, vectors = torch.linalg.eigh(matrices)
    return vectors @ torch.diag_embed(function(values)) @ vectors.mT


def convolve_channels(channels, factors):
    return functional.conv2d(channels, factors.mT @ factors + EPSILON * torch.eye(5).double())


def compute_attention(channels, factors):
    corner = EPSILON * torch.eye(2).double()
    padded = torch.stack([torch.block_diag(corner, matrix, corner) for matrix in channels])
    response = convolve_channels(padded, factors).exp()
    return response / response.amax((1, 2), keepdim=True)


def pool_channels(channels, size):
    n = channels.shape[-1]
    pooling = (torch.arange(n) * min(size, n) // n == torch.arange(min(size, n))[:, None]).double()
    pooling = pooling / pooling.sum(1, keepdim=True)
    return pooling @ channels @ pooling.T


def normalise_channels(channels):
    return channels / channels.square().sum((1, 2), keepdim=True).sqrt()


def compute_layers(window, weights, architecture):
    """Return the channels of ``window`` after every layer. The last are the blocks of Z."""

    def apply_attention(channels, layer):
        name = f"attention.{layer}"
        if not architecture.attention:
            return channels
        return channels * compute_attention(channels, weights[name])

    outputs = [apply_attention(window[None], 0)]
    if architecture.cnn:
        outputs.append(convolve_channels(outputs[-1], weights["convolution.0"]))
    if architecture.early_pool_size:
        outputs.append(pool_channels(outputs[-1], architecture.early_pool_size))
    if architecture.cnn:
        outputs.append(normalise_channels(outputs[-1]))
        outputs.append(apply_attention(outputs[-1], 1).exp())
        outputs.append(normalise_channels(convolve_channels(outputs[-1], weights["convolution.1"])))
        outputs.append(apply_attention(outputs[-1], 2).exp())
    size = max(2, outputs[-1].shape[-1] // architecture.final_pool_factor)
    return [
        *outputs,
        apply_to_eigenvalues(
            torch.exp, pool_channels(apply_to_eigenvalues(torch.log, outputs[-1]), size)
        ),
    ]


def compute_correlation_window(values, centre, width):
    first = min(max(centre - width // 2, 0), len(values) - width)
    window = torch.corrcoef(values[first : first + width].T)
    return window + EPSILON * torch.eye(len(window)).double()


def standardise_features(points):
    return (points - points.mean(0)) / points.std(0, correction=0) / points.shape[1] ** 0.5


def apply_mean_shift_step(points, bandwidth):
    shifted = []
    for point in points:
        kernel = torch.exp(-(points - point).square().sum(1) / bandwidth**2)
        shifted.append(point + kernel @ (points - point) / kernel.sum())
    return torch.stack(shifted)


def embed_convolutional_windows(model, weights, windows, centres):
    """Return the points of a ``model`` without heads, as stored in formats 3 to 6."""
    architecture, values, encoded = (
        model.architecture,
        windows.run.values[:, model.region_order_],
        [],
    )
    for centre in centres:
        window = compute_correlation_window(torch.from_numpy(values), centre, windows.width)
        blocks = compute_layers(window, weights, architecture)[-1]
        within_blocks = torch.block_diag(*torch.ones_like(blocks)).triu().bool()
        encoded.append(apply_to_eigenvalues(torch.log, torch.block_diag(*blocks))[within_blocks])
    means = torch.from_numpy(windows.compute_means(centres, model.connectivity_))
    features = torch.cat(
        [0.3 * standardise_features(torch.stack(encoded)), standardise_features(means)], 1
    )
    return apply_mean_shift(standardise_features(features @ weights["metric"]), weights)


def apply_mean_shift(points, weights):
    for logit in weights["mean_shift.bandwidth_logits"]:
        points = apply_mean_shift_step(points, 0.35 * logit.sigmoid())
    return points


def compute_head_responses(model, weights, run, centres):
    """Return the default ``model``'s responses, from each window's matrix over all regions."""
    axes, width = torch.from_numpy(model.axes_), int(model.window_)
    values = torch.from_numpy(model._recentre_run(run)).double() @ axes.T
    congruences = []
    for filters in weights["filters"].unbind(1):
        filters = axes @ filters
        filters = filters / (values @ filters).square().mean(0).sqrt()
        congruences.append(torch.block_diag(filters, torch.ones(1, 1)))
    values, responses = torch.cat([values, torch.ones(len(values), 1)], 1), []
    for centre in centres:
        start = min(max(centre - width // 2, 0), len(values) - width)
        moment = values[start : start + width].T @ values[start : start + width] / width
        matrices = torch.stack([w.T @ moment @ w for w in congruences])
        logs = apply_to_eigenvalues(torch.log, 0.7 * matrices + 0.3 * torch.eye(matrices.shape[-1]))
        responses.append(torch.einsum("kcd,kcd->k", logs, weights["queries"]))
    responses = torch.stack(responses) - torch.stack(responses).mean(0)
    kernels = weights["kernels"] * (0.3 + torch.eye(responses.shape[1])[..., None])
    padded = torch.nn.functional.pad(responses, (0, 0, 4, 4))
    context = sum(padded[lag:][: len(responses)] @ kernels[..., lag].T for lag in range(9))
    return responses + context + weights["bias"]


def copy_weights(network):
    return {name: w.detach().double().requires_grad_() for name, w in network.named_parameters()}
