"""Training many small tanh networks in parallel, by resilient backpropagation.

Rprop moves each weight by the sign of its own gradient, so the members stay independent. Their
first layers are one matrix product, and a member that has stopped is no longer computed.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bidsapp.errors import DataError

STEP_INCREASE, STEP_DECREASE, MAX_STEP = 1.2, 0.5, 50.0
_CPU_CHUNK_ROWS = 1024  # Rows whose activations fit in the CPU cache.


class Settings(NamedTuple):
    """The initial step size, the stopping criteria in epochs, and the torch device."""

    initial_step: float
    max_epochs: int
    patience: int
    device: str


class _Chunk(NamedTuple):
    """Consecutive rows of the data, transposed to a column per row."""

    inputs: Tensor
    targets: Tensor
    is_finite: Tensor | None
    masks: Tensor


@torch.no_grad()
def train_networks(
    layers: list[np.ndarray],
    features: np.ndarray,
    targets: np.ndarray,
    masks: np.ndarray,
    settings: Settings,
) -> list[np.ndarray]:
    """Train from the initial ``layers``, and return each member's at its lowest validation error.

    A layer is ``(members, 1 + inputs, units)``. ``features`` is ``(rows, inputs)`` and ``targets``
    ``(rows, outputs)``; NaN targets are ignored. ``masks`` is ``(members, 2, rows)``, for training
    and for validation. Raises a ``DataError`` if the device in ``settings`` is unavailable.
    """
    _check_device(settings.device)
    chunks = _build_chunks(features, targets, masks, settings.device)
    shapes = [layer.shape for layer in layers]
    flat = np.hstack([weights.reshape(len(weights), -1) for weights in layers])
    weights = torch.from_numpy(flat).to(settings.device)
    best_weights, signs = weights.clone(), 0 * weights
    steps = torch.full_like(weights, settings.initial_step)
    active = torch.arange(len(flat), device=settings.device)
    best_errors, stale_epochs = weights.new_full(active.shape, torch.inf), 0 * active
    for _ in range(settings.max_epochs + 1):
        gradient, errors = _compute_gradient(_unflatten_layers(weights, shapes), chunks, active)
        is_improved = errors < best_errors[active]
        best_weights[active[is_improved]] = weights[is_improved]
        best_errors[active[is_improved]] = errors[is_improved]
        stale_epochs[active] = torch.where(is_improved, 0, stale_epochs[active] + 1)
        signs = _update_weights(weights, steps, signs, gradient.sign_())
        if not (is_active := stale_epochs[active] < settings.patience).all():
            active, weights, steps, signs = (x[is_active] for x in (active, weights, steps, signs))
        if not len(active):
            break
    return [layer.cpu().numpy().copy() for layer in _unflatten_layers(best_weights, shapes)]


def _check_device(device: str) -> None:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DataError(f"device={device!r} is unavailable ({error}). Use 'cpu'.") from None


def _update_weights(
    weights: Tensor, steps: Tensor, previous_signs: Tensor, signs: Tensor
) -> Tensor:
    """Update in place. If a gradient changed sign, skip this step and shrink the next."""
    agreement = signs * previous_signs
    factors = torch.where(agreement < 0, STEP_DECREASE, 1)
    steps.mul_(torch.where(agreement > 0, STEP_INCREASE, factors))
    signs.masked_fill_(agreement < 0, 0)
    weights.addcmul_(signs, steps.clamp_(1e-6, MAX_STEP), value=-1)
    return signs


def _compute_gradient(
    layers: list[Tensor], chunks: list[_Chunk], active: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each member's training gradient, up to a factor, and its squared validation error."""
    n_members, n_inputs, n_units = layers[0].shape
    first_layer = layers[0].transpose(1, 2).reshape(-1, n_inputs)
    first_gradient = torch.zeros_like(first_layer)
    later_gradients = [torch.zeros_like(layer) for layer in layers[1:]]
    validation_errors = first_layer.new_zeros(n_members)
    for chunk in chunks:
        hidden = [(first_layer @ chunk.inputs).tanh_().view(n_members, n_units, -1)]
        for layer in layers[1:-1]:
            hidden.append(_apply_layer(layer, hidden[-1]).tanh_())
        errors = _apply_layer(layers[-1], hidden[-1]).sub_(chunk.targets)
        masks = chunk.masks[active]
        if chunk.is_finite is not None:
            errors.mul_(chunk.is_finite)
        validation_errors += (errors.square().sum(dim=1) * masks[:, 1]).sum(dim=1)
        errors.mul_(masks[:, :1])
        backward = zip(layers[:0:-1], later_gradients[::-1], hidden[::-1], strict=True)
        for layer, gradient, inputs in backward:
            gradient[:, 0] += errors.sum(dim=2)
            gradient[:, 1:] += inputs @ errors.transpose(1, 2)
            errors = torch.ops.aten.tanh_backward(layer[:, 1:] @ errors, inputs)
        first_gradient.addmm_(errors.view(len(first_layer), -1), chunk.inputs.T)
    gradients = [first_gradient.view(n_members, n_units, -1).transpose(1, 2), *later_gradients]
    return torch.hstack([gradient.flatten(1) for gradient in gradients]), validation_errors


def _apply_layer(layer: Tensor, inputs: Tensor) -> Tensor:
    return torch.baddbmm(layer[:, 0, :, None], layer[:, 1:].transpose(1, 2), inputs)


def _unflatten_layers(weights: Tensor, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    parts = weights.split([rows * columns for _, rows, columns in shapes], dim=1)
    return [part.unflatten(1, shape[1:]) for part, shape in zip(parts, shapes, strict=True)]


def _build_chunks(
    features: np.ndarray, targets: np.ndarray, masks: np.ndarray, device: str
) -> list[_Chunk]:
    def to_tensor(values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values, np.float32)).to(device)

    n_rows, is_finite = len(features), np.isfinite(targets.T)
    inputs = np.vstack([np.ones(n_rows, "f4"), features.T])
    chunk_size = _CPU_CHUNK_ROWS if device == "cpu" else n_rows
    return [
        _Chunk(
            to_tensor(inputs[:, rows]),
            to_tensor(np.nan_to_num(targets[rows].T)),
            None if is_finite[:, rows].all() else to_tensor(is_finite[:, rows]),
            to_tensor(masks[..., rows]),
        )
        for rows in (slice(start, start + chunk_size) for start in range(0, n_rows, chunk_size))
    ]
