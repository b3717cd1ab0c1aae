"""Edges with positions. Such a circuit is planned as if each edge held everywhere, and the plan is then thinned.

An edge stays at a position only if it is kept there, and lies on a path to the logits at a scored position. Under
resampling the path must also start at a restored receiver, or at a position where some prompt and its donor differ.
A node runs only where one of its edges stays.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Int

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.paths import connected_edges
from recgap_core.engine.plan import UNREAD, Plan, Reads, Step


@dataclass(frozen=True)
class Placement:
    reads: Bool[np.ndarray, "pos receiver column"]  # which of the plan's reads hold
    live: Bool[np.ndarray, "pos source"]

    @classmethod
    def of(
        cls,
        circuit: Circuit,
        plan: Plan,
        positions: Int[np.ndarray, " pos"],
        n_scored: int,
        differs: Bool[np.ndarray, " pos"] | None,
    ) -> Placement:
        """`differs` is None under mean and zero, where any node has a delta."""
        graph, kept = circuit.graph, circuit.kept_at(positions)
        kept[:-n_scored, -1] = False
        starts = np.ones_like(kept[:, 0])
        if differs is not None:
            starts[:, 0], starts[:, 1:] = differs, [not circuit.restored.isdisjoint(node.ports) for node in graph.nodes]
        reads = kept = connected_edges(graph, kept, starts)
        if plan.restores:
            undoes = circuit.unrestored_at(positions)[..., plan.undone]
            reads = np.concatenate([kept, np.ones_like(kept[..., :1]), undoes], axis=2)
        return cls(reads, kept.any(axis=1))

    def thinned(self, reads: Reads, receiver: int, segment: slice) -> Reads:
        return np.where(self.reads[segment, receiver], reads[:, None].astype(np.int16), UNREAD)

    def steps(self, steps: list[Step], segment: slice) -> list[Step]:
        """Each marked as early if it runs in this segment. A head that does not still leaves its keys and values."""
        thinned = []
        for step in (step for step in steps if self.live[:, step.node.source].any()):
            ports = [self.thinned(*port, segment) for port in zip(step.ports, step.node.ports, strict=True)]
            live = self.live[segment, step.node.source]
            where = None if live.all() else np.flatnonzero(live)
            thinned.append(replace(step, ports=ports, n_early=int(live.any()), live=where))
        return thinned
