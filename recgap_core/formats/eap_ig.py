"""The files of EAP-IG and MIB. Their graph always has MLP nodes, even for an attention-only model."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recgap_core.circuits import Circuit
from recgap_core.errors import RecgapError
from recgap_core.formats.listing import Listing, from_values
from recgap_core.graph import Graph


def from_json(content: Mapping[str, Any], graph: Graph) -> Listing:
    _require_shape(content.get("cfg") or {}, graph)
    nodes = content.get("nodes") or {}
    masks = content.get("neurons") or {name: _field(node, "neurons") for name, node in nodes.items()}
    _refuse_neurons(
        [mask for name, mask in masks.items() if mask and _field(nodes.get(name), "in_graph", nodes.get(name))]
    )
    edges = {name: edge for name, edge in content["edges"].items() if graph.has_mlps or not re.search(r"\bm\d", name)}
    if wrong := [name for name, edge in edges.items() if _field(edge, "in_graph") not in (True, False)]:
        raise RecgapError(f'the edge {wrong[0]!r} has no "in_graph" that is true or false')
    flags = from_values({name: bool(edge["in_graph"]) for name, edge in edges.items()}, graph, "edge").members
    scores = from_values({name: edge["score"] for name, edge in edges.items() if "score" in edge}, graph, "edge").scores
    return _listing(np.asarray(flags), scores)


def from_tensors(content: Mapping[str, Any], graph: Graph) -> Listing:
    _require_shape(content["cfg"], graph)
    if content.get("neurons_in_graph") is not None:
        _refuse_neurons(content["neurons_in_graph"][content["nodes_in_graph"]].tolist())
    theirs = replace(graph, has_mlps=True)
    rows = [theirs.sources.index(source) for source in graph.sources]
    # Within a layer their columns go port by port, and ours head by head.
    order = sorted(theirs.receivers[:-1], key=_column_key) + ["logits"]
    columns = [order.index(receiver) for receiver in graph.receivers]

    def ours(name: str) -> np.ndarray:
        if tuple(content[name].shape) != theirs.legal.T.shape:
            raise RecgapError(f"its {name} has the shape {tuple(content[name].shape)}, which is not that of {graph}")
        return content[name].detach().double().numpy()[np.ix_(rows, columns)].T[graph.legal]

    return _listing(ours("edges_in_graph") != 0, ours("edges_scores"))


def write_json(circuit: Circuit, d_model: int, path: Path, scores: Mapping[str, float]) -> None:
    """The kept edges. EAP-IG takes those that a file does not list as excluded."""
    graph, kept = circuit.graph, circuit.kept
    if circuit.restored:
        raise RecgapError("EAP-IG's format cannot hold restored receivers")
    used = {node.name: bool(kept[:, node.source].any() or kept[node.receivers].any()) for node in graph.nodes}
    content = {
        "cfg": _shape(graph) | {"d_model": d_model},
        "nodes": {
            name: {"in_graph": used.get(name, name == "input")} for name in replace(graph, has_mlps=True).sources
        },
        "edges": {edge: {"score": scores.get(edge, 0.0), "in_graph": True} for edge in circuit.edges},
    }
    path.write_text(json.dumps(content) + "\n")


def _listing(flags: np.ndarray, scores: np.ndarray | None) -> Listing:
    """A file that was saved before any circuit was chosen has scores, and every flag alike."""
    if scores is None or not np.nan_to_num(scores).any():
        return Listing("edge", flags)
    return Listing("edge", flags if flags.any() and not flags.all() else None, scores)


def _shape(graph: Graph) -> dict[str, object]:
    return {"n_layers": graph.n_layers, "n_heads": graph.n_heads, "parallel_attn_mlp": graph.parallel}


def _require_shape(settings: Mapping[str, Any], graph: Graph) -> None:
    """Not d_model: older files have it wrong."""
    for key, value in _shape(graph).items():
        if settings.get(key, value) != value:
            raise RecgapError(f"it is for a model with {key} {settings[key]!r}, and this one has {value!r}")


def _refuse_neurons(masks: list[list[bool]]) -> None:
    if any(any(mask) and not all(mask) for mask in masks):
        raise RecgapError("it keeps only some neurons of a node, and recgap's circuits keep whole edges")


def _column_key(receiver: str) -> tuple[int, int, int]:
    layer, *head = map(int, re.findall(r"\d+", receiver))
    return (layer, "qkv".index(receiver[-2]), head[0]) if head else (layer, 3, 0)


def _field(entry: object, key: str, default: object = None) -> Any:
    return entry.get(key) if isinstance(entry, dict) else default
