"""Which nodes of a circuit the input reaches, and which reach the logits."""

import numpy as np
from jaxtyping import Bool

from recgap_core.circuits.graph import Graph

NO_PATH = "no path of its edges joins the input to the logits, so under resampling it is the empty circuit"


def liveness(
    graph: Graph, kept: Bool[np.ndarray, "receiver source"]
) -> tuple[Bool[np.ndarray, " source"], Bool[np.ndarray, " source"]]:
    """One circuit's sources that reach the logits, and those that reach them through a key or a value."""
    (needed,), (early,) = needed_sources(graph, kept[None])
    return needed, early


def connected_edges(
    graph: Graph, kept: Bool[np.ndarray, "pos receiver source"], starts: Bool[np.ndarray, "pos source"] | None = None
) -> Bool[np.ndarray, "pos receiver source"]:
    """The edges on a path from the input, or from the `starts`, to the logits.

    Only keys and values carry anything to other positions.
    """

    def onward(marks: Bool[np.ndarray, " pos"]) -> Bool[np.ndarray, " pos"]:
        return np.logical_or.accumulate(marks) if graph.causal else np.full_like(marks, marks.any())

    reached, needed = np.zeros_like(kept[:, 0]) if starts is None else starts.copy(), np.zeros_like(kept[..., 0])
    reached[:, 0] |= starts is None
    needed[:, -1] = True
    for node in graph.nodes:
        fed = (kept[:, node.receivers] & reached[:, None]).any(axis=2)
        reached[:, node.source] |= fed[:, 0] | onward(fed[:, 1:].any(axis=1))
    for node in reversed(graph.nodes):
        read = (kept[..., node.source] & needed).any(axis=1)
        needed[:, node.receivers] = onward(read[::-1])[::-1, None]
        needed[:, node.receivers.start] = read
    return kept & reached[:, None] & needed[..., None]


def receivers_of(graph: Graph, sources: Bool[np.ndarray, "circuit source"]) -> Bool[np.ndarray, "circuit receiver"]:
    """The receivers of the marked nodes, and the logits."""
    owners = [node.source for node in graph.nodes for _ in node.ports]
    return np.pad(sources[:, owners], ((0, 0), (0, 1)), constant_values=True)


def reached_sources(
    graph: Graph, kept: Bool[np.ndarray, "circuit receiver source"], restored: Bool[np.ndarray, "circuit receiver"]
) -> Bool[np.ndarray, "circuit source"]:
    """The sources that anything of the recipient's prompt reaches."""
    reached = np.zeros_like(kept[:, 0])
    reached[:, 0] = True
    for node in graph.nodes:
        carrying = (kept[:, node.receivers] & reached[:, None]).any(axis=(1, 2))
        reached[:, node.source] = carrying | restored[:, node.receivers].any(axis=1)
    return reached


def needed_sources(
    graph: Graph, kept: Bool[np.ndarray, "circuit receiver source"]
) -> tuple[Bool[np.ndarray, "circuit source"], Bool[np.ndarray, "circuit source"]]:
    """The sources that are needed at the scored positions, and those that are needed before them too."""
    needed, early = kept[:, -1].copy(), np.zeros_like(kept[:, 0])

    def demand(sources: Bool[np.ndarray, "circuit source"], by: Bool[np.ndarray, " circuit"], receivers: slice) -> None:
        sources |= kept[:, receivers].any(axis=1) & by[:, None]

    for node in reversed(graph.nodes):
        if needed[:, node.source].any():
            demand(needed, needed[:, node.source], node.receivers)
            demand(early, early[:, node.source], node.receivers)
            demand(early, needed[:, node.source], slice(node.receivers.start + 1, node.receivers.stop))
    return needed, early
