"""Products with large fixed weights, which are most of the time that a circuit takes on a CPU.

Two things beat `F.linear` there, both in float32. Packing the weights once saves BLAS from doing so on every call. And
one level of Strassen's algorithm, in Winograd's form, needs seven half-size products in place of eight.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

LARGE = 2**20  # weights in a matrix
# The seven products' right-hand sides, as sums of the weights' quarters 11, 12, 21 and 22.
COMBINATIONS = [(1, 0, 0, 0), (0, 0, 1, 0), (-1, 1, 0, 0), (1, -1, 0, 1), (0, 0, 0, 1), (0, -1, 0, 1), (-1, 1, 1, -1)]


@dataclass(frozen=True, eq=False)
class Affine:
    weight: Float[Tensor, "out in"]
    bias: Float[Tensor, " out"]

    def __call__(self, x: Float[Tensor, "row in"]) -> Float[Tensor, "row out"]:
        if self.weight.requires_grad or not self._factors:
            return F.linear(x, self.weight, self.bias)
        if x.requires_grad and torch.is_grad_enabled():
            return _Differentiable.apply(x, self)
        if len(x) % 2:
            return self(F.pad(x, (0, 0, 0, 1)))[:-1]

        def times(block: Tensor, index: int) -> Tensor:
            # With the packing below, the operator that torch.compile emits for a frozen linear layer.
            return torch.ops.mkldnn._linear_pointwise(block.contiguous(), *self._factors[index], "none", [], "")

        out = x.new_empty(len(x), len(self.weight))
        (a11, a12, a21, a22), (c11, c12, c21, c22) = _quarters(x), _quarters(out)
        running = times(a11, 0)
        torch.add(running, times(a12, 1), out=c11)
        mixed = a21 + a22
        shared = times(mixed, 2)
        running += times(mixed.sub_(a11), 3)
        torch.add(times(torch.sub(a12, mixed, out=mixed), 4).add_(shared), running, out=c12)
        running += times(torch.sub(a11, a21, out=mixed), 5)
        torch.add(running, shared, out=c22)
        torch.add(running, times(a22, 6), out=c21)
        return out

    @cached_property
    def transposed(self) -> "Affine":
        return Affine(self.weight.T, self.weight.new_zeros(self.weight.shape[1]))

    @cached_property
    def _factors(self) -> list[tuple[Tensor, Tensor | None]]:
        """The right-hand sides of the seven products, with the bias placed so that each quarter gets it once."""
        weight = self.weight
        suits = weight.is_cpu and weight.dtype == torch.float32 and not any(size % 2 for size in weight.shape)
        if not (suits and weight.numel() >= LARGE and torch.backends.mkldnn.is_available()):
            return []
        # All seven in one tensor: temporaries of the packed blocks' own size would leave a hole in the heap for each.
        quarters = torch.stack([quarter.T for quarter in _quarters(weight.T)])
        blocks = torch.tensordot(weight.new_tensor(COMBINATIONS), quarters, dims=1)
        left, right = self.bias.chunk(2)
        packed = [torch.ops.mkldnn._reorder_linear_weight(block, 256) for block in blocks]
        return list(zip(packed, [None, left, right, None, None, None, left], strict=True))


class _Differentiable(torch.autograd.Function):
    """The packed product, with a gradient for its input alone."""

    @staticmethod
    def forward(ctx: Any, x: Float[Tensor, "row in"], affine: Affine) -> Float[Tensor, "row out"]:
        ctx.affine = affine
        return affine(x)

    @staticmethod
    def backward(ctx: Any, gradient: Float[Tensor, "row out"]) -> tuple[Float[Tensor, "row in"], None]:
        return ctx.affine.transposed(gradient), None


def _quarters(matrix: Float[Tensor, "row column"]) -> list[Float[Tensor, "half_row half_column"]]:
    return [quarter for half in matrix.chunk(2) for quarter in half.chunk(2, dim=1)]
