"""The arithmetic that dominates CPU time, each piece in its fastest float32 form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

PACKING_PAYS_FROM = 2**20  # weights in a matrix
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


@dataclass(frozen=True, eq=False)
class Affine:
    """`F.linear` for weights that are used many times and do not change."""

    weight: Float[Tensor, "out in"]
    bias: Float[Tensor, " out"]

    def __call__(self, x: Float[Tensor, "row in"]) -> Float[Tensor, "row out"]:
        if torch.is_grad_enabled() or self._packed is None:
            return F.linear(x, self.weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise(x, self._packed, self.bias, "none", [], "")

    @cached_property
    def _packed(self) -> Tensor | None:
        # BLAS repacks the weights on every call, so it is only fast on more rows than fit in the cache.
        # These two operators are the ones that torch.compile emits for a frozen linear layer.
        usable = self.weight.is_cpu and self.weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        if not usable or self.weight.numel() < PACKING_PAYS_FROM:
            return None
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, 256)


def gelu_tanh(x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """GPT-2's GELU, through (1 + tanh u) / 2 = sigmoid 2u: torch's CPU tanh takes several times as long."""
    return x * torch.addcmul(x.new_full((), GELU_SLOPE), x, x, value=0.044715 * GELU_SLOPE).mul_(x).sigmoid_()


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "gelu_new": gelu_tanh, "relu": F.relu}


def attend(
    query: Float[Tensor, "*batch query d_head"],
    key: Float[Tensor, "*batch key d_head"],
    value: Float[Tensor, "*batch key d_head"],
    causal: bool,
) -> Float[Tensor, "*batch query d_head"]:
    """Scaled dot-product attention, the queries being the last positions. On short prompts it beats torch's own."""
    scores = key @ (query * query.shape[-1] ** -0.5).mT
    n_keys, n_queries = scores.shape[-2:]
    if causal and n_queries > 1:
        scores += scores.new_full((n_keys, n_queries), -math.inf).tril_(n_queries - n_keys - 1)
    return scores.softmax(-2).mT @ value
