"""A circuit, or the difference of two, from the input at the bottom to the logits at the top."""

import textwrap
from collections.abc import Sequence

import numpy as np
lazy from matplotlib import patches
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.path import Path

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.drawing.layout import Box, Layout, lay_out
from recgap_core.drawing.links import MOST_LINKS, Link, Strengths, edge_groups, ranked_links
from recgap_core.drawing.picture import BLUE, GREY, ORANGE, PHONE_INCHES, Picture, shortened
from recgap_core.drawing.roles import NO_ROLES, Roles
from recgap_core.errors import RecgapError, require_count

WIDTH, MARGIN, LINE = 72 * PHONE_INCHES, 6, 13  # in points
TRIED_LINKS = range(45, 0, -6)  # the first that fits the width is drawn
TRIED_NODES = 16  # of a circuit of nodes or heads, so many are drawn whether or not their links are


def draw_circuit(
    circuit: Circuit,
    against: Circuit | None = None,
    *,
    strengths: Strengths | None = None,
    measure: str = "the given scores",
    roles: Roles = NO_ROLES,
    links: int | None = None,
) -> Picture:
    """The `links` with the largest absolute `strengths`, by default as many as a phone can show; the rest are counted.

    With `against`, what only one circuit has is in its colour, and what both have is grey.
    """
    if links is not None and require_count("links", links) > MOST_LINKS:
        raise RecgapError(f"a drawing shows at most {MOST_LINKS} links, not {links}")
    graph, groups = circuit.graph, edge_groups(circuit, against)
    ranked, colors = ranked_links(circuit, groups, strengths), (BLUE, ORANGE, GREY)
    # A node is a group's if no other group's edges touch it.
    touched = np.array([_touched(graph, edges) for edges in groups])
    owners = np.where(touched.sum(axis=0) == 1, touched.argmax(axis=0), 2)
    owners[[0, -1]] = 2
    own_nodes = [] if circuit.unit == "edge" else np.flatnonzero(owners < 2).tolist()
    own_nodes = [node for node in own_nodes if circuit.unit == "node" or graph.nodes[node - 1].head is not None]
    always = {0, len(graph.sources), *(own_nodes if len(own_nodes) <= TRIED_NODES else [])}
    for count in TRIED_LINKS if links is None else [links]:
        shown = ranked[:count]
        labels = {node: _label(graph, node, roles) for node in always.union(*(link[:2] for link in shown))}
        boxes = {node: _box(graph, node, labels[node]) for node in sorted(labels)}
        if (layout := lay_out(boxes, [(link.source, link.target) for link in shown])).width <= WIDTH + 30:
            break

    names = [shortened(each.name, 20) for each in (circuit, against) if each]
    names = names if against is None else [f"only {names[0]}", f"only {names[1]}", "both"]
    counts = [
        f"{sum(link.n_edges for link in shown if link.group == group):,} of {edges.sum():,} edges"
        for group, edges in enumerate(groups)
    ]
    notes = ["The key counts the edges that are drawn. Heads are layer.head. A head's q, k and v share a line"]
    notes[0] += ", at any position." if any(each and each.has_positions for each in (circuit, against)) else "."
    notes += [f"Thicker is stronger, by {measure}." if strengths is not None else "Thicker: its nodes have few others."]
    notes += [f"Roles: {roles.credit}."] * any(len(label) > 1 for label in labels.values())
    key = [(f"{name}: {text}", color) for name, text, color in zip(names, counts, colors, strict=False)]
    axes = _canvas(layout, key, textwrap.wrap(" ".join(notes), 68))
    _draw_links(axes, shown, layout, colors)
    for node, box in boxes.items():
        _draw_node(axes, layout.centres[node], box, labels[node], colors[owners[node] if against else 2])
    summary = "; ".join(f"{name}: {text}" for name, text in zip(names, counts, strict=True))
    return Picture(axes.get_figure(root=True), f"A circuit, from the input up to the logits. Drawn: {summary}.")  # type: ignore[arg-type]


def _touched(graph: Graph, edges: np.ndarray) -> np.ndarray:
    """For each source, and then the logits."""
    reads = [False, *(edges[node.receivers].any() for node in graph.nodes), edges[-1].any()]
    return np.pad(edges.any(axis=0), (0, 1)) | reads


def _label(graph: Graph, index: int, roles: Roles) -> list[str]:
    if index in (0, len(graph.sources)):
        return ["logits" if index else "input"]
    node = graph.nodes[index - 1]
    name = f"MLP {node.layer}" if node.head is None else f"{node.layer}.{node.head}"
    return [name, *roles.by_head.get(node.name, "").split()]


def _box(graph: Graph, index: int, label: Sequence[str]) -> Box:
    row = -1 if index == 0 else graph.n_stages if index == len(graph.sources) else graph.nodes[index - 1].stage
    width = max([5.8 * len(label[0]), *(4.3 * len(word) for word in label[1:])])
    return Box(row, width + 6, 15 + 8.5 * (len(label) - 1))


def _canvas(layout: Layout, key: Sequence[tuple[str, str]], notes: Sequence[str]) -> Axes:
    """Axes in points, with the layout's origin, the key above it and the notes below."""
    width = max(WIDTH, layout.width + 2 * MARGIN)
    left, top = (layout.width - width) / 2, layout.height + LINE * len(key) + 2 * MARGIN
    bottom = -0.85 * LINE * len(notes) - 2 * MARGIN
    figure = Figure(figsize=(width / 72, (top - bottom) / 72))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(left, left + width), ylim=(bottom, top))
    axes.set_axis_off()
    for row, (text, color) in enumerate(key):
        height = top - MARGIN - LINE * (row + 0.3)
        axes.plot([left + MARGIN, left + MARGIN + 12], [height] * 2, color=color, linewidth=2.5)
        axes.text(left + MARGIN + 18, height, text, size=9, va="center", parse_math=False)
    axes.text(left + MARGIN, -MARGIN, "\n".join(notes), size=8.5, va="top", color="#444444", parse_math=False)
    return axes


def _draw_links(axes: Axes, links: Sequence[Link], layout: Layout, colors: Sequence[str]) -> None:
    strongest = max((link.strength for link in links), default=0) or 1
    for link, curve in zip(links, layout.curves, strict=True):
        path = Path(curve, [Path.MOVETO] + [Path.CURVE4] * (len(curve) - 1))
        style = {"color": colors[link.group], "linewidth": 0.5 + 2.5 * (link.strength / strongest) ** 0.5}
        axes.add_artist(patches.PathPatch(path, fill=False, alpha=0.8, zorder=1 + (link.group < 2), **style))


def _draw_node(axes: Axes, centre: np.ndarray, box: Box, label: Sequence[str], color: str) -> None:
    is_head, (x, y) = label[0][0].isdigit(), centre
    shape = f"round,pad=0,rounding_size={6 if is_head else 1}"
    corner, fill = (x - box.width / 2, y - box.height / 2), "white" if is_head else "#EEEEEE"
    axes.add_artist(patches.FancyBboxPatch(corner, box.width, box.height, shape, fc=fill, ec=color, zorder=3))
    for row, word in enumerate(label):
        ink = "#444444" if row else "black" if color == GREY else color
        axes.text(x, y + box.height / 2 - 11 - 8.5 * row, word, size=8 if row else 9, color=ink, ha="center", zorder=4)
