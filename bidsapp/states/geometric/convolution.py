"""Convolution and attention that keep ``(batch, channels, n, n)`` matrices SPD."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bidsapp.states.neural.spd import pool_matrices
from bidsapp.states.windows import EPSILON


def build_spd_kernels(factors: Tensor) -> Tensor:
    """Return the SPD kernels ``V'V + eps I`` for the unconstrained ``factors`` V."""
    identity = torch.eye(factors.shape[-1], dtype=factors.dtype, device=factors.device)
    return factors.mT @ factors + EPSILON * identity


def convolve_matrices(matrices: Tensor, kernels: Tensor) -> Tensor:
    """Convolve ``(batch, in, n, n)`` ``matrices`` with ``(out, in, k, k)`` ``kernels``.

    The convolution sums over input channels, in the kernels' precision. After an element-wise
    exponential, a matrix is a constant plus a deviation that float32 would round to zero, so the
    constant part of higher-precision matrices is convolved separately, in closed form.
    """
    if matrices.dtype == kernels.dtype:
        return _apply_conv2d(matrices, kernels)
    constant = matrices.detach().mean((-2, -1))
    deviation = (matrices - constant[..., None, None]).to(kernels.dtype)
    mixed = constant @ kernels.to(matrices.dtype).sum((-2, -1)).T
    return mixed[..., None, None] + _apply_conv2d(deviation, kernels)


def convolve_and_pool(matrices: Tensor, kernels: Tensor, size: int) -> Tensor:
    """Convolve ``matrices`` with ``kernels``, and mean-pool the result to ``size`` rows.

    The large intermediate matrices are never formed. Both steps are linear: with ``P_k`` the
    pooling matrix shifted by k rows, the result is the sum over k and l of ``W[k, l] P_k' M P_l``.
    """
    width = kernels.shape[-1]
    n = matrices.shape[-1] - width + 1
    if 2 * size > n:
        return pool_matrices(convolve_matrices(matrices, kernels), size)
    blocks = _compute_shifted_means(
        _compute_shifted_means(matrices, size, width).mT, size, width
    ).mT
    blocks = blocks.unflatten(-1, (width, size)).unflatten(-3, (width, size))
    return torch.einsum("bikplq,oikl->bopq", blocks, kernels)


def apply_attention(matrices: Tensor, kernels: Tensor, target: Tensor) -> Tensor:
    """Return ``target`` times the geometric attention ``exp(response - max)``.

    The response is the padded ``matrices`` convolved with ``kernels``. Attention lies in (0, 1] and
    has the input's size. The maximum is taken per matrix, so a window does not depend on its batch.
    """
    margin, size = kernels.shape[-1] // 2, matrices.shape[-1] + kernels.shape[-1] - 1
    padded = matrices.new_empty(*matrices.shape[:-2], size, size)
    for border in (slice(margin), slice(-margin, None)):
        padded[..., border, :], padded[..., border] = 0, 0
        padded.diagonal(0, -2, -1)[..., border] = EPSILON
    padded[..., margin:-margin, margin:-margin] = matrices
    return _AttentionGate.apply(convolve_matrices(padded, kernels / math.log(2)), target)


class _AttentionGate(torch.autograd.Function):
    """``target * 2 ** (response - max)``, with the fewest passes over memory.

    The maximum of an SPD response lies on its diagonal. exp2 takes half the time of exp.
    """

    @staticmethod
    def forward(ctx: Any, response: Tensor, target: Tensor) -> Tensor:
        largest, index = response.diagonal(0, -2, -1).max(-1, keepdim=True)
        gate = (response - largest[..., None]).exp2_()
        result = gate * target if target.requires_grad else gate.mul_(target)
        ctx.save_for_backward(gate, result, index)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        gate, result, index = ctx.saved_tensors
        response_gradient = torch.addcmul(result.new_zeros(()), result, gradient, value=math.log(2))
        response_gradient.diagonal(0, -2, -1).scatter_add_(
            -1, index, -response_gradient.sum((-2, -1))[..., None]
        )
        return response_gradient, gradient * gate if ctx.needs_input_grad[1] else None


def _compute_shifted_means(matrices: Tensor, size: int, width: int) -> Tensor:
    """Stack ``P_k' M`` for each k: means of blocks of rows, which need no multiplication."""
    n_rows, n_columns = matrices.shape[-2:]
    n, rows = n_rows - width + 1, matrices.reshape(-1, n_columns)

    def create_range(*limits: int) -> Tensor:
        return torch.arange(*limits, device=matrices.device)

    first_rows = (create_range(0, len(rows), n_rows)[:, None] + create_range(width)).reshape(-1, 1)
    edges = (create_range(size + 1) * n + size - 1) // size  # As in ``pool_matrices``.
    row_indices, starts = (
        first_rows + create_range(n),
        n * create_range(len(first_rows))[:, None] + edges[:-1],
    )
    sums = functional.embedding_bag(row_indices.flatten(), rows, starts.flatten(), mode="sum")
    return sums.reshape(*matrices.shape[:-2], -1, n_columns) / edges.diff().repeat(width)[:, None]


class _SingleChannelConvolution(torch.autograd.Function):
    """Convolution of one input channel, for which torch leaves the CPU's vector lanes idle."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor, kernel: Tensor) -> Tensor:
        ctx.save_for_backward(matrices)
        n = len(matrices)  # Treating the batch as channels fills the lanes.
        return functional.conv2d(matrices.transpose(0, 1), kernel.expand(n, -1, -1, -1), groups=n)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        channels = ctx.saved_tensors[0].transpose(0, 1)
        gradients = functional.conv2d(channels, gradient.transpose(0, 1), groups=channels.shape[1])
        return None, gradients.sum(1, keepdim=True)


def _apply_conv2d(matrices: Tensor, kernels: Tensor) -> Tensor:
    if kernels.shape[:2] == (1, 1) and not matrices.requires_grad:
        return _SingleChannelConvolution.apply(matrices, kernels).transpose(0, 1)
    return functional.conv2d(matrices, kernels)
