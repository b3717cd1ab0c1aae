"""Drawings of circuits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from recgap_core.circuits.circuit import Circuit
from recgap_core.drawing.picture import BLUE, GREY, ORANGE  # noqa: F401


def draw_circuit(
    axes: Axes,
    circuit: Circuit,
    color: str = BLUE,
    against: Circuit | None = None,
    fills: Mapping[str, Any] | None = None,
) -> None:
    """Heads as dots and MLPs as squares, from the input at the bottom. What `against` also has is drawn in grey.

    With `fills`, only the nodes that it names are filled, each with its colour.
    """
    graph, kept = circuit.graph, circuit.kept
    middle, top = (graph.n_heads - 1) / 2, graph.n_layers + 0.2
    nodes = [
        (graph.n_heads + 0.5, node.layer + 0.4) if node.head is None else (node.head, node.layer)
        for node in graph.nodes
    ]
    sources = np.array([(middle, -1.2), *nodes])
    owners = [node.source for node in graph.nodes for _ in graph.receivers[node.receivers]]
    receivers = np.vstack([sources[owners], [(middle, top)]])
    shared = kept & against.kept if against else np.zeros_like(kept)
    if circuit.unit == "edge":
        for edges, edge_color in ((shared, GREY), (kept & ~shared, color)):
            lines = [(sources[source], receivers[receiver]) for receiver, source in np.argwhere(edges)]
            opacity = float(np.clip(20 / max(len(lines), 1), 0.12, 0.8))
            axes.add_collection(LineCollection(lines, colors=edge_color, linewidths=0.7, alpha=opacity, zorder=1))
    writes, also_there = kept.sum(axis=0), shared.sum(axis=0)
    for node in graph.nodes:
        fill = "white" if not writes[node.source] else GREY if also_there[node.source] else color
        fill = fills.get(node.name, "white") if fills else fill
        marker = "s" if node.head is None else "o"
        axes.plot(
            *sources[node.source], marker=marker, markersize=5, color=fill, markeredgecolor=GREY, markeredgewidth=0.5
        )
    for name, height in (("input", -1.2), ("logits", top)):
        axes.text(middle, height, name, ha="center", va="center", bbox={"boxstyle": "round", "fc": "white", "ec": GREY})
    heads = list(range(0, graph.n_heads, 1 + graph.n_heads // 10))
    axes.set_xticks(heads + [graph.n_heads + 0.5] * graph.has_mlps, [*map(str, heads)] + ["MLP"] * graph.has_mlps)
    axes.set(yticks=range(graph.n_layers), xlabel="head", ylabel="layer", ylim=(-1.9, top + 0.7))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
