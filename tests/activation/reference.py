"""Slow reference implementations of the activation methods. They share no code with bidsapp."""

import copy

import numpy as np
import torch
from scipy import stats


def compute_features(values, maps, hemisphere_masks):
    """Run dual regression on time series. Maps without ``hemisphere_masks`` are not refitted."""

    def fit_time_courses(maps):
        return np.linalg.lstsq(np.c_[maps.T, np.ones(maps.shape[1])], values.T)[0][:-1].T

    time_courses = fit_time_courses(maps[: len(hemisphere_masks)])
    weights, residual = np.linalg.lstsq(time_courses, values)[:2]
    t_maps = weights / np.sqrt(
        np.outer(np.linalg.inv(time_courses.T @ time_courses).diagonal(), residual)
    )
    subject_time_courses = fit_time_courses(
        np.vstack([t_maps * hemisphere_masks, maps[len(hemisphere_masks) :]])
    )
    return stats.zscore(
        np.corrcoef(subject_time_courses.T, values.T)[: len(maps), len(maps) :], axis=1
    )


def train_network(layers, training, validation, initial_step, max_epochs=1000):
    """Train one network with torch's Rprop. A layer is ``(1 + inputs, units)``, biases first."""
    modules = []
    for weights in map(torch.tensor, layers):
        modules += [torch.nn.Linear(len(weights) - 1, weights.shape[1]), torch.nn.Tanh()]
        modules[-2].load_state_dict({"weight": weights[1:].T, "bias": weights[0]})
    network = torch.nn.Sequential(*modules[:-1])
    optimiser = torch.optim.Rprop(network.parameters(), initial_step)
    (x, y), (validation_x, validation_y) = (
        map(torch.tensor, pair) for pair in (training, validation)
    )
    best_error, stale_epochs, best_state = np.inf, 0, None
    for _ in range(max_epochs + 1):
        with torch.no_grad():
            error = (network(validation_x) - validation_y).square().mean().item()
        if error < best_error:
            best_error, stale_epochs, best_state = error, 0, copy.deepcopy(network.state_dict())
        elif (stale_epochs := stale_epochs + 1) == 6:
            break
        optimiser.zero_grad()
        (network(x) - y).square().mean().backward()
        optimiser.step()
    network.load_state_dict(best_state)
    return lambda new_features: network(torch.tensor(new_features)).detach().numpy()


def predict_with_paper_network(features, target, new_features, rng):
    """Fit one member to one map: ten Nguyen-Widrow units, on a 60/20/20 split."""
    low, high = features.min(axis=0), features.max(axis=0)
    x, new_features = (2 * (values - low) / (high - low) - 1 for values in (features, new_features))
    y = ((target - target.mean()) / target.std())[:, None]
    hidden = rng.uniform(-1, 1, (1 + x.shape[1], 10))
    hidden[1:] /= np.linalg.norm(hidden[1:], axis=0)
    layers = 0.7 * 10 ** (1 / x.shape[1]) * hidden, rng.uniform(-0.1, 0.1, (11, 1))
    training, validation, _ = np.split(rng.permutation(len(x)), [len(x) * 3 // 5, len(x) * 4 // 5])
    predict = train_network(
        layers, (x[training], y[training]), (x[validation], y[validation]), 0.001
    )
    return predict(new_features)[:, 0] * target.std() + target.mean()
