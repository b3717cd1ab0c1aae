"""Large products, forward and backward. Which of torch's kernels is fastest depends on the processor, so they race."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from recgap_core.models.devices import torch_threads

FEW_ROWS = 64  # up to here a product is bound by reading its weights, and another kernel may win
CLEAR_LEAD = 1.2  # a near tie goes to the default, so that the choice, and the rounding, stay the same between runs
SMALLEST_RACED = 2**19  # weights
LARGEST_PACKED = 2**22  # packing keeps a second copy, which a larger model cannot afford
type Kernel = Callable[[Float[Tensor, "row in"]], Float[Tensor, "row out"]]


def default(weight: Tensor, bias: Tensor | None) -> Kernel:
    if weight.dtype != torch.bfloat16:
        return lambda x: F.linear(x, weight, bias)
    return lambda x: F.linear(x.bfloat16(), weight).float().add_(0 if bias is None else bias)


def onednn(weight: Tensor, bias: Tensor | None) -> Kernel:
    is_packed = weight.numel() <= LARGEST_PACKED
    held = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), FEW_ROWS) if is_packed else weight
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, held, bias, "none", [], "")


def widened(weight: Tensor, bias: Tensor | None) -> Kernel:
    """For bfloat16 weights on a processor that would emulate their products."""
    return lambda x: F.linear(x.bfloat16().float(), weight.float(), bias)


RIVALS = {torch.float32: onednn, torch.bfloat16: widened}


@cache
def fastest(dtype: torch.dtype, has_few_rows: bool) -> Callable[[Tensor, Tensor | None], Kernel]:
    """By this thread's own time on one core, which other load on the machine hardly changes."""
    if dtype not in RIVALS or not torch.backends.mkldnn.is_available():
        return default
    x, weight = torch.ones(FEW_ROWS // 4 if has_few_rows else 3 * FEW_ROWS, 768), torch.ones(2048, 768, dtype=dtype)

    def seconds(kernel: Kernel) -> float:
        started = time.thread_time()
        kernel(x)
        return time.thread_time() - started

    with torch_threads(1):
        own, rival = (min(map(seconds, [make(weight, None)] * 3)) for make in (default, RIVALS[dtype]))
    return RIVALS[dtype] if CLEAR_LEAD * rival < own else default


def by_head(x: Tensor, weights: Float[Tensor, "*head in out"], out: Tensor | None = None) -> Tensor:
    """One head's weights, or a batch of heads'. These are too narrow for another kernel to gain much."""
    return (torch.bmm if weights.ndim == 3 else torch.matmul)(x, weights.to(x.dtype), out=out)


@dataclass(frozen=True, eq=False)
class Affine:
    weight: Float[Tensor, "out in"]
    bias: Float[Tensor, " out"] | None = None
    _kernels: dict[object, Kernel] = field(default_factory=dict)

    def __call__(self, x: Float[Tensor, "*batch in"]) -> Float[Tensor, "*batch out"]:
        if self.weight.requires_grad or not x.is_cpu or self.weight.numel() < SMALLEST_RACED:
            return default(self.weight, self.bias)(x)
        if x.requires_grad and torch.is_grad_enabled():
            return _FixedWeights.apply(x, self)
        if (make := fastest(self.weight.dtype, x.shape[:-1].numel() <= FEW_ROWS)) not in self._kernels:
            self._kernels[make] = make(self.weight, self.bias)
        return self._kernels[make](x) if x.numel() else x.new_empty(*x.shape[:-1], len(self.weight))

    @cached_property
    def transposed(self) -> Affine:
        return Affine(self.weight.T)


class _FixedWeights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, affine: Affine) -> Tensor:
        ctx.affine = affine
        return affine(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.affine.transposed(gradients[0]), None
