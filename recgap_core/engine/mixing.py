"""Sums table slots into receivers' inputs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from recgap_core.engine.head_norms import HeadNorm
from recgap_core.engine.plan import SHIFT_SLOT, STREAM_SLOT, UNREAD, Plan, Reads
from recgap_core.models.model import Model

# Gathering is bound by memory, a product with a 0/1 matrix by arithmetic: that wins once a slot is read this often.
DENSE_FROM_READS_PER_SLOT = 4
DENSE_FROM_DENSITY = 1 / 8


class Reader:
    """The inputs of one stage, in some groups of rows."""

    def __init__(self, model: Model, plan: Plan, groups: list[Reads]) -> None:
        self.model, self.sizes, self.normed = model, [len(reads) for reads in groups], []
        reads = np.concatenate(groups)
        if plan.sum_slots:
            layers, within = np.where(reads == UNREAD, -1, plan.normed_in[reads]), tuple(range(1, reads.ndim))
            for layer in np.unique(layers[layers >= 0]).tolist():
                rows = np.flatnonzero((layers == layer).any(axis=within))
                sums = plan.sum_slots[layer] + plan.restores * (reads[rows] == SHIFT_SLOT).any(axis=within)
                mixer = Mixer(np.where(layers[rows] == layer, reads[rows], UNREAD), [len(rows)], model.W_E)
                self.normed.append((layer, model.place(rows), model.place(sums), mixer))
            reads = np.where(layers < 0, reads, UNREAD)
        self.mixer = Mixer(
            np.concatenate([np.full_like(reads[..., :1], STREAM_SLOT), reads], axis=-1), self.sizes, model.W_E
        )

    def __call__(self, table: Float[Tensor, "slot flat"]) -> Iterator[Float[Tensor, "row flat"]]:
        if not self.normed:
            return self.mixer(table)
        inputs = torch.cat(list(self.mixer(table)))
        for layer, rows, sums, mixer in self.normed:
            shape = len(rows), -1, self.model.config.d_model
            norm = HeadNorm(self.model, layer, table[sums].view(shape))
            inputs.index_add_(0, rows, norm(next(mixer(table)).view(shape)).flatten(1))
        return iter(inputs.split(self.sizes))


class Mixer:
    """Sums the slots that each row reads. Where those depend on the position, it sums token by token."""

    def __init__(self, reads: Reads, sizes: list[int], like: Tensor) -> None:
        reads = reads.reshape(len(reads), -1, reads.shape[-1])
        self.sizes, self.n_positions, self.d_model = sizes, reads.shape[1], like.shape[-1]
        rows, positions, columns = np.nonzero(reads != UNREAD)
        slots, self.n_slots = reads[rows, positions, columns].astype(np.int32), int(reads.max(initial=0)) + 1
        self.dense, self.bags = None, []
        reads_per_slot = len(slots) / self.n_slots / self.n_positions
        if reads_per_slot >= max(DENSE_FROM_READS_PER_SLOT, DENSE_FROM_DENSITY * len(reads)):
            matrix = np.zeros((self.n_positions, len(reads), self.n_slots), bool)
            matrix[positions, rows, slots] = True
            # In a circuit of nodes, all of a stage's receivers read the same.
            self.dense = like.new_tensor(matrix[:, :1] if (matrix == matrix[:, :1]).all() else matrix)
            return
        starts = np.searchsorted(rows * self.n_positions + positions, np.arange(reads[..., 0].size + 1))
        for first, end in pairwise(self.n_positions * np.cumsum([0, *sizes])):
            own = slice(starts[first], starts[end])
            bag = [slots[own], starts[first:end] - starts[first], positions[own]][: 2 + (self.n_positions > 1)]
            self.bags.append([torch.as_tensor(part.astype(np.int32), device=like.device) for part in bag])

    def __call__(self, table: Float[Tensor, "slot flat"]) -> Iterator[Float[Tensor, "row flat"]]:
        """One group at a time, so that its input is still in the cache when it is used."""
        if self.dense is not None:
            yield from self._product(self.dense, table[: self.n_slots]).expand(sum(self.sizes), -1).split(self.sizes)
        for slots, starts, *positions in self.bags:
            if positions:
                yield self._by_token(table, slots, starts, *positions)
            else:
                yield F.embedding_bag(slots, table, starts, mode="sum")

    def _product(self, matrix: Float[Tensor, "pos row slot"], table: Tensor) -> Float[Tensor, "row flat"]:
        if self.n_positions == 1:
            return matrix[0] @ table
        by_token = table.unflatten(1, (-1, self.n_positions, self.d_model)).permute(1, 2, 0, 3)
        return (matrix @ by_token).permute(2, 0, 1, 3).flatten(1)

    def _by_token(self, table: Tensor, slots: Tensor, starts: Tensor, positions: Tensor) -> Float[Tensor, "row flat"]:
        """The same bags for each prompt in turn."""
        n_tokens = table.shape[1] // self.d_model
        prompts = torch.arange(n_tokens // self.n_positions, device=table.device)[:, None]
        tokens, starts = slots * n_tokens + positions + prompts * self.n_positions, starts + prompts * len(slots)
        sums = F.embedding_bag(tokens.flatten(), table.view(-1, self.d_model), starts.flatten(), mode="sum")
        return sums.view(len(prompts), -1, self.n_positions * self.d_model).transpose(0, 1).flatten(1)
