"""Activations and attention, each in its fastest form on a CPU."""

import math
from collections.abc import Callable

from jaxtyping import Bool, Float
lazy import torch
lazy import torch.nn.functional as F
lazy from torch import Tensor

CACHED_FLOATS = 2**17  # several passes over this many stay in the cores' own caches
SHORT_KEYS = 64
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


def gelu_tanh(x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """GPT-2's GELU, through (1 + tanh u) / 2 = sigmoid 2u: torch's tanh is far slower. May overwrite `x`."""
    if not x.is_cpu:
        return F.gelu(x, approximate="tanh")
    slope = x.new_full((), GELU_SLOPE)

    def gate(x: Tensor) -> Tensor:
        return torch.addcmul(slope, x, x, value=0.044715 * GELU_SLOPE).mul_(x).sigmoid_()

    if x.requires_grad:
        return x * gate(x)
    for part in x.view(-1).split(CACHED_FLOATS):
        part *= gate(part)
    return x


# A stored job reads only the names, and must not load torch.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": lambda x: F.gelu(x),
    "gelu_new": gelu_tanh,
    "gelu_fast": gelu_tanh,
    "gelu_pytorch_tanh": gelu_tanh,
    "relu": lambda x: F.relu(x),
    "silu": lambda x: F.silu(x),
}


def soft_cap(x: Float[Tensor, "*shape"], cap: float | None) -> Float[Tensor, "*shape"]:
    return x if cap is None else (x / cap).tanh() * cap


def attend(
    query: Float[Tensor, "*batch query d_head"],
    key: Float[Tensor, "*batch key d_head"],
    value: Float[Tensor, "*batch key d_head"],
    causal: bool,
    seen: Bool[Tensor, "query key"] | None = None,
    cap: float | None = None,
) -> Float[Tensor, "*batch query d_head"]:
    """Scaled dot-product attention, the queries being the last positions. `seen` takes the place of the causal mask.

    Written out, it is fastest on a CPU's short prompts. torch's own needs no memory for heads × length².
    """
    n_keys, n_queries = key.shape[-2], query.shape[-2]
    causal = causal and seen is None
    if cap is None and (n_keys > SHORT_KEYS or not key.is_cpu):
        batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
        ports = [port if port.shape[:-2] == batch else port.expand(*batch, -1, -1) for port in (query, key, value)]
        if causal and n_queries != n_keys:
            causal, seen = False, key.new_ones(n_queries, n_keys, dtype=torch.bool).tril_(n_keys - n_queries)
        return F.scaled_dot_product_attention(ports[0], ports[1], ports[2], seen, is_causal=causal)
    scores = soft_cap(key @ (query * query.shape[-1] ** -0.5).mT, cap)
    if seen is not None:
        scores += torch.where(seen.T, 0, -math.inf)
    elif causal and n_queries > 1:
        scores += scores.new_full((n_keys, n_queries), -math.inf).tril_(n_queries - n_keys - 1)
    return scores.softmax(-2).mT @ value


def after(
    before: Float[Tensor, "*#batch past d_head"], now: Float[Tensor, "*batch pos d_head"]
) -> Float[Tensor, "*batch past+pos d_head"]:
    """Keys or values, with those of the earlier positions in front."""
    return torch.cat([before.expand(*now.shape[:-2], -1, -1), now], dim=-2)


def rotate(x: Float[Tensor, "*batch pos d_head"], angles: Float[Tensor, "pos n"]) -> Float[Tensor, "*batch pos d_head"]:
    """Rotary positions as GPT-NeoX and Llama have them: dimension i pairs with i + n, and those past 2n stay."""
    n, cos, sin = angles.shape[1], angles.cos(), angles.sin()
    first, second = x[..., :n], x[..., n : 2 * n]
    return torch.cat([first * cos - second * sin, second * cos + first * sin, x[..., 2 * n :]], dim=-1)
