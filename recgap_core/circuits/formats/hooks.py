"""auto-circuit's prune scores and ACDC's subgraphs, which both name receivers by TransformerLens's hooks."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from recgap_core.circuits.formats.listing import Listing, Request, as_array, from_array, from_names
from recgap_core.circuits.graph import MOST_COMPONENTS, Graph
from recgap_core.errors import RecgapError

WITHOUT_HEADS = ("hook_mlp_in", "hook_resid_post")
type HookEdge = tuple[str, tuple[int | None, ...], str, tuple[int | None, ...]]  # the receiver comes first


def from_prune_scores(by_hook: Mapping[str, Any], request: Request) -> Listing:
    """A token-specific graph's tensors have a first axis of positions."""
    graph, arrays = request.graph, {hook: as_array(values) for hook, values in by_hook.items()}
    leading = {array.shape[: -1 if hook.endswith(WITHOUT_HEADS) else -2] for hook, array in arrays.items()}
    if len(leading) > 1 or len(positions := leading.pop()) > 1:
        raise RecgapError("its tensors do not all have the same number of positions")
    rows = slice(1, 1 + positions[0]) if positions else slice(1)
    if rows.stop * len(graph.edges) > MOST_COMPONENTS:
        raise RecgapError(f"its edges times its positions are past the limit of {MOST_COMPONENTS:,}")
    scores = np.zeros((rows.stop, *graph.legal.shape))
    is_listed = np.zeros(scores.shape, dtype=bool)
    for hook, array in arrays.items():
        n_sources = array.shape[-1]
        for head, values in enumerate(array.reshape(*positions or [1], -1, n_sources).swapaxes(0, 1)):
            for receiver in map(graph.receiver_index, _receivers(hook, head, graph)):
                if n_sources != graph.legal[receiver].sum():
                    raise RecgapError(f"its {hook} has {n_sources} sources, which is not so in {graph}")
                scores[rows, receiver, :n_sources], is_listed[rows, receiver] = values, True
    listing = from_array(scores[:, graph.legal].ravel(), is_listed[:, graph.legal].ravel(), graph)
    is_mask = all(array.dtype == bool for array in arrays.values())
    return Listing("edge", np.asarray(listing.scores == 1)) if is_mask else listing


def from_saved_edges(items: list[Any], request: Request) -> Listing:
    edges = ((edge[0], edge[1].hashable_tuple, edge[2], edge[3].hashable_tuple) for edge, _ in items)
    return from_subgraph(dict.fromkeys(edges, True), request)


def from_subgraph(is_present: Mapping[HookEdge, bool], request: Request) -> Listing:
    """ACDC also has an edge from each port's input to the port. Without that one, no edge into the port counts."""
    graph, edges, linked = request.graph, [], set[str]()
    has_internal_edges = any(_is_internal(edge[2]) for edge in is_present)
    for receiver, receiver_index, sender, sender_index in filter(is_present.get, is_present):
        if _is_internal(sender):
            if sender.endswith("_input"):
                linked.update(_receivers(sender, sender_index[-1], graph))
        elif sender != "hook_pos_embed":  # positions are the same in every run
            source = _source(sender, sender_index[-1])
            edges += [(source, name) for name in _receivers(receiver, receiver_index[-1], graph)]
    counted = [edge for edge in edges if not has_internal_edges or "<" not in edge[1] or edge[1] in linked]
    return from_names(map("->".join, counted), graph, "edge")


def _is_internal(sender: str) -> bool:
    return bool(re.search(r"hook_([qkv](_input)?|mlp_in)$", sender))


def _source(hook: str, head: int | None) -> str:
    if hook in ("hook_embed", "blocks.0.hook_resid_pre"):
        return "input"
    if found := re.fullmatch(r"blocks\.(\d+)\.(attn\.hook_result|hook_mlp_out)", hook):
        return f"m{found[1]}" if "mlp" in hook else f"a{found[1]}.h{head}"
    raise RecgapError(f"unknown sender hook {hook!r}")


def _receivers(hook: str, head: int | None, graph: Graph) -> list[str]:
    if hook == f"blocks.{graph.n_layers - 1}.hook_resid_post":
        return ["logits"]
    if found := re.fullmatch(r"blocks\.(\d+)\.hook_(mlp_in|attn_in|[qkv]_input)", hook):
        ports = "qkv" if found[2] == "attn_in" else found[2][0]
        return [f"m{found[1]}"] if found[2] == "mlp_in" else [f"a{found[1]}.h{head}<{port}>" for port in ports]
    raise RecgapError(f"{graph} has no receiver hook {hook!r}")
