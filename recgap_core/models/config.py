"""A model's shape, which is known before its weights are loaded."""

from dataclasses import dataclass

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

    def recorded_prompts(self, length: int) -> int:
        """How many prompts are recorded at once, so that memory does not grow with a split. It is part of the keys."""
        return max(1, RECORDED_FLOATS // ((4 * self.n_layers + 2) * self.d_model) // length)
