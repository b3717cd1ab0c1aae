"""Turns edges' scores into a ranking that spends no size on edges that lie on no path."""

import numpy as np
from jaxtyping import Bool, Float

from recgap_core.circuits.graph import Graph
from recgap_core.circuits.paths import receivers_of
from recgap_core.engine.sparse import live_sources

type ByEdge = Float[np.ndarray, " edge"]


def path_strengths(graph: Graph, scores: ByEdge) -> ByEdge:
    """For each edge, the weakest link of the strongest path through it, from the input to the logits."""
    matrix = np.full(graph.legal.shape, -np.inf)
    matrix[graph.legal] = scores
    from_input, to_logits = np.full(len(graph.sources), np.inf), np.full(len(graph.receivers), np.inf)
    for node in graph.nodes:
        from_input[node.source] = np.minimum(matrix[node.receivers], from_input).max()
    for node in reversed(graph.nodes):
        to_logits[node.receivers] = np.minimum(matrix[:, node.source], to_logits).max()
    return np.minimum(matrix, np.minimum.outer(to_logits, from_input))[graph.legal]


def connected_top(graph: Graph, scores: ByEdge, size: int) -> Bool[np.ndarray, " edge"]:
    """Whole paths, from the strongest down, while they fit. Any rest goes first to edges between their nodes."""
    strengths = path_strengths(graph, scores)
    kept, matrix = strengths > np.sort(np.append(strengths, -np.inf))[-size - 1], np.zeros_like(graph.legal)
    matrix[graph.legal] = kept
    live, _ = live_sources(graph, matrix)
    live[0] = True
    joins = np.outer(receivers_of(graph, live[None]), live)[graph.legal]
    kept[np.lexsort([scores, strengths, joins, kept])[-size:]] = True
    return kept
