"""A prompt and its candidate answers as one sequence, so that the prompt's work is done once."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int


@dataclass(frozen=True)
class Branches:
    """After the prompt come the branches. Each goes on from the prompt's last position, and is blind to the others."""

    prompt_length: int
    lengths: tuple[int, ...]

    def positions(self) -> Int[np.ndarray, " pos"]:
        own = (self.prompt_length + np.arange(length) for length in self.lengths)
        return np.concatenate([np.arange(self.prompt_length), *own])

    def seen(self) -> Bool[np.ndarray, "query key"]:
        owners = np.repeat(np.arange(1 + len(self.lengths)), [self.prompt_length, *self.lengths])
        return np.tril((owners == 0) | (owners == owners[:, None]))
