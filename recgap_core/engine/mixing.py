"""Sums table slots into receivers' inputs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from recgap_core.engine.plan import STREAM_SLOT, UNREAD, Reads

# Gathering is bound by memory, a product with a 0/1 matrix by arithmetic: that wins once a slot is read this often.
DENSE_FROM_READS_PER_SLOT = 4
DENSE_FROM_DENSITY = 1 / 8


class Mixer:
    """The inputs of one stage, in some groups of rows."""

    def __init__(self, groups: list[Reads], like: Tensor) -> None:
        self.sizes = [len(reads) for reads in groups]
        reads = np.concatenate(groups)
        reads = np.column_stack([np.full(len(reads), STREAM_SLOT, dtype=reads.dtype), reads])
        rows, columns = np.nonzero(reads != UNREAD)
        slots, self.n_slots = reads[rows, columns], int(reads.max(initial=STREAM_SLOT)) + 1
        self.dense, self.bags = None, []
        if len(slots) / self.n_slots >= max(DENSE_FROM_READS_PER_SLOT, DENSE_FROM_DENSITY * len(reads)):
            matrix = np.zeros((len(reads), self.n_slots), np.float32)
            matrix[rows, slots] = 1
            self.dense = like.new_tensor(matrix)
            return
        starts = np.searchsorted(rows, np.arange(len(reads) + 1)).astype(slots.dtype)
        for first, end in pairwise(np.cumsum([0, *self.sizes])):
            bag = slots[starts[first] : starts[end]], starts[first:end] - starts[first]
            self.bags.append([torch.as_tensor(part, device=like.device) for part in bag])

    def __call__(self, table: Float[Tensor, "slot flat"]) -> Iterator[Float[Tensor, "row flat"]]:
        """One group at a time, so that its input is still in the cache when it is used."""
        if self.dense is not None:
            yield from (self.dense @ table[: self.n_slots]).split(self.sizes)
        for slots, starts in self.bags:
            yield F.embedding_bag(slots, table, starts, mode="sum")
