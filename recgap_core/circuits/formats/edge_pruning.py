"""Edge-Pruning's files: a list of [source, receiver] pairs."""

from recgap_core.circuits.formats.listing import Listing, Request, from_names

NAMES = {"tok_embeds": "input", "resid_post": "logits"}


def from_pairs(pairs: list[list[str]], request: Request) -> Listing:
    edges = (pair for pair in pairs if pair[0] != "pos_embeds")  # positions are the same in every run
    return from_names(("->".join(NAMES.get(end, end) for end in pair) for pair in edges), request.graph, "edge")
