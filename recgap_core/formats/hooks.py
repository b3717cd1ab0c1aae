"""auto-circuit's prune scores and ACDC's subgraphs, which both name receivers by TransformerLens's hooks."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recgap_core.errors import RecgapError
from recgap_core.formats.listing import Listing, from_names
from recgap_core.graph import Graph

type HookEdge = tuple[str, tuple[int | None, ...], str, tuple[int | None, ...]]  # the receiver comes first


def from_prune_scores(by_hook: Mapping[str, Any], graph: Graph) -> Listing:
    scores = np.full(graph.legal.shape, np.nan)
    for hook, tensor in by_hook.items():
        values = tensor.detach().double().numpy()
        per_head = not hook.endswith(("hook_mlp_in", "hook_resid_post"))
        if values.ndim > 1 + per_head:
            raise RecgapError("its edges are token-specific, and recgap's hold at every position")
        for head, row in enumerate(np.atleast_2d(values)):
            for receiver in map(graph.receiver_index, _receivers(hook, head, graph)):
                if len(row) != graph.legal[receiver].sum():
                    raise RecgapError(f"its {hook} has {len(row)} sources, which is not so in {graph}")
                scores[receiver, : len(row)] = row
    return Listing("edge", None, scores[graph.legal])


def from_subgraph(present: Iterable[HookEdge], has_internal_edges: bool, graph: Graph) -> Listing:
    """ACDC also has an edge from each port's input to the port. Without that one, no edge into the port counts."""
    edges, linked = [], set[str]()
    for receiver, receiver_index, sender, sender_index in present:
        if is_internal(sender):
            if sender.endswith("_input"):
                linked.update(_receivers(sender, sender_index[-1], graph))
        elif sender != "hook_pos_embed":  # positions are the same in every run
            source = _source(sender, sender_index[-1])
            edges += [(source, name) for name in _receivers(receiver, receiver_index[-1], graph)]
    counted = [edge for edge in edges if not has_internal_edges or "<" not in edge[1] or edge[1] in linked]
    return from_names(map("->".join, counted), graph, "edge")


def is_internal(sender: str) -> bool:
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
