"""Circuits and scores that are in memory. Each becomes the content of the file that its tool would have saved."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy import torch

from recgap_core.circuits.formats.listing import Request, as_array
from recgap_core.circuits.graph import Graph
from recgap_core.columns import CIRCUIT_ROLES, plain
from recgap_core.errors import RecgapError

GRAPH_TENSORS = {"edges_scores": "scores", "edges_in_graph": "in_graph"}  # in EAP-IG's files, and on its `Graph`
GRAPH_OPTIONS = ("nodes_in_graph", "nodes_scores", "neurons_in_graph", "neurons_scores")


def is_one_circuit(given: Any) -> bool:
    """Rather than several, in a list or by name."""
    if isinstance(given, Mapping):
        is_by_hook = all(str(key).startswith("blocks.") for key in given)
        return "cfg" in given or is_by_hook or all(isinstance(_plain(each), Real | np.bool_) for each in given.values())
    if hasattr(given, "shape"):
        return hasattr(given, "items") or not isinstance(given, np.ndarray) or given.dtype.kind in "biuf"
    return hasattr(given, "cfg") or (isinstance(given, Collection) and any(map(_is_edge, given)))


def content_of(given: Any, request: Request) -> Any:
    if hasattr(given, "cfg") and isinstance(getattr(given, "edges", None), Mapping):
        return _from_eap_ig(given)
    if hasattr(given, "columns"):
        return _from_frame(given, request)
    if hasattr(given, "items"):
        if len(given.keys()) > len(set(given.keys())):  # a Series may repeat a label
            return _from_frame(given.to_frame("kept" if given.dtype == bool else "score"), request)
        return {_label(key): _plain(value) for key, value in given.items()} or {"edges": []}
    if hasattr(given, "shape") and (array := as_array(given)).dtype.kind in "biuf":
        return _from_array(array, request.graph)
    if not hasattr(given, "__iter__") or hasattr(given, "cfg"):
        raise RecgapError(f"a {type(given).__name__} is not a circuit; give its edges, or their scores")
    return list(map(_name, given)) or {"edges": []}


def _from_eap_ig(theirs: Any) -> dict[str, Any]:
    if hasattr(theirs, "scores"):
        fields = GRAPH_TENSORS | {name: name for name in GRAPH_OPTIONS}
        tensors = {key: tensor for key, name in fields.items() if (tensor := getattr(theirs, name, None)) is not None}
        return {"cfg": theirs.cfg} | {key: tensor.cpu() for key, tensor in tensors.items()}
    edges = {  # older versions keep these on each edge
        name: {"in_graph": bool(edge.in_graph)} | ({} if edge.score is None else {"score": float(edge.score)})
        for name, edge in theirs.edges.items()
    }
    return {"cfg": theirs.cfg, "edges": edges}


def _from_frame(frame: Any, request: Request) -> Any:
    """A table with a row for each component, or a matrix of sources by receivers."""
    graph = request.graph
    if "input" in frame.index and "logits" in frame.columns:
        ours = replace(graph, has_mlps=True)
        if unknown := sorted(map(str, {*frame.index} - {*ours.sources} | {*frame.columns} - {*ours.receivers})):
            raise RecgapError(f"{graph} has no source or receiver {unknown[0]!r}")
        cells = {_label(ends): value for ends, value in frame.stack().items()}
        return {edge: value for edge, value in cells.items() if edge in graph.edge_indices}
    if frame.columns.dtype.kind in "iu":
        return _from_array(frame.to_numpy(), graph)
    if {"edge", request.columns.get("edge"), *CIRCUIT_ROLES["edge"].split()}.isdisjoint(map(plain, frame.columns)):
        if frame.index.dtype.kind in "iu":
            raise RecgapError(
                f"none of the columns {', '.join(map(str, frame.columns))} is 'edge'; name it with columns=, or index "
                "the rows by edge, or by source and receiver"
            )
        frame = frame.set_axis(list(map(_label, frame.index))).reset_index(names="edge")
    return frame.to_csv(index=False).replace("#", " ")  # which would start a comment


def _from_array(array: np.ndarray, graph: Graph) -> dict[str, Any]:
    by_head, by_edge = (graph.n_layers, graph.n_heads), replace(graph, has_mlps=True).legal.T.shape
    if array.shape == by_head:
        return dict(zip(graph.heads, array.ravel().tolist(), strict=True))
    if array.shape != by_edge:
        raise RecgapError(
            f"it has the shape {array.shape}; in {graph}, EAP-IG's sources by receivers are {by_edge}, and layers by "
            f"heads {by_head}"
        )
    values = torch.tensor(np.ascontiguousarray(array))
    return {"cfg": {}, "edges_scores": values * (array.dtype != bool), "edges_in_graph": values * (array.dtype == bool)}


def _is_edge(given: object) -> bool:
    """auto-circuit's, or EAP-IG's."""
    return hasattr(given, "seq_idx") or hasattr(given, "qkv")


def _name(given: Any) -> Any:
    if _is_edge(given):
        return given.name if (position := getattr(given, "seq_idx", None)) is None else f"{given.name}@{position}"
    return f"a{given[0]}.h{given[1]}" if _is_pair(given, Integral) else given


def _label(key: Any) -> Any:
    return "->".join(key) if _is_pair(key, str) else _name(key)


def _is_pair(given: object, kind: type) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and all(isinstance(each, kind) for each in given)


def _plain(value: Any) -> Any:
    """A tensor of one number is that number."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
