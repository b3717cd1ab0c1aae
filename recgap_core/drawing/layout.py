"""Places boxes in rows, and routes the lines between them, with Graphviz's dot. All lengths are in points."""

import threading
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
lazy import pygraphviz

_GRAPHVIZ = threading.Lock()  # it keeps global state


class Box(NamedTuple):
    row: int  # lower ones are drawn lower
    width: float
    height: float


class Layout(NamedTuple):
    width: float
    height: float
    centres: dict[int, Float[np.ndarray, 2]]
    curves: list[Float[np.ndarray, "control 2"]]  # cubic Bézier curves, end to end


def lay_out(boxes: Mapping[int, Box], lines: Sequence[tuple[int, int]]) -> Layout:
    """Graphviz sees no text, so the layout does not depend on the machine's fonts."""
    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(directed=True, strict=False, rankdir="BT", nodesep=0.05, ranksep=0.2)
        graph.node_attr.update(label="", shape="box", fixedsize=True)
        graph.edge_attr.update(dir="none")
        for name, box in boxes.items():
            graph.add_node(name, width=box.width / 72, height=box.height / 72, label="")
        rows = [list(row) for _, row in groupby(sorted(boxes), lambda name: boxes[name].row)]
        for row in rows:
            graph.add_subgraph(row, rank="same")
        for lower, upper in pairwise(rows):  # rows that no line joins must still come in order
            graph.add_edge(lower[0], upper[0], key="order", style="invis", weight=0)
        for index, ends in enumerate(lines):
            graph.add_edge(*ends, key=str(index))
        graph.layout("dot")
        centres = {name: _points(graph.get_node(name).attr["pos"])[0] for name in boxes}
        curves = [_points(graph.get_edge(*ends, key=str(index)).attr["pos"]) for index, ends in enumerate(lines)]
        width, height = _points(graph.graph_attr["bb"])[1]
        graph.close()
    return Layout(width, height, centres, curves)


def _points(text: str) -> Float[np.ndarray, "point 2"]:
    return np.array(text.replace(",", " ").split(), dtype=float).reshape(-1, 2)
