"""A top-k mask: one score for each component, learnt through gates that open for about the k highest.

Each draw adds noise to the scores, and sets the cut so that k lie above it. Gates rise from 0 to 1 along a ramp around
the cut. Over many draws, the gradient on the ramp averages to a component's whole effect, where a gradient at an open
or a closed gate would give a tangent. A component rises if it does more than the others on the ramp, so no penalty
on size needs tuning.
"""

import numpy as np
from jaxtyping import Float

from recgap_core.circuits.circuit import strongest
from recgap_core.discovery.finding import Scores
from recgap_core.stable import random_stream

RAMP = 4  # its width, in units of the logistic noise
SPREAD, TOP_RANKS = 2, 20  # scores start at −SPREAD × log(rank + TOP_RANKS)
MOMENTUM, SQUARES_MEMORY, PRICE_MEMORY = 0.5, 0.95, 0.7


class Mask:
    def __init__(self, priorities: Scores, seed: int) -> None:
        self.scores = -SPREAD * np.log(np.argsort(strongest(priorities)) + TOP_RANKS)
        self._noise = random_stream("mask", seed)
        self._momentum, self._squares = np.zeros((2, len(priorities)))
        self._price, self._n_steps = 0.0, 0

    def draw(self, k: int) -> Float[np.ndarray, " component"]:
        noisy = self.scores + self._noise.logistic(size=len(self.scores))
        k = min(k, int(np.isfinite(noisy).sum()) - 1)
        cut = np.partition(noisy, [-k - 1, -k])[[-k - 1, -k]].mean()
        return (0.5 + (noisy - cut) / RAMP).clip(0, 1)

    def learn(
        self, gates: Float[np.ndarray, " component"], gradient: Float[np.ndarray, " component"], rate: float
    ) -> None:
        """A step of Adam, from the loss's gradient at some drawn gates."""
        if not (on_ramp := (gates > 0) & (gates < 1)).any():
            return
        self._n_steps += 1
        self._price += (1 - PRICE_MEMORY) * (gradient[on_ramp].mean() - self._price)
        pull = on_ramp * (gradient - self._price / (1 - PRICE_MEMORY**self._n_steps))
        self._momentum += (1 - MOMENTUM) * (pull - self._momentum)
        self._squares += (1 - SQUARES_MEMORY) * (pull**2 - self._squares)
        spread = np.sqrt(self._squares / (1 - SQUARES_MEMORY**self._n_steps))
        self.scores -= rate * self._momentum / (1 - MOMENTUM**self._n_steps) / (spread + 1e-30)
