"""The files of EAP-IG and MIB. Their graph always has MLP nodes, even for an attention-only model."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from recgap_core.circuits.circuit import Circuit, strongest
from recgap_core.circuits.formats.listing import Listing, Request, from_array, from_values
from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError


def from_json(content: Mapping[str, Any], request: Request) -> Listing:
    _require_shape(content.get("cfg") or {}, graph := request.graph)
    nodes = content.get("nodes") or {}
    masks = content.get("neurons") or {name: _field(node, "neurons") for name, node in nodes.items()}
    _refuse_neurons(
        [mask for name, mask in masks.items() if mask and _field(nodes.get(name), "in_graph", nodes.get(name))]
    )
    edges = {name: edge for name, edge in content["edges"].items() if graph.has_mlps or not re.search(r"\bm\d", name)}
    if wrong := [name for name, edge in edges.items() if _field(edge, "in_graph") not in (True, False)]:
        raise RecgapError(f'the edge {wrong[0]!r} has no "in_graph" that is true or false')
    flags = from_values({name: bool(edge["in_graph"]) for name, edge in edges.items()}, graph, "edge").members
    scores = from_values({name: edge["score"] for name, edge in edges.items() if "score" in edge}, graph, "edge")
    scores_nodes = any(_field(node, key) is not None for node in nodes.values() for key in ("score", "neurons_scores"))
    return _listing(np.asarray(flags), scores, scores_nodes) if edges or scores_nodes else Listing("edge", flags)


def from_tensors(content: Mapping[str, Any], request: Request) -> Listing:
    _require_shape(content["cfg"], graph := request.graph)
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

    scores = from_array(ours("edges_scores"), np.ones(len(graph.edges), bool), graph)
    scores_nodes = any(content.get(key) is not None for key in ("nodes_scores", "neurons_scores"))
    return _listing(ours("edges_in_graph") != 0, scores, scores_nodes)


def write_json(circuit: Circuit, listing: Listing, d_model: int, path: Path) -> None:
    """The kept and the scored edges. EAP-IG takes those that a file does not list as excluded, with the score 0."""
    graph, kept = circuit.graph, circuit.kept
    if circuit.restored or circuit.has_positions:
        raise RecgapError("EAP-IG's format cannot hold restored receivers or positions")
    used = {node.name: bool(kept[:, node.source].any() or kept[node.receivers].any()) for node in graph.nodes}
    flags = kept[graph.legal]
    rows = zip(graph.edges, _strengths(flags, listing).tolist(), flags.tolist(), strict=True)
    content = {
        "cfg": _shape(graph) | {"d_model": d_model},
        "nodes": {
            name: {"in_graph": used.get(name, name == "input")} for name in replace(graph, has_mlps=True).sources
        },
        "edges": {edge: {"score": score, "in_graph": flag} for edge, score, flag in rows if score},
    }
    path.write_text(json.dumps(content) + "\n")


def _strengths(flags: Bool[np.ndarray, " edge"], listing: Listing) -> Float[np.ndarray, " edge"]:
    """MIB ignores the flags, and takes the top scores, signed or absolute. Either way, these give it the circuit."""
    if listing.unit != "edge" or listing.scores is None or len(listing.scores) != len(flags):
        return flags.astype(float)
    strengths = np.nan_to_num(abs(listing.scores) if listing.ranking == "absolute" else listing.scores).astype("f4")
    if strengths.min() >= 0 and strengths[flags].min(initial=np.inf) > strengths[~flags].max(initial=0):
        return strengths
    weakest_first = strongest(listing.scores, listing.ranking)[::-1]
    ranks = 1.0 + np.argsort(weakest_first[np.argsort(flags[weakest_first], kind="stable")])
    return ranks * (flags | ~np.isnan(listing.scores))


def _listing(flags: Bool[np.ndarray, " edge"], scored: Listing, scores_nodes: bool) -> Listing:
    """A file that was saved before any circuit was chosen has scores, and every flag alike."""
    marks_a_circuit = flags.any() and not flags.all()
    listed = np.zeros(0) if scored.scores is None else scored.scores[~np.isnan(scored.scores)]
    if scored.not_a_number or len(np.unique(listed)) > 1:
        return replace(scored, members=flags if marks_a_circuit else None)
    if scores_nodes and not marks_a_circuit:
        raise RecgapError("it scores nodes or neurons, and neither scores nor marks edges, which recgap's circuits are")
    if not flags.any():
        raise RecgapError("it marks no edge, and its scores are all zero or alike, so any circuit would be arbitrary")
    return Listing("edge", flags)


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
