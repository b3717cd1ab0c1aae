"""Executes a plan on batches of prompts.

In a causal model the positions run in segments, each leaving its keys and values to the next: the prefix that all
prompts share (once, not once a prompt), the rest of the unscored positions, and the scored ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import Context
from recgap_core.engine.mixing import Reader
from recgap_core.engine.placement import Placement
from recgap_core.engine.plan import FIRST_UNDO_SLOT, INPUT_SLOT, SHIFT_SLOT, STREAM_SLOT, Plan, Step
from recgap_core.engine.stages import Pasts, Stage, stages_of
from recgap_core.engine.threads import side_by_side
from recgap_core.models.model import Model

SEGMENT_POSITIONS = 256  # at most, before the scored positions, so that even one long prompt fits the table


@dataclass(frozen=True)
class Inputs:
    """What all plans run on."""

    model: Model
    input_deltas: Float[Tensor, "prompt pos d_model"]
    context: Context
    intact: Context | None
    segments: list[slice]  # the last has the scored positions
    n_shared: int  # the first so many are the same in all prompts

    @classmethod
    def of(
        cls, model: Model, tokens: Int[Tensor, "prompt pos"], context: Context, intact: Context | None, scored_from: int
    ) -> Inputs:
        input_deltas = model.embed(tokens) - context.streams[0]
        embeddings = [input_deltas, *(run.streams[0] for run in (context, intact) if run)]
        shared = shared_prefix(*(rows[:, :scored_from] for rows in embeddings)) if scored_from else 0
        prefix, rest = range(0, shared, SEGMENT_POSITIONS), range(shared, scored_from, SEGMENT_POSITIONS)
        segments = [slice(*ends) for ends in pairwise([*prefix, *rest, scored_from, tokens.shape[1]])]
        return cls(model, input_deltas, context, intact, segments, len(prefix))

    @property
    def slot_floats(self) -> int:
        return max(segment.stop - segment.start for segment in self.segments) * self.model.config.d_model


def execute(
    inputs: Inputs, plan: Plan, placement: Placement | None, batch_size: int, n_workers: int
) -> Iterator[tuple[slice, Float[Tensor, "variant batch pos d_model"]]]:
    """Each batch of prompts, with what each variant of the logits reads in the last segment."""
    model, segments = inputs.model, inputs.segments
    read_logits = Reader(model, plan, [placement.thinned(plan.logits, -1, segments[-1]) if placement else plan.logits])
    idle_memory = [zeros(plan.n_slots * batch_size * inputs.slot_floats, inputs.input_deltas) for _ in range(n_workers)]
    constants: dict[int, Tensor] = {}  # by segment

    def by_segment(steps: list[Step]) -> list[list[Stage]]:
        if placement:
            return [stages_of(model, plan, placement.steps(steps, segment), is_early=True) for segment in segments]
        early = stages_of(model, plan, steps, is_early=True) if len(segments) > 1 else []
        return [early] * (len(segments) - 1) + [stages_of(model, plan, steps, is_early=False)]

    def run(stages: list[Stage], prompts: slice, segment: int, past: Pasts, memory: Tensor) -> Tensor:
        embedded, replaced = (
            inputs.input_deltas[prompts, segments[segment]],
            inputs.context.select(prompts, segments[segment]),
        )
        table = memory[: plan.n_slots * embedded.numel()].view(plan.n_slots, *embedded.shape)
        table[INPUT_SLOT], flat, stream = embedded, table.flatten(1), table[STREAM_SLOT]
        if segment in constants:
            table[plan.constant_slots] = constants[segment]
        restoring = inputs.intact.select(prompts, segments[segment]) if inputs.intact and plan.restores else None
        if restoring:
            _write_undo_slots(model, plan.undone, replaced, restoring, table[FIRST_UNDO_SLOT:])
        for layer, first_slot in plan.sum_slots.items():
            for slot, source in enumerate(filter(None, (replaced, restoring)), first_slot):
                table[slot] = model.sum_heads(layer, source.outputs[layer * len(source.outputs) // len(model.W_O)])

        def enter(stage: int) -> None:
            stream.copy_(replaced.streams[stage])
            if restoring:
                torch.sub(restoring.streams[stage], replaced.streams[stage], out=table[SHIFT_SLOT])

        for stage in stages:
            enter(stage.index)
            stage.run(table, flat, replaced.outputs[stage.index], past)
        enter(-1)
        return table

    past: Pasts = {}
    for segment, stages in enumerate(by_segment(plan.constants) if plan.constants else ()):
        constants[segment] = run(stages, slice(1), segment, past, idle_memory[0])[plan.constant_slots].clone()
    varying, prefix = by_segment(plan.steps), dict[str, Tensor]()
    for segment in range(inputs.n_shared):
        run(varying[segment], slice(1), segment, prefix, idle_memory[0])

    def run_batch(prompts: slice) -> tuple[slice, Tensor]:
        memory, past = idle_memory.pop(), dict(prefix)
        try:
            for segment in range(inputs.n_shared, len(segments)):
                table = run(varying[segment], prompts, segment, past, memory)
            return prompts, next(read_logits(table.flatten(1))).unflatten(1, table.shape[1:])
        finally:
            idle_memory.append(memory)

    batches = [slice(start, start + batch_size) for start in range(0, len(inputs.input_deltas), batch_size)]
    return side_by_side(run_batch, batches, n_workers)


def _write_undo_slots(
    model: Model,
    sources: list[int],
    replaced: Context,
    intact: Context,
    slots: Float[Tensor, "slot prompt pos d_model"],
) -> None:
    """Each source's replacement less its intact output."""
    nodes = Graph.of(model.config).nodes
    for source, slot in zip(sources, slots, strict=False):
        if source == 0:
            torch.sub(replaced.streams[0], intact.streams[0], out=slot)
            continue
        node = nodes[source - 1]
        change = replaced.outputs[node.stage][node.head or 0] - intact.outputs[node.stage][node.head or 0]
        slot.copy_(change if node.head is None else model.write_heads(node.layer, node.head, change))


def shared_prefix(*embeddings: Float[Tensor, "#prompt pos d_model"]) -> int:
    """How many leading positions are the same in every row."""
    same = torch.stack([(rows == rows[0]).all(dim=2).all(dim=0) for rows in embeddings]).all(dim=0)
    return int(same.cumprod(dim=0).sum())


def zeros(size: int, like: Tensor) -> Tensor:
    """Zeros, since a dense product reads unwritten slots. NumPy's come lazily and in huge pages, unlike torch's."""
    if like.is_cpu:
        return torch.from_numpy(np.zeros(size * like.element_size(), dtype=np.uint8)).view(like.dtype)
    return like.new_zeros(size)
