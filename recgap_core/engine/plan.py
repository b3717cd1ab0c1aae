"""Compiles a group of circuits into the least work that runs them all.

A receiver reads its context's stream plus, for each kept edge, the source's *delta*: live output less replacement.

1. Under resampling, a node that the input cannot reach has no delta, so drop its edges. Under mean and zero it has
   one, but that is *constant*: the same for every prompt.
2. Working back from the logits, find the nodes that matter, and those that matter before the scored positions too,
   because they feed a key or a value.
3. A node is determined by the deltas that it reads. Circuits that agree on those share one *variant* of the node,
   computed once into one *slot* of a table.

A restored receiver also reads the *shift* from the replaced stream to the intact one, and for each edge that is not
restored, an *undo* slot that takes that source's part of the shift out again.

Where a layer's heads are normed together, their slots go through that norm, which also reads a *sum* slot: the sum of
the heads' replacements, or for a restored receiver, of their intact outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, compress, count

import numpy as np
from jaxtyping import Bool, Int

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Node
from recgap_core.circuits.paths import needed_sources, reached_sources, receivers_of

STREAM_SLOT, INPUT_SLOT, SHIFT_SLOT, FIRST_UNDO_SLOT = range(4)
UNREAD = -1
# The slots that each variant of a receiver sums, or UNREAD. Only a circuit with positions has them by position.
type Reads = Int[np.ndarray, "variant *pos source"]


@dataclass(frozen=True)
class Step:
    """The variants of one node."""

    node: Node
    ports: list[Reads]
    picks: Int[np.ndarray, "port variant"]  # which variant of each port each variant of the node uses
    first_slot: int
    n_early: int  # the first so many variants are needed before the scored positions
    live: Int[np.ndarray, " pos"] | None = None  # where in a segment it runs, if not everywhere

    @property
    def n_variants(self) -> int:
        return self.picks.shape[1]

    def idle(self) -> Step:
        """Where nothing has a delta, all variants' keys and values are the context's."""
        ports = [np.full_like(reads[:1], UNREAD) for reads in self.ports]
        return replace(self, ports=ports, picks=np.zeros_like(self.picks), n_early=0)


@dataclass(frozen=True)
class Plan:
    restores: bool
    undone: list[int]  # the sources that fill the slots from FIRST_UNDO_SLOT on
    constants: list[Step]  # these read no slot that depends on the prompt
    constant_slots: slice
    steps: list[Step]
    logits: Reads
    outcome: Int[np.ndarray, " circuit"]  # each circuit's variant of the logits
    n_slots: int
    normed_in: Int[np.ndarray, " slot"]  # the layer whose norm each slot goes through, or -1
    sum_slots: dict[int, int]  # by such a layer; the intact sum's is the next


@lru_cache(maxsize=4)  # a group of circuits meets each donor and block of prompts in turn
def compile_plan(circuits: tuple[Circuit, ...], resampling: bool, norms_heads: bool = False) -> Plan:
    graph = circuits[0].graph
    kept = np.stack([circuit.kept for circuit in circuits])
    restored = np.zeros(kept.shape[:2], dtype=bool)
    for index, circuit in enumerate(circuits):
        restored[index, list(circuit.restored)] = True
    reached = reached_sources(graph, kept, restored)
    if resampling:
        kept &= reached[:, None]
    needed, early = needed_sources(graph, kept)

    undone, extra = _restoring_reads(circuits, restored & receivers_of(graph, needed))
    slots = np.full(needed.shape, UNREAD, dtype=np.int32)
    slots[:, 0] = INPUT_SLOT

    def reads(members: Int[np.ndarray, " member"], receivers: slice) -> Int[np.ndarray, "member port source"]:
        live = np.where(kept[members, receivers], slots[members, None], UNREAD)
        return live if extra is None else np.concatenate([live, extra[members, receivers]], axis=2)

    plan: dict[bool, list[Step]] = {False: [], True: []}
    n_slots = first_constant = SHIFT_SLOT if extra is None else FIRST_UNDO_SLOT + len(undone)
    for varies, steps in plan.items():
        wanted = needed & (reached == varies)
        for node in compress(graph.nodes, wanted[:, 1:].any(axis=0)):
            first, later = (
                np.flatnonzero(wanted[:, node.source] & (early[:, node.source] == flag)) for flag in (True, False)
            )
            members = np.concatenate([first, later])
            ports, choices = zip(*map(_distinct, reads(members, node.receivers).swapaxes(0, 1)), strict=True)
            picks, variants = _distinct(np.array(choices).T)
            steps.append(Step(node, list(ports), picks.T, n_slots, int(variants[: len(first)].max(initial=-1)) + 1))
            slots[members, node.source] = n_slots + variants
            n_slots += len(picks)
    logits, outcome = _distinct(reads(np.arange(len(circuits)), slice(-1, None))[:, 0])
    constant_slots = slice(first_constant, first_constant + sum(step.n_variants for step in plan[False]))
    normed_in, sum_slots = np.full(n_slots, -1), dict[int, int]()
    undoing = zip(undone, count(FIRST_UNDO_SLOT), strict=False)
    writers = [(graph.nodes[source - 1], slot, 1) for source, slot in undoing if source]
    for node, first_slot, n in writers + [
        (step.node, step.first_slot, step.n_variants) for step in chain(*plan.values())
    ]:
        if norms_heads and node.head is not None:
            normed_in[first_slot : first_slot + n] = node.layer
            sum_slots.setdefault(node.layer, n_slots + 2 * len(sum_slots))
    n_slots += 2 * len(sum_slots)
    return Plan(
        extra is not None,
        undone,
        plan[False],
        constant_slots,
        plan[True],
        logits,
        outcome,
        n_slots,
        normed_in,
        sum_slots,
    )


def _restoring_reads(
    circuits: Sequence[Circuit], restored: Bool[np.ndarray, "circuit receiver"]
) -> tuple[list[int], Int[np.ndarray, "circuit receiver slot"] | None]:
    """The sources that need an undo slot, and the further slots that each receiver reads."""
    if not restored.any():
        return [], None
    undoes = np.stack([circuit.unrestored for circuit in circuits]) & restored[..., None]
    undone = np.flatnonzero(undoes.any(axis=(0, 1)))
    wanted = np.concatenate([restored[..., None], undoes[..., undone]], axis=2)
    return undone.tolist(), np.where(
        wanted, np.arange(SHIFT_SLOT, FIRST_UNDO_SLOT + len(undone), dtype=np.int32), UNREAD
    )


def _distinct(
    rows: Int[np.ndarray, "row column"],
) -> tuple[Int[np.ndarray, "distinct column"], Int[np.ndarray, " row"]]:
    """Like `np.unique` with its inverse, but in order of first appearance, which keeps early variants first."""
    seen: dict[bytes, int] = {}
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}")[:, 0].tolist()
    inverse = np.array([seen.setdefault(row, len(seen)) for row in as_bytes])
    return np.frombuffer(bytearray().join(seen), dtype=rows.dtype).reshape(len(seen), -1), inverse
