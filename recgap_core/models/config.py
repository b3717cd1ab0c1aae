"""A model's shape, which is known before its weights are loaded."""

from dataclasses import dataclass, field, fields
from typing import Any

RECORDED_FLOATS = 2**26


@dataclass(frozen=True)
class Config:
    """What the weights' shapes do not say, and the sizes that are needed before the weights are loaded."""

    n_layers: int
    n_heads: int
    d_model: int
    n_ctx: int
    activation: str | None  # None: attention only
    norm_eps: float | None  # None: no norms
    causal: bool = True
    parallel: bool = False  # a layer's MLP reads the same stream as its heads
    gated: bool = False  # the activation of the first half of `W_in`'s outputs multiplies the second half
    attention_cap: float | None = field(default=None, repr=False)  # soft, on the attention scores
    logit_cap: float | None = field(default=None, repr=False)
    windows: tuple[int | None, ...] = field(default=(), repr=False)  # by layer, how many positions a query sees

    def settings(self) -> dict[str, Any]:
        """Without the last three where they are unset, so that the keys of a model that lacks them hold."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) or each.repr}

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in self.settings().items())})"

    def recorded_prompts(self, length: int) -> int:
        """How many prompts are recorded at once, so that memory does not grow with a split. It is part of the keys."""
        return max(1, RECORDED_FLOATS // ((4 * self.n_layers + 2) * self.d_model) // length)
