"""Runs one sublayer of a plan: every variant of its nodes, at some positions.

On an accelerator, an operation's launch costs more than its arithmetic, so a layer's heads run as one batch, padded to
the head with the most variants. A CPU is faster head by head and port by port, with no padding and within its cache.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.engine.mixing import Reader
from recgap_core.engine.plan import UNREAD, Plan, Step
from recgap_core.models.kernels import after
from recgap_core.models.model import Index, Model, Past

MLP_TILE_ROWS = 800  # on a CPU: enough for fast products, and few enough that the allocator reuses the buffers

type Table = Float[Tensor, "slot prompt pos d_model"]
type Outputs = Float[Tensor, "node prompt pos width"]  # one row of prompts may serve all
type Pasts = dict[str, Past]  # for every variant of some heads, by the first's name
type Inputs = Iterator[Float[Tensor, "row flat"]]


def tiles_whole_layers(model: Model) -> bool:
    return model.device.type != "cpu"


def _rows(tensor: Tensor, index: Index) -> Tensor:
    return tensor.index_select(0, index) if isinstance(index, Tensor) else tensor[index]  # faster than indexing


def _live(model: Model, steps: list[Step]) -> Int[Tensor, " pos"] | None:
    """The positions at which any of them runs, or None for all."""
    lives = [step.live for step in steps if step.live is not None]
    return model.place(np.unique(np.concatenate(lives))) if len(lives) == len(steps) else None


class _Mlp:
    def __init__(self, model: Model, step: Step, n_run: int) -> None:
        self.model, self.node, self.slots = model, step.node, slice(step.first_slot, step.first_slot + n_run)
        self.reads, self.live = [step.ports[0][:n_run]], _live(model, [step])

    def run(self, table: Table, inputs: Inputs, replaced: Outputs, past: Pasts) -> None:
        """Write each variant's delta into its slot."""
        deltas = table[self.slots]
        if self.live is not None:
            stream = next(inputs).view(deltas.shape)[:, :, self.live]
            deltas[:, :, self.live] = self.model.mlp(self.node.layer, stream).sub_(replaced[:, :, self.live])
            return
        n_tiles = math.ceil(deltas.shape[:3].numel() / MLP_TILE_ROWS) if table.is_cpu else 1
        for stream, out in zip(next(inputs).view(deltas.shape).chunk(n_tiles), deltas.chunk(n_tiles), strict=True):
            torch.sub(self.model.mlp(self.node.layer, stream), replaced, out=out)


class _Heads:
    """All variants get keys and values, which later positions may need. The first `n_run` of each head attend."""

    def __init__(self, model: Model, steps: list[Step], n_run: list[int]) -> None:
        self.model, self.node, self.live = model, steps[0].node, _live(model, steps)
        heads, running = [step.node.head or 0 for step in steps], list(zip(steps, n_run, strict=True))
        queries = [step.ports[0][: step.picks[0, :n].max(initial=-1) + 1] for step, n in running]
        reads = queries + [step.ports[port] for port in (1, 2) for step in steps]
        ports = [port * model.config.n_heads + head for port in range(3) for head in heads]
        tiles, first_row, padded, n_rows = self._tiles(list(map(len, reads))), {}, [], 0
        for tile in tiles:
            shape = len(tile), max(len(reads[at]) for at in tile), *reads[0].shape[1:]
            padded.append(np.full(shape, UNREAD, reads[0].dtype))
            for rows, at in zip(padded[-1], tile, strict=True):
                rows[: len(reads[at])], first_row[at], n_rows = reads[at], n_rows, n_rows + len(rows)
        self.reads = [rows.reshape(-1, *rows.shape[2:]) for rows in padded]
        self.ports = [(len(tile), self._index([ports[at] for at in tile])) for tile in tiles]

        def picks(port: int) -> np.ndarray:
            return np.concatenate(
                [first_row.get(port * len(steps) + at, 0) + step.picks[port] for at, step in enumerate(steps)]
            )

        runs = np.concatenate([np.arange(step.n_variants) < n for step, n in running])
        self.runs = None if runs.all() else model.place(np.flatnonzero(runs))
        self.queries, self.seen = map(self._index, (picks(0)[runs], np.concatenate([picks(1), picks(2)])))
        self.heads = heads[0] if len(heads) == 1 else self._index(np.repeat(heads, n_run))
        firsts, self.writes = np.cumsum([0, *n_run]), []
        for tile in self._tiles(n_run):
            # A head's padding repeats its last variant, and so writes the same values to the same slot.
            variants = np.minimum(np.arange(max(n_run[at] for at in tile)), np.array(n_run)[tile, None] - 1)
            starts = (firsts[tile], np.array([steps[at].first_slot for at in tile]))
            taken, slots = (self._index((start[:, None] + variants).ravel()) for start in starts)
            self.writes.append((len(tile), self._index([heads[at] for at in tile]), taken, slots))

    def run(self, table: Table, inputs: Inputs, replaced: Outputs, past: Pasts) -> None:
        """Write each variant's delta into its slot, and add these positions' keys and values to `past`."""
        model, layer, (_, n_prompts, n_positions, d_model) = self.model, self.node.layer, table.shape
        parts = [model.project(layer, ports, next(inputs).view(n, -1, d_model)) for n, ports in self.ports]
        projected = torch.cat([part.view(-1, n_prompts, n_positions, part.shape[2]) for part in parts])
        seen = _rows(projected, self.seen).unflatten(0, (2, -1))
        past[self.node.name] = seen = after(past[self.node.name], seen) if self.node.name in past else seen
        if not self.writes:
            return
        key, value = seen if self.runs is None else seen.index_select(1, self.runs)
        z = model.attend(_rows(projected, self.queries), key, value, layer=layer).sub_(replaced[self.heads])
        z, live = (z, slice(None)) if self.live is None else (z[:, :, self.live], self.live)
        for n, heads, rows, slots in self.writes:
            own = _rows(z, rows).reshape(n, -1, z.shape[3])
            if isinstance(slots, slice) and self.live is None:
                model.write_heads(layer, heads, own, out=table[slots].view(n, -1, d_model))
                continue
            deltas = model.write_heads(layer, heads, own).view(-1, *z.shape[1:3], d_model)
            if isinstance(slots, Tensor) and isinstance(live, Tensor):
                table[slots[:, None], :, live] = deltas.transpose(1, 2)
            else:
                table[slots, :, live] = deltas

    def _tiles(self, sizes: Sequence[int]) -> list[list[int]]:
        filled = [at for at, size in enumerate(sizes) if size]
        return [filled] if filled and tiles_whole_layers(self.model) else [[at] for at in filled]

    def _index(self, values: list[int] | np.ndarray) -> Index:
        """A slice where it can be, since that copies nothing."""
        is_range = len(values) and (np.diff(values) == 1).all()
        return slice(int(values[0]), int(values[-1]) + 1) if is_range else self.model.place(np.array(values, int))


class Stage:
    def __init__(self, model: Model, plan: Plan, parts: Sequence[_Mlp | _Heads]) -> None:
        self.index, self.parts = parts[0].node.stage, parts
        self.read = Reader(model, plan, [reads for part in parts for reads in part.reads])

    def run(self, table: Table, flat: Float[Tensor, "slot flat"], replaced: Outputs, past: Pasts) -> None:
        inputs = self.read(flat)
        for part in self.parts:
            part.run(table, inputs, replaced, past)


def stages_of(model: Model, plan: Plan, steps: list[Step], is_early: bool) -> list[Stage]:
    """Before the scored positions, only the early variants run."""

    def n_run(step: Step) -> int:
        return step.n_early if is_early else step.n_variants

    def stage(members: list[Step]) -> Stage:
        if members[0].node.head is None:
            return Stage(model, plan, [_Mlp(model, members[0], n_run(members[0]))])
        batches = [members] if tiles_whole_layers(model) else [[step] for step in members]
        return Stage(model, plan, [_Heads(model, batch, list(map(n_run, batch))) for batch in batches])

    with_work = (step for step in steps if step.node.head is not None or n_run(step))
    return [stage(list(members)) for _, members in groupby(with_work, lambda step: step.node.stage)]
