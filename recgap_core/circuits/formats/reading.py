"""Reads a circuit file of any tool. Its content, not its name, says whose it is.

To add a format, write its reader and give it a row in `FORMATS`.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from recgap_core.circuits.formats import eap_ig, edge_pruning, hooks, own, peap, text
from recgap_core.circuits.formats.listing import Listing, Request, from_names, from_values
from recgap_core.errors import RecgapError, reason
from recgap_core.files import as_text, read_limited
lazy from recgap_core.circuits.formats.pickles import load_data

MOST_BYTES = 200_000_000


def read_listing(path: Path, request: Request) -> Listing:
    return from_content(_parsed(read_limited(path, "circuit", MOST_BYTES), path), request)


def from_content(content: Any, request: Request) -> Listing:
    if isinstance(content, Mapping) and content:
        content = {key.lower() if isinstance(key, str) else key: value for key, value in content.items()}
    elif not isinstance(content, str | list):
        raise RecgapError('expected a JSON object whose "edges" is a list of names')
    try:
        read = next(read for kind, fits, read in FORMATS if isinstance(content, kind) and fits(content))
        return read(content, request)
    except RecgapError:
        raise
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {reason(error)}"
        raise RecgapError(f"it is not laid out as any circuit that recgap reads ({cause})") from error


def _parsed(data: bytes, path: Path) -> Any:
    if data.startswith((b"PK\x03\x04", b"\x80")):
        return load_data(data)
    content = as_text(data)
    if path.suffix.lower() != ".json" and not content.lstrip().startswith(("{", "[")):
        return content
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise RecgapError(f"it is not JSON: {error}") from error


def _first(items: Iterable[Any]) -> Any:
    return next(iter(items), None)


def _is_eap_ig(fields: Mapping[str, Any]) -> bool:
    return isinstance(edges := fields.get("edges"), dict) and (
        "cfg" in fields or isinstance(_first(edges.values()), dict)
    )


def _from_heads(pairs: list[list[int]], request: Request) -> Listing:
    return from_names((f"a{layer}.h{head}" for layer, head in pairs), request.graph)


def _from_nested(content: Mapping[str, Any], request: Request) -> Listing:
    """auto-circuit's experiments nest by task and algorithm."""
    if len(content) > 1:
        raise RecgapError(f"it holds several results ({', '.join(list(content)[:5])}); save one of them alone")
    return from_content(_first(content.values()), request)


# The first row whose type and test fit reads the content.
FORMATS: list[tuple[type, Callable[[Any], object], Callable[[Any, Request], Listing]]] = [
    (str, lambda content: True, text.from_text),
    (list, lambda items: not items or isinstance(items[0], str), text.from_list),
    (list, lambda items: isinstance(items[0][0], int), _from_heads),
    (list, lambda items: isinstance(items[0][0], str), edge_pruning.from_pairs),
    (list, lambda items: True, hooks.from_saved_edges),
    (dict, lambda fields: isinstance(_first(fields), tuple), hooks.from_subgraph),
    (dict, lambda fields: "edges_in_graph" in fields, eap_ig.from_tensors),
    (dict, lambda fields: "span_names" in fields, peap.from_results),
    (dict, _is_eap_ig, eap_ig.from_json),
    (dict, lambda fields: fields.keys() & {"edges", "nodes", "heads", "format"}, own.from_fields),
    (
        dict,
        lambda fields: "hook_" in _first(fields) and hasattr(_first(fields.values()), "ndim"),
        hooks.from_prune_scores,
    ),
    (dict, lambda fields: isinstance(_first(fields.values()), Mapping), _from_nested),
    (dict, lambda fields: True, lambda values, request: from_values(values, request.graph)),
]
