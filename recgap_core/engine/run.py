"""Runs circuits on some prompts: decides which share a plan, and how many prompts fit in memory at once."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.circuit import Circuit
from recgap_core.engine.context import Context, last_stream, record
from recgap_core.engine.execution import Inputs, execute
from recgap_core.engine.placement import Placement
from recgap_core.engine.plan import Plan, compile_plan
from recgap_core.engine.stages import tiles_whole_layers
from recgap_core.engine.threads import n_workers_for
from recgap_core.models.devices import floats_to_use
from recgap_core.models.model import Model

TABLE_FLOATS = 2**27  # bounds the table of deltas, and with it the engine's memory
DENSE_EDGES = 4000  # a larger circuit runs alone, where its mixing can be one dense product
WORKER_ROWS = 64  # with fewer tokens, a second worker gains less than it costs to read the weights again
SEGMENTS_FROM_CIRCUITS = 8  # on an accelerator, fewer gain less arithmetic than three times the launches cost
NORM_BUFFERS = 4  # of a stage's inputs, where heads are normed together
type Streams = Float[Tensor, "prompt scored d_model"]


@torch.no_grad()
def run_circuits(
    model: Model,
    circuits: Sequence[Circuit],
    tokens: Int[Tensor, "prompt pos"],
    context: Context,
    n_scored: int,
    *,
    intact: Context | None = None,
    whole: Callable[[], Streams] | None = None,
    batch_size: int | None = None,
    progress: Callable[[int], object] = lambda n_runs: None,
) -> Float[Tensor, "circuit prompt scored d_model"]:
    """The stream that each circuit's logits read at the last `n_scored` positions of equally long prompts.

    `intact` is the run that restored edges read, by default that on `tokens`. `whole` gives the result for a circuit
    of all edges, by default from a plain pass. `batch_size` is the number of prompts that run together; by default,
    as many as the table holds.
    """
    (n_prompts, length), norms_heads = tokens.shape, model.output_gains is not None
    results = model.W_E.new_empty(len(circuits), n_prompts, n_scored, model.config.d_model)
    full, alone, pooled = _sorted_out(circuits)
    if full:
        results[full] = whole() if whole else last_stream(model, tokens, n_scored)
        progress(len(full) * n_prompts)
    if intact is None and any(circuit.restored for circuit in circuits):
        intact = record(model, tokens)
    in_segments = model.config.causal and (tokens.is_cpu or len(circuits) >= SEGMENTS_FROM_CIRCUITS)
    inputs = Inputs.of(
        model, tokens, context.at(model.positions(length)), intact, length - n_scored if in_segments else 0
    )
    table_floats = floats_to_use(inputs.input_deltas, TABLE_FLOATS)

    def plan_of(members: list[int]) -> Plan:
        return compile_plan(tuple(circuits[at] for at in members), context.is_run, norms_heads)

    for members, plan in _plans([pooled, *([at] for at in alone)], plan_of, table_floats // inputs.slot_floats):
        placement = None
        if _has_positions(first := circuits[members[0]]):
            differs = inputs.input_deltas.any(dim=(0, 2)).cpu().numpy() if context.is_run else None
            placement = Placement.of(first, plan, model.positions(length), n_scored, differs)
        padding = 3 * model.config.n_heads * len(members) * (tiles_whole_layers(model) + NORM_BUFFERS * norms_heads)
        capacity = table_floats // ((plan.n_slots + padding) * inputs.slot_floats)
        in_flight, n_workers = _batching(model, n_prompts, length, capacity)
        rows, outcome = model.place(np.array(members)), model.place(plan.outcome)
        for prompts, batch in execute(inputs, plan, placement, min(n_prompts, batch_size or in_flight), n_workers):
            results[:, prompts].index_copy_(0, rows, batch[:, :, -n_scored:].index_select(0, outcome))
            progress(len(members) * batch.shape[1])
    return results


def _has_positions(circuit: Circuit) -> bool:
    return circuit.has_positions or bool(circuit.spared and circuit.spared.has_positions)


def _sorted_out(circuits: Sequence[Circuit]) -> tuple[list[int], list[int], list[int]]:
    """Those that are the whole model, those that run alone, and those that share a plan."""
    full, alone, pooled = list[int](), list[int](), list[int]()
    for at, circuit in enumerate(circuits):
        n_edges = np.count_nonzero(circuit.kept)
        if n_edges == np.count_nonzero(circuit.graph.legal) and not circuit.has_positions:
            full.append(at)
        else:
            (alone if n_edges > DENSE_EDGES or _has_positions(circuit) else pooled).append(at)
    return full, alone, pooled


def _plans(
    groups: list[list[int]], plan_of: Callable[[list[int]], Plan], most_slots: int
) -> Iterator[tuple[list[int], Plan]]:
    """One plan for each group of circuits, or else plans for its halves."""
    for members in filter(None, groups):
        if (plan := plan_of(members)).n_slots <= most_slots or len(members) == 1:
            yield members, plan
        else:
            yield from _plans([members[: len(members) // 2], members[len(members) // 2 :]], plan_of, most_slots)


def _batching(model: Model, n_prompts: int, length: int, capacity: int) -> tuple[int, int]:
    """The prompts in a batch, and the batches that run side by side, if the tables hold `capacity` prompts in all."""
    n_workers = n_workers_for(model, min(capacity, n_prompts, n_prompts * length // WORKER_ROWS))
    n_batches = n_workers * math.ceil(n_prompts / max(1, capacity - capacity % n_workers))
    return math.ceil(n_prompts / n_batches), n_workers
