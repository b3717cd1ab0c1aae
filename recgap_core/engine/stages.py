"""Runs one attention or MLP sublayer of a plan: node by node, all of a node's variants at once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.engine.mixing import Mixer
from recgap_core.engine.plan import Step
from recgap_core.models.kernels import after
from recgap_core.models.model import Model

MLP_TILE_ROWS = 800  # enough for fast products, and few enough that the allocator reuses the buffers

type Pasts = dict[str, list[Tensor]]  # each head's keys and values at earlier positions


@dataclass(frozen=True)
class Stage:
    index: int
    steps: list[Step]
    picks: list[Int[Tensor, "port variant"]]
    mixer: Mixer

    def run(
        self,
        model: Model,
        table: Float[Tensor, "slot prompt pos d_model"],
        replacements: Float[Tensor, "node prompt pos width"],
        past: Pasts,
    ) -> None:
        """Write each variant's delta into its slot, and add these positions' keys and values to `past`."""
        inputs = self.mixer(table)
        for step, picks in zip(self.steps, self.picks, strict=True):
            node, deltas = step.node, table[step.first_slot : step.first_slot + step.n_variants]
            if node.head is None:
                n_tiles = math.ceil(deltas.shape[:3].numel() / MLP_TILE_ROWS)
                for stream, out in zip(next(inputs).chunk(n_tiles), deltas.chunk(n_tiles), strict=True):
                    torch.sub(model.mlp(node.layer, stream), replacements[0], out=out)
                continue
            ports = [model.project_port(node.layer, port, node.head, next(inputs)) for port in range(3)]
            if node.name in past:
                ports[1:] = map(after, past[node.name], ports[1:], strict=True)
            if model.config.causal:
                past[node.name] = ports[1:]
            if step.n_variants:
                query, key, value = (port.index_select(0, pick) for port, pick in zip(ports, picks, strict=True))
                z = model.attend(query, key, value).sub_(replacements[node.head])
                torch.mm(z.flatten(0, 2), model.W_O[node.layer, node.head], out=deltas.flatten(0, 2))


def stages_of(model: Model, steps: list[Step]) -> list[Stage]:
    def stage(index: int, grouped: Iterator[Step]) -> Stage:
        members = list(grouped)
        picks = [torch.as_tensor(step.picks, device=model.device) for step in members]
        return Stage(index, members, picks, Mixer([port for step in members for port in step.ports], model.W_E))

    with_work = (step for step in steps if any(map(len, step.ports)))
    return [stage(*group) for group in groupby(with_work, lambda step: step.node.stage)]
