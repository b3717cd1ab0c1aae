"""What a drawing shows. A *link* is the edges from one node to another: a head's ports and all positions as one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from recgap_core.circuits.circuit import Circuit

MOST_LINKS = 300
type Strengths = Float[np.ndarray, " edge"]


class Link(NamedTuple):
    source: int  # an index of the graph's sources
    target: int  # likewise, or one past them for the logits
    group: int
    n_edges: int
    strength: float


def edge_groups(circuit: Circuit, against: Circuit | None) -> list[Bool[np.ndarray, "receiver source"]]:
    """One circuit's edges; or the first one's own, the second one's own, and those that they share."""
    if against is None:
        return [as_edges(circuit).kept]
    first, second = as_edges(circuit), as_edges(against)
    return [each.kept for each in (first - second, second - first, first & second)]


def as_edges(circuit: Circuit) -> Circuit:
    """A circuit of nodes also keeps the edges into the nodes that it excludes, which carry nothing further."""
    return circuit if circuit.unit == "edge" else circuit.in_edges().pruned()


def ranked_links(circuit: Circuit, groups: Sequence[np.ndarray], strengths: Strengths | None) -> list[Link]:
    """Strongest first within each group, and the groups in turn, so that any head of the list shows them all.

    Without strengths, a link counts by its share of its two nodes' links, which keeps the circuit's backbone.
    """
    graph = circuit.graph
    starts = [node.receivers.start for node in graph.nodes] + [len(graph.receivers) - 1]
    weights = np.zeros(graph.legal.shape)
    if strengths is None:
        joined = np.add.reduceat(np.any(groups, axis=0), starts, dtype=int) > 0
        shares = 1 / np.maximum(joined.sum(axis=0), 1) + 1 / np.maximum(joined.sum(axis=1, keepdims=True), 1)
        weights = np.repeat(shares, np.diff([*starts, len(weights)]), axis=0)
    else:
        weights[graph.legal] = abs(np.nan_to_num(strengths, posinf=1e30, neginf=1e30))
    turns = []
    for group, edges in enumerate(groups):
        counts, sums = np.add.reduceat(edges, starts, dtype=int), np.add.reduceat(edges * weights, starts)
        targets, sources = np.nonzero(counts)
        for rank, index in enumerate(np.argsort(-sums[targets, sources], kind="stable")[:MOST_LINKS]):
            cell = targets[index], sources[index]
            turns.append((rank, Link(int(cell[1]), int(cell[0]) + 1, group, int(counts[cell]), float(sums[cell]))))
    return [link for _, link in sorted(turns, key=lambda turn: turn[0])]
