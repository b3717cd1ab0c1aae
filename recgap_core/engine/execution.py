"""Executes a plan on batches of prompts.

In a causal model the positions run in segments, each leaving its keys and values to the next: the prefix that all
prompts share (once, not once a prompt), the rest of the unscored positions, and the scored ones. Under resampling,
the positions before any prompt differs from its own donor are *idle*: no node has a delta there, so none runs.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import Context, leading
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
    n_idle: int = 0

    @classmethod
    def of(
        cls, model: Model, tokens: Int[Tensor, "prompt pos"], context: Context, intact: Context | None, scored_from: int
    ) -> Inputs:
        input_deltas = model.embed(tokens) - context.streams[0]
        shared = idle = 0
        if scored_from:
            deltas = input_deltas[:, :scored_from]
            replaced, *restored = (run.streams[0][:, :scored_from] for run in (context, intact) if run)
            shared = min(leading(rows == rows[0]) for rows in (deltas, replaced, *restored))
            if context.is_run:
                idle = min(map(leading, [deltas == 0, *(rows == replaced for rows in restored)]))
        idle *= idle > shared  # or there is too little to gain
        bounds = sorted({0, shared, idle, scored_from})
        starts = [start for ends in pairwise(bounds) for start in range(*ends, SEGMENT_POSITIONS)]
        segments = [slice(*ends) for ends in pairwise([*starts, scored_from, tokens.shape[1]])]
        return cls(
            model, input_deltas, context, intact, segments, bisect_left(starts, shared), bisect_left(starts, idle)
        )

    @property
    def slot_floats(self) -> int:
        return max(segment.stop - segment.start for segment in self.segments) * self.model.config.d_model


def execute(
    inputs: Inputs, plan: Plan, placement: Placement | None, batch_size: int, n_workers: int
) -> Iterator[tuple[slice, Float[Tensor, "variant batch pos d_model"]]]:
    """Each batch of prompts, with what each variant of the logits reads in the last segment."""
    model, segments, n_idle = inputs.model, inputs.segments, inputs.n_idle
    intact = inputs.intact if plan.restores else None
    read_logits = Reader(model, plan, [placement.thinned(plan.logits, -1, segments[-1]) if placement else plan.logits])
    idle_memory = [zeros(plan.n_slots * batch_size * inputs.slot_floats, inputs.input_deltas) for _ in range(n_workers)]
    constants: dict[int, Tensor] = {}  # by segment

    def by_segment(steps: list[Step]) -> list[list[Stage]]:
        early = partial(stages_of, model, plan, is_early=True)
        if placement:
            placed = [placement.steps(steps, segment) for segment in segments]
            return [early([step.idle() for step in own] if at < n_idle else own) for at, own in enumerate(placed)]
        runs = [([step.idle() for step in steps] if n_idle else [], n_idle), (steps, len(segments) - 1 - n_idle)]
        unscored = [stages for own, n_segments in runs if n_segments for stages in [early(own)] * n_segments]
        return [*unscored, stages_of(model, plan, steps, is_early=False)]

    def run(stages: list[Stage], prompts: slice, segment: int, past: Pasts, memory: Tensor) -> Tensor:
        embedded, replaced = (
            inputs.input_deltas[prompts, segments[segment]],
            inputs.context.select(prompts, segments[segment]),
        )
        table = memory[: plan.n_slots * embedded.numel()].view(plan.n_slots, *embedded.shape)
        table[INPUT_SLOT], flat, stream = embedded, table.flatten(1), table[STREAM_SLOT]
        if segment in constants:
            table[plan.constant_slots] = constants[segment]
        restoring = intact.select(prompts, segments[segment]) if intact and segment >= n_idle else None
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


def zeros(size: int, like: Tensor) -> Tensor:
    """Zeros, since a dense product reads unwritten slots. NumPy's come lazily and in huge pages, unlike torch's."""
    if like.is_cpu:
        return torch.from_numpy(np.zeros(size * like.element_size(), dtype=np.uint8)).view(like.dtype)
    return like.new_zeros(size)
