"""Executes a plan on some prompts, in batches that bound its memory.

In a causal model the positions run in up to three segments, each leaving its keys and values to the next: the prefix
that all prompts share (once, not once a prompt), the rest of the unscored positions, and the scored ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import Context, record
from recgap_core.engine.mixing import Mixer
from recgap_core.engine.plan import FIRST_UNDO_SLOT, INPUT_SLOT, SHIFT_SLOT, STREAM_SLOT, Plan, Step, compile_plan
from recgap_core.engine.stages import Pasts, Stage, stages_of, tiles_whole_layers
from recgap_core.engine.threads import n_workers_for, side_by_side
from recgap_core.models.devices import floats_to_use
from recgap_core.models.model import Model

TABLE_FLOATS = 2**27  # bounds the table of deltas, and with it the engine's memory
DENSE_EDGES = 4000  # a larger circuit runs alone, where its mixing can be one dense product
WORKER_ROWS = 64  # with fewer tokens, a second worker gains less than it costs to read the weights again
SEGMENTS_FROM_CIRCUITS = 8  # on an accelerator, fewer gain less arithmetic than three times the launches cost
SHARED, UNSCORED, SCORED = range(3)


@torch.no_grad()
def run_circuits(
    model: Model,
    circuits: Sequence[Circuit],
    tokens: Int[Tensor, "prompt pos"],
    context: Context,
    n_scored: int,
    *,
    intact: Context | None = None,
    batch_size: int | None = None,
    progress: Callable[[int], object] = lambda n_runs: None,
) -> Float[Tensor, "circuit prompt scored d_model"]:
    """The stream that each circuit's logits read at the last `n_scored` positions of equally long prompts.

    `intact` is the run that restored edges read, by default that on `tokens`. `batch_size` is the number of prompts
    that run together; by default, as many as the table holds.
    """
    n_prompts, length = tokens.shape
    context = context.select(slice(None), slice(length))
    in_segments = model.config.causal and (tokens.is_cpu or len(circuits) >= SEGMENTS_FROM_CIRCUITS)
    scored_from = length - n_scored if in_segments else 0
    input_deltas = model.embed(tokens) - context.streams[0]
    if intact is None and any(circuit.restored for circuit in circuits):
        intact = record(model, tokens)
    embeddings = [input_deltas, *(run.streams[0] for run in (context, intact) if run)]
    shared = shared_prefix(*(rows[:, :scored_from] for rows in embeddings)) if scored_from else 0
    segments = slice(0, shared), slice(shared, scored_from), slice(scored_from, length)
    slot_floats = _longest(segments) * model.config.d_model

    results, table_floats = [], floats_to_use(input_deltas, TABLE_FLOATS)
    for plan in _plans(circuits, context.is_run, most_slots=table_floats // slot_floats):
        padding = 3 * model.config.n_heads * len(plan.outcome) * tiles_whole_layers(model)
        capacity = table_floats // ((plan.n_slots + padding) * slot_floats)
        in_flight, n_workers = _batching(model, n_prompts, length, capacity)
        in_flight = min(n_prompts, batch_size or in_flight)
        streams = input_deltas.new_empty(len(plan.logits), n_prompts, n_scored, model.config.d_model)
        for prompts, batch in _execute(model, plan, input_deltas, context, intact, segments, in_flight, n_workers):
            streams[:, prompts] = batch[:, :, -n_scored:]
            progress(len(plan.outcome) * batch.shape[1])
        results.append(streams.index_select(0, torch.as_tensor(plan.outcome, device=model.device)))
    return results[0] if len(results) == 1 else torch.cat(results)


def _batching(model: Model, n_prompts: int, length: int, capacity: int) -> tuple[int, int]:
    """The prompts in a batch, and the batches that run side by side, if the tables hold `capacity` prompts in all."""
    n_workers = n_workers_for(model, min(capacity, n_prompts, n_prompts * length // WORKER_ROWS))
    n_batches = n_workers * math.ceil(n_prompts / max(1, capacity - capacity % n_workers))
    return math.ceil(n_prompts / n_batches), n_workers


def _plans(circuits: Sequence[Circuit], resampling: bool, most_slots: int) -> Iterator[Plan]:
    """One plan for all the circuits, or else plans for their halves."""
    if len(circuits) == 1 or all(np.count_nonzero(circuit.kept) <= DENSE_EDGES for circuit in circuits):
        plan = compile_plan(tuple(circuits), resampling)
        if len(circuits) == 1 or plan.n_slots <= most_slots:
            yield plan
            return
    for half in (circuits[: len(circuits) // 2], circuits[len(circuits) // 2 :]):
        yield from _plans(half, resampling, most_slots)


def _execute(
    model: Model,
    plan: Plan,
    input_deltas: Float[Tensor, "prompt pos d_model"],
    context: Context,
    intact: Context | None,
    segments: tuple[slice, slice, slice],
    batch_size: int,
    n_workers: int,
) -> Iterator[tuple[slice, Float[Tensor, "variant batch pos d_model"]]]:
    """Each batch of prompts, with what each variant of the logits reads in the last segment."""
    read_logits = Mixer([plan.logits], input_deltas)
    table_floats = plan.n_slots * batch_size * _longest(segments) * model.config.d_model
    idle_memory = [zeros(table_floats, input_deltas) for _ in range(n_workers)]
    constants: dict[int, Tensor] = {}  # by segment

    def by_segment(steps: list[Step]) -> dict[int, list[Stage]]:
        early = stages_of(model, steps, is_early=True) if segments[SCORED].start else []
        stages = {SHARED: early, UNSCORED: early, SCORED: stages_of(model, steps, is_early=False)}
        return {index: stages[index] for index, segment in enumerate(segments) if segment.start < segment.stop}

    def run(stages: list[Stage], prompts: slice, segment: int, past: Pasts, memory: Tensor) -> Tensor:
        inputs, replaced = input_deltas[prompts, segments[segment]], context.select(prompts, segments[segment])
        table = memory[: plan.n_slots * inputs.numel()].view(plan.n_slots, *inputs.shape)
        table[INPUT_SLOT], flat, stream = inputs, table.flatten(1), table[STREAM_SLOT]
        if segment in constants:
            table[plan.constant_slots] = constants[segment]
        restoring = intact.select(prompts, segments[segment]) if intact and plan.restores else None
        if restoring:
            _write_undo_slots(model, plan.undone, replaced, restoring, table[FIRST_UNDO_SLOT:])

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
    for segment, stages in by_segment(plan.constants).items() if plan.constants else ():
        constants[segment] = run(stages, slice(1), segment, past, idle_memory[0])[plan.constant_slots].clone()
    varying, prefix = by_segment(plan.steps), dict[str, Tensor]()
    if SHARED in varying:
        run(varying[SHARED], slice(1), SHARED, prefix, idle_memory[0])

    def run_batch(prompts: slice) -> tuple[slice, Tensor]:
        memory, past = idle_memory.pop(), dict(prefix)
        try:
            if UNSCORED in varying:
                run(varying[UNSCORED], prompts, UNSCORED, past, memory)
            table = run(varying[SCORED], prompts, SCORED, past, memory)
            return prompts, next(read_logits(table.flatten(1))).unflatten(1, table.shape[1:])
        finally:
            idle_memory.append(memory)

    batches = [slice(start, start + batch_size) for start in range(0, len(input_deltas), batch_size)]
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


def _longest(segments: Sequence[slice]) -> int:
    return max(segment.stop - segment.start for segment in segments)


def zeros(size: int, like: Tensor) -> Tensor:
    """Zeros, since a dense product reads unwritten slots. NumPy's come lazily and in huge pages, unlike torch's."""
    if like.is_cpu:
        return torch.from_numpy(np.zeros(size * like.element_size(), dtype=np.uint8)).view(like.dtype)
    return like.new_zeros(size)
