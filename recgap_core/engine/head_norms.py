"""Gemma-2 norms the sum of a layer's heads before the stream gets it.

That norm sits on the receiver's side of an edge: each receiver sums the heads as it sees them, and norms its own sum.
So a head's edges carry only that head, and a head with no kept edge changes nothing.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from recgap_core.models.model import Model

type Change = Float[Tensor, "*batch prompt pos d_model"]  # at the last positions


@dataclass(frozen=True, eq=False)
class HeadNorm:
    """One layer's, around the sum of its heads' replacements."""

    model: Model
    layer: int
    replaced: Float[Tensor, "*#batch prompt pos d_model"]

    def __call__(self, change: Change) -> Change:
        """The change in a receiver's input, for this change in the heads' sum."""
        replaced = self.replaced[..., -change.shape[-2] :, :]
        return self.model.norm_output(self.layer, 0, replaced + change) - self.model.norm_output(
            self.layer, 0, replaced
        )

    def push(self, change: Change, direction: Change) -> Change:
        """The derivative at `change`, along a direction."""
        return self._gain * self._slope(change, direction)

    def pull(self, change: Change, gradient: Change) -> Change:
        """The gradient at `change`, from that at the receiver's input."""
        return self._slope(change, self._gain * gradient)

    @property
    def _gain(self) -> Float[Tensor, " d_model"]:
        assert self.model.output_gains is not None
        return self.model.output_gains[self.layer, 0]

    def _slope(self, change: Change, vector: Change) -> Change:
        """The Jacobian of x ↦ s·x is symmetric: s·(I − s²·xxᵀ / d_model)."""
        scale = self.model.norm_scale(total := self.replaced + change)
        along = torch.linalg.vecdot(total, vector)[..., None] * scale.square() / self.model.config.d_model
        return scale * (vector - along * total)
