"""PEAP's results: a score for each edge in each named span of the prompts, and last for the whole prompt.

The file does not say where a span lies, so the user does. Its scores for attention from one span to another have no
place in our graph, where a kept head attends to all positions.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recgap_core.circuits.formats.listing import Listing, Request, from_array
from recgap_core.circuits.graph import MOST_COMPONENTS
from recgap_core.errors import RecgapError


def from_results(content: Mapping[str, Any], request: Request) -> Listing:
    """Each position gets its span's mean score. PEAP scores the change in the metric, so the sign is turned."""
    graph, names, bounds = request.graph, content["span_names"], request.spans
    edges = [(edge, scores) for edge, scores in content["results"].items() if not edge["is_crossing"]]
    by_span = np.full((len(names), len(graph.edges)), np.nan)
    for edge, scores in edges:
        by_span[:, graph.edge_index(f"{_source(edge)}->{_receiver(edge)}")] = -scores["avg_score"]
    if len(edges) != len(graph.edges):
        raise RecgapError(f"it scores {len(edges):,} edges, and {graph} has {len(graph.edges):,}")
    if bounds is None:
        rows, reading = by_span[-1:], "read its scores for the whole prompt; --spans gives them positions"
    else:
        if len(bounds) != len(names) or (np.diff([0, *bounds]) < 0).any():
            raise RecgapError(f"spans must give a position for each of {', '.join(names)}, in rising order")
        if (1 + bounds[-1]) * len(graph.edges) > MOST_COMPONENTS:
            raise RecgapError(f"its edges times its positions are past the limit of {MOST_COMPONENTS:,}")
        unscored = np.full((1 + bounds[0], len(graph.edges)), np.nan)
        rows = np.vstack([unscored, by_span[:-1].repeat(np.diff(bounds), axis=0)])
        reading = "each position has its span's mean score"
    is_scored = np.arange(rows.size) >= (0 if bounds is None else unscored.size)
    left = f"left its {len(content['results']) - len(edges):,} scores of attention between spans"
    return replace(from_array(rows.ravel(), is_scored, graph), reading=f"{reading}; {left}")


def _source(edge: Mapping[str, Any]) -> str:
    layer, head = edge["upstream_layer_idx"], edge["upstream_head_idx"]
    return {"r": "input", "m": f"m{layer}", "h": f"a{layer}.h{head}"}[edge["upstream_type"]]


def _receiver(edge: Mapping[str, Any]) -> str:
    layer, head, kind = (edge[f"downstream_{field}"] for field in ("layer_idx", "head_idx", "type"))
    return {"r": "logits", "m": f"m{layer}"}.get(kind, f"a{layer}.h{head}<{kind}>")
