"""Operations on symmetric positive definite matrices, batched as ``(..., n, n)``."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class _MatrixLog(torch.autograd.Function):
    """The matrix logarithm with the Daleckii-Krein derivative.

    Autograd through ``eigh`` divides by eigenvalue gaps, which nearly vanish here. The divided
    differences of the logarithm stay finite.
    """

    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(matrices)
        values = values.maximum(values[..., -1:] * torch.finfo(values.dtype).eps)
        ctx.save_for_backward(values, vectors)
        return (vectors * values.log().unsqueeze(-2)) @ vectors.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        values, vectors = ctx.saved_tensors
        a, b = values.unsqueeze(-1), values.unsqueeze(-2)
        smaller, gap = torch.minimum(a, b), (a - b).abs()
        divided_differences = torch.where(gap > 0, torch.log1p(gap / smaller) / gap, 1 / smaller)
        rotated = vectors.mT @ ((gradient + gradient.mT) / 2) @ vectors
        return vectors @ (divided_differences * rotated) @ vectors.mT


def compute_matrix_log(matrices: Tensor) -> Tensor:
    """Map SPD ``matrices`` to the tangent space at the identity: ``U log(L) U'``."""
    return _MatrixLog.apply(matrices)


def normalise_matrices(matrices: Tensor) -> Tensor:
    """Scale each of the ``matrices`` to unit Frobenius norm."""
    return matrices / torch.linalg.matrix_norm(matrices, keepdim=True)


def pool_matrices(matrices: Tensor, size: int) -> Tensor:
    """Average blocks of rows and columns of ``matrices`` down to ``size``: ``P'MP``, still SPD."""
    if size >= matrices.shape[-1]:
        return matrices
    n = matrices.shape[-1]
    one_hot = functional.one_hot(torch.arange(n, device=matrices.device) * size // n, size)
    pooling = one_hot.to(matrices.dtype) / one_hot.sum(0)
    return pooling.T @ (matrices @ pooling)


def vectorise_matrices(matrices: Tensor) -> Tensor:
    """Return the upper triangles of ``matrices``, weighted to preserve Frobenius distances."""
    n = matrices.shape[-1]
    rows, columns = torch.triu_indices(n, n, device=matrices.device)
    weights = (1 + (rows != columns).to(matrices.dtype)).sqrt()
    return matrices.flatten(-2)[..., rows * n + columns] * weights
