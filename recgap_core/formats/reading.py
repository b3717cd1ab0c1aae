"""Reads a circuit file of any tool. The file's content, not its name, says whose it is."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from recgap_core.circuits import FILE_FORMAT, Circuit, same_model
from recgap_core.errors import RecgapError, first_line, require_known
from recgap_core.files import as_text, read_limited
from recgap_core.formats import eap_ig, hooks
from recgap_core.formats.listing import Listing, from_names, from_values
from recgap_core.formats.pickles import load_data
from recgap_core.graph import Graph

MOST_BYTES = 200_000_000
HEADERS = ("edge", "edges", "head", "heads", "component")
FLAG_HEADERS = ("kept", "in_graph")
FLAGS = {"true": True, "1": True, "false": False, "0": False}


def read_circuit(path: Path, model: str, graph: Graph, size: int | None = None, ranking: str | None = None) -> Circuit:
    """The circuit takes the file's stem as its name. With a `size`, a file that has scores gives its strongest."""
    data = read_limited(path, "circuit", MOST_BYTES)
    try:
        listing = _listing(data, path, model, graph)
        return Circuit(path.stem, model, graph, listing.unit, listing.choose(size, ranking)).restoring(listing.restored)
    except RecgapError as error:
        raise RecgapError(f"{path}: {error}") from error
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise RecgapError(f"{path} is not laid out as any circuit file that recgap reads ({cause})") from error


def _listing(data: bytes, path: Path, model: str, graph: Graph) -> Listing:
    if data.startswith((b"PK\x03\x04", b"\x80")):
        return _from_data(load_data(data), model, graph)
    text = as_text(data)
    if path.suffix.lower() != ".json" and not text.lstrip().startswith(("{", "[")):
        return _from_lines(text, graph)
    try:
        content = json.loads(text)
    except ValueError as error:
        raise RecgapError(f"it is not JSON: {error}") from error
    return _from_data(content, model, graph)


def _from_lines(text: str, graph: Graph) -> Listing:
    """Names between line breaks, commas, semicolons or tabs; or a table, if a row has a header for the names."""
    lines = re.sub(r"#.*", "", text).splitlines()
    rows = [cells for line in lines if any(cells := [cell.strip(" \"'\xa0") for cell in re.split(r"[,;\t]", line)])]
    start = next((index for index, row in enumerate(rows) if any(cell.lower() in HEADERS for cell in row)), None)
    if start is None:
        return _from_list([cell for row in rows for cell in row if cell], graph)
    header = [cell.lower() for cell in rows[start]]
    if any(len(row) > len(header) and any(row[len(header) :]) for row in rows[start:]):
        raise RecgapError("a row has more cells than the header; write one name a row, and scores with a decimal point")
    table = [dict(zip(header, row, strict=False)) for row in rows[start + 1 :]]
    column, flag = (next((name for name in header if name in names), "") for names in (HEADERS, FLAG_HEADERS))
    if flag and (wrong := [row.get(flag, "") for row in table if row.get(flag, "").lower() not in FLAGS]):
        raise RecgapError(f"the column {flag!r} holds {wrong[0]!r}, and not true or false")
    listing = _from_list([row[column] for row in table if not flag or FLAGS[row[flag].lower()]], graph)
    scores = {row[column]: float(row["score"]) for row in table if row.get("score")}
    return replace(listing, scores=from_values(scores, graph, listing.unit).scores)


def _from_list(items: list[Any], graph: Graph) -> Listing:
    if not items:
        raise RecgapError('it lists no edges or heads; an empty circuit is the JSON object {"edges": []}')
    if isinstance(items[0], str):
        return from_names(items, graph)
    if isinstance(items[0][0], int):
        return from_names((f"a{layer}.h{head}" for layer, head in items), graph)
    present = [(edge[0], edge[1].hashable_tuple, edge[2], edge[3].hashable_tuple) for edge, _ in items]  # save_edges
    return hooks.from_subgraph(present, any(hooks.is_internal(edge[2]) for edge in present), graph)


def _from_data(content: Any, model: str, graph: Graph) -> Listing:
    if isinstance(content, list):
        return _from_list(content, graph)
    if not isinstance(content, Mapping) or not content:
        raise RecgapError('expected a JSON object whose "edges" is a list of names')
    first_key, first_value = next(iter(content.items()))
    if isinstance(first_key, tuple):
        present = [edge for edge, is_present in content.items() if is_present]
        return hooks.from_subgraph(present, any(hooks.is_internal(edge[2]) for edge in content), graph)
    fields = {key.lower(): value for key, value in content.items()}
    if "edges_in_graph" in fields:
        return eap_ig.from_tensors(fields, graph)
    if fields.keys() & {"edges", "heads", "format"}:
        return _from_fields(fields, model, graph)
    if isinstance(first_value, Tensor):
        return hooks.from_prune_scores(content, graph)
    if isinstance(first_value, Mapping):  # auto-circuit's experiments nest by task and algorithm
        if len(content) > 1:
            raise RecgapError(f"it holds several results ({', '.join(list(content)[:5])}); save one of them alone")
        return _from_data(first_value, model, graph)
    return from_values(content, graph)


def _from_fields(fields: dict[str, Any], model: str, graph: Graph) -> Listing:
    if fields.get("format", FILE_FORMAT) != FILE_FORMAT:
        raise RecgapError(f"format {fields['format']!r} is not one that this release reads; upgrade recgap")
    if not same_model(str(fields.get("model", model)), model):
        raise RecgapError(f"the circuit is for the model {fields['model']!r}, not {model!r}")
    if isinstance(edges := fields.get("edges"), dict):
        is_eap_ig = "cfg" in fields or any(isinstance(edge, dict) for edge in edges.values())
        return eap_ig.from_json(fields, graph) if is_eap_ig else from_values(edges, graph, "edge")

    def names(key: str) -> list[str]:
        if not isinstance(fields.get(key), list) or not all(isinstance(item, str) for item in fields[key]):
            raise RecgapError(f'expected a JSON object whose "{key}" is a list of names')
        return fields[key]

    unit = fields.get("unit", "head" if "heads" in fields and "edges" not in fields else "edge")
    require_known("unit", unit, ("edge", "head"))
    listing = from_names(names(f"{unit}s"), graph, unit)
    if unit == "head" and "edges" in fields:
        heads, edges = (
            Circuit("", model, graph, each.unit, each.choose(None, None))
            for each in (listing, from_names(names("edges"), graph, "edge"))
        )
        if heads.key != edges.key:
            raise RecgapError('its "heads" and its "edges" describe different circuits; remove one of them')
    # Earlier releases ignored "scores", so only `discover`'s own count.
    is_discovered = isinstance(fields.get("provenance"), dict) and "connected_size" in fields["provenance"]
    scores = from_values(fields["scores"], graph, unit).scores if is_discovered and "scores" in fields else None
    return replace(listing, scores=scores, restored=names("restored") if "restored" in fields else ())
