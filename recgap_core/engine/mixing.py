"""Sums table slots into receivers' inputs, as products of a 0/1 matrix with the table."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from recgap_core.engine.plan import STREAM_SLOT, UNREAD, Reads

# A sparse product is bound by memory, a dense one by arithmetic: dense wins once a slot is read this often.
DENSE_FROM_READS_PER_SLOT = 4
DENSE_FROM_DENSITY = 1 / 8

# torch says once in a process that sparse tensors are in beta. Spending that here leaves the user's filters alone.
with warnings.catch_warnings(action="ignore", category=UserWarning):
    torch.eye(1).to_sparse_csr()


class Mixer:
    """The inputs of one stage's receivers."""

    def __init__(self, receivers: list[Reads], like: Tensor) -> None:
        self.sizes = [len(reads) for reads in receivers]
        reads = np.sort(np.concatenate(receivers))  # the sparse format wants each row's columns in order
        reads = np.column_stack([np.full(len(reads), STREAM_SLOT, dtype=reads.dtype), reads])
        is_read = reads != UNREAD
        columns = torch.as_tensor(reads[is_read])
        starts = np.concatenate([[0], is_read.sum(axis=1).cumsum()]).astype(reads.dtype)
        ones = torch.ones(len(columns), dtype=like.dtype)
        self.n_slots = int(reads.max(initial=STREAM_SLOT)) + 1

        def matrix(first: int, n_rows: int) -> Tensor:
            bounds = starts[first : first + n_rows + 1]
            entries = slice(bounds[0], bounds[-1])
            rows = torch.as_tensor(bounds - bounds[0])
            shape = (n_rows, self.n_slots)
            return torch.sparse_csr_tensor(rows, columns[entries], ones[entries], shape, check_invariants=False)

        dense = len(columns) / self.n_slots >= max(DENSE_FROM_READS_PER_SLOT, DENSE_FROM_DENSITY * len(reads))
        dense |= not (like.is_cpu or like.is_cuda)  # other devices have no sparse product
        self.dense = matrix(0, len(reads)).to_dense().to(like.device) if dense else None
        firsts = np.cumsum([0, *self.sizes[:-1]])
        self.sparse = [] if dense else [matrix(*rows).to(like.device) for rows in zip(firsts, self.sizes, strict=True)]

    def __call__(
        self, table: Float[Tensor, "slot prompt pos d_model"]
    ) -> Iterator[Float[Tensor, "variant prompt pos d_model"]]:
        """One receiver at a time, so that its input is still in the cache when it is used."""
        flat = table[: self.n_slots].flatten(1)
        if self.dense is not None:
            yield from (self.dense @ flat).unflatten(1, table.shape[1:]).split(self.sizes)
        for matrix in self.sparse:
            out = flat.new_empty(len(matrix), flat.shape[1])
            if len(matrix):
                torch.addmm(out, matrix, flat, beta=0, out=out)
            yield out.unflatten(1, table.shape[1:])
