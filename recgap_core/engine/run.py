"""Executes a plan: node by node, all of a node's variants at once.

In a causal model the positions run in up to three segments, each leaving its keys and values to the next: the prefix
that all prompts share (once, not once a prompt), the rest of the unscored positions, and the scored ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits import Circuit
from recgap_core.engine.context import Context
from recgap_core.engine.mixing import Mixer
from recgap_core.engine.plan import INPUT_SLOT, STREAM_SLOT, Plan, Step, compile_plan
from recgap_core.models.kernels import attend
from recgap_core.models.model import Model

TABLE_FLOATS = 2**27  # bounds the table of deltas, and with it the engine's memory
MLP_TILE_ROWS = 1600  # enough for fast products, and few enough that the allocator reuses the buffers
DENSE_EDGES = 4000  # a larger circuit runs alone, where its mixing can be one dense product

Past = dict[str, list[Tensor]]  # a head's keys and values at earlier positions


@dataclass(frozen=True)
class _Stage:
    index: int
    steps: list[Step]
    picks: list[Int[Tensor, "port variant"]]
    mixer: Mixer


@torch.no_grad()
def run_circuits(
    model: Model,
    circuits: Sequence[Circuit],
    tokens: Int[Tensor, "prompt pos"],
    context: Context,
    n_scored: int,
    *,
    batch_size: int | None = None,
    progress: Callable[[int], object] = lambda n_runs: None,
) -> Float[Tensor, "circuit prompt scored d_model"]:
    """The stream that each circuit's logits read at the last `n_scored` positions of equally long prompts.

    `batch_size` is the number of prompts in flight; by default, as many as the table holds.
    """
    n_prompts, length = tokens.shape
    context = context.select(slice(None), slice(length))
    scored_from = length - n_scored if model.config.causal else 0
    input_deltas = model.embed(tokens) - context.streams[0]
    shared = _shared_prefix(input_deltas[:, :scored_from], context.streams[0][:, :scored_from])
    segments = slice(0, shared), slice(shared, scored_from), slice(scored_from, length)
    slot_floats = _longest(segments) * model.config.d_model

    results = []
    for plan in _plans(circuits, context.is_run, most_slots=TABLE_FLOATS // slot_floats):
        n_batches = math.ceil(n_prompts / max(1, TABLE_FLOATS // (plan.n_slots * slot_floats)))
        in_flight = min(n_prompts, batch_size or math.ceil(n_prompts / n_batches))
        streams = input_deltas.new_empty(len(plan.logits), n_prompts, n_scored, model.config.d_model)
        for prompts, batch in _execute(model, plan, input_deltas, context, segments, in_flight):
            streams[:, prompts] = batch[:, :, -n_scored:]
            progress(len(plan.outcome) * batch.shape[1])
        results.append(streams.index_select(0, torch.as_tensor(plan.outcome, device=model.device)))
    return results[0] if len(results) == 1 else torch.cat(results)


def _plans(circuits: Sequence[Circuit], resampling: bool, most_slots: int) -> Iterator[Plan]:
    """One plan for all the circuits, or else plans for their halves."""
    if len(circuits) == 1 or all(np.count_nonzero(circuit.kept) <= DENSE_EDGES for circuit in circuits):
        plan = compile_plan(circuits, resampling)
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
    segments: tuple[slice, slice, slice],
    batch_size: int,
) -> Iterator[tuple[slice, Float[Tensor, "variant batch pos d_model"]]]:
    """Each batch of prompts, with what each variant of the logits reads in the last segment."""
    shared, unscored, scored = segments
    stages = _stages(model, plan.steps)
    early_stages = _stages(model, [step.early() for step in plan.steps]) if scored.start else []
    read_logits = Mixer([plan.logits], input_deltas)
    memory = _zeros(plan.n_slots * batch_size * _longest(segments) * model.config.d_model, input_deltas)

    def run(stages: list[_Stage], prompts: slice, positions: slice, past: Past) -> Tensor:
        inputs, replaced = input_deltas[prompts, positions], context.select(prompts, positions)
        table = memory[: plan.n_slots * inputs.numel()].view(plan.n_slots, *inputs.shape)
        table[INPUT_SLOT] = inputs
        for stage in stages:
            table[STREAM_SLOT] = replaced.streams[stage.index]
            _run_stage(model, stage, table, replaced.outputs[stage.index], past)
        table[STREAM_SLOT] = replaced.streams[-1]
        return table

    prefix: Past = {}
    if shared.stop:
        run(early_stages, slice(1), shared, prefix)
    for start in range(0, len(input_deltas), batch_size):
        prompts, past = slice(start, start + batch_size), dict(prefix)
        if unscored.start < unscored.stop:
            run(early_stages, prompts, unscored, past)
        yield prompts, next(read_logits(run(stages, prompts, scored, past)))


def _run_stage(
    model: Model,
    stage: _Stage,
    table: Float[Tensor, "slot prompt pos d_model"],
    replacements: Float[Tensor, "node prompt pos width"],
    past: Past,
) -> None:
    """Write the delta of each variant of the stage's nodes into its slot."""
    inputs = stage.mixer(table)
    for step, picks in zip(stage.steps, stage.picks, strict=True):
        layer, head = step.node.layer, step.node.head
        deltas = table[step.first_slot : step.first_slot + picks.shape[1]]
        if head is None:
            n_tiles = math.ceil(deltas.shape[:3].numel() / MLP_TILE_ROWS)
            for stream, out in zip(next(inputs).chunk(n_tiles), deltas.chunk(n_tiles), strict=True):
                torch.sub(model.mlp(layer, stream), replacements[0], out=out)
            continue
        query, key, value = (model.project_port(layer, port, head, next(inputs)) for port in range(3))
        if step.node.name in past:
            key, value = (
                torch.cat([before.expand(-1, now.shape[1], -1, -1), now], dim=2)
                for before, now in zip(past[step.node.name], (key, value), strict=True)
            )
        if model.config.causal:
            past[step.node.name] = [key, value]
        if len(deltas):
            query, key, value = (
                port.index_select(0, pick) for port, pick in zip((query, key, value), picks, strict=True)
            )
            z = attend(query, key, value, model.config.causal).sub_(replacements[head])
            torch.mm(z.flatten(0, 2), model.W_O[layer, head], out=deltas.flatten(0, 2))


def _stages(model: Model, steps: list[Step]) -> list[_Stage]:
    stages = []
    for index, grouped in groupby((step for step in steps if any(map(len, step.ports))), lambda step: step.node.stage):
        members = list(grouped)
        picks = [torch.as_tensor(step.picks, device=model.device) for step in members]
        stages.append(
            _Stage(index, members, picks, Mixer([port for step in members for port in step.ports], model.W_E))
        )
    return stages


def _shared_prefix(*embeddings: Float[Tensor, "#prompt pos d_model"]) -> int:
    """How many leading positions are the same in every row."""
    same = torch.stack([(rows == rows[0]).all(dim=2).all(dim=0) for rows in embeddings]).all(dim=0)
    return int(same.cumprod(dim=0).sum())


def _longest(segments: Sequence[slice]) -> int:
    return max(segment.stop - segment.start for segment in segments)


def _zeros(size: int, like: Tensor) -> Tensor:
    """Zeros, since a dense product reads unwritten slots. NumPy's come lazily and in huge pages, unlike torch's."""
    if like.is_cpu:
        return torch.from_numpy(np.zeros(size * like.element_size(), dtype=np.uint8)).view(like.dtype)
    return like.new_zeros(size)
