"""Our own circuit files, which `Circuit.save` and `Discovery.save` write."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recgap_core.circuits.circuit import FILE_FORMATS, same_model
from recgap_core.circuits.formats.listing import Listing, Request, from_names, from_values
from recgap_core.circuits.graph import UNITS
from recgap_core.errors import RecgapError, require_known


def from_fields(fields: Mapping[str, Any], request: Request) -> Listing:
    model, graph = request.model, request.graph
    if fields.get("format", 1) not in FILE_FORMATS:
        raise RecgapError(f"format {fields['format']!r} is not one that this release reads; upgrade recgap")
    if not same_model(str(fields.get("model", model)), model):
        raise RecgapError(f"the circuit is for the model {fields['model']!r}, not {model!r}")
    if isinstance(shape := fields.get("shape"), dict) and shape != graph.shape:
        raise RecgapError(f"the circuit is for a model of the shape {shape}, and {model!r} has {graph.shape}")
    present = [unit for unit in UNITS if f"{unit}s" in fields]
    require_known("unit", unit := fields.get("unit", [*present, "edge"][0]), UNITS)
    if "edge" not in present and len(present) > 1:
        raise RecgapError('it has both "nodes" and "heads"; list the heads and the MLPs together, as "nodes"')
    if isinstance(values := fields.get(f"{unit}s"), dict):
        return from_values(values, graph, unit)

    def names(key: str) -> list[str]:
        if not isinstance(fields.get(key), list) or not all(isinstance(item, str) for item in fields[key]):
            raise RecgapError(f'expected a JSON object whose "{key}" is a list of names')
        return fields[key]

    listing = from_names(names(f"{unit}s"), graph, unit)
    if unit != "edge" and "edges" in fields:
        nodes, edges = (each.circuit("", model, graph) for each in (listing, from_names(names("edges"), graph, "edge")))
        if nodes.key != edges.key:
            raise RecgapError(f'its "{unit}s" and its "edges" describe different circuits; remove one of them')
    restored, exceptions = (names(key) if key in fields else () for key in ("restored", "except"))
    listing = replace(listing, restored=restored, exceptions=exceptions)
    if not (request.is_cut or request.keeps_scores) or not (scores := fields.get("scores")):
        return listing
    scored = from_values(
        scores if isinstance(scores, dict) else dict(zip(names(f"{unit}s"), scores, strict=True)), graph, unit
    )
    listing = replace(listing, scores=scored.scores, not_a_number=scored.not_a_number)
    is_discovered = isinstance(fields.get("provenance"), dict) and "connected_size" in fields["provenance"]
    return ranked_as_discovered(listing, fields["provenance"]) if is_discovered else listing


def ranked_as_discovered(listing: Listing, settings: Mapping[str, Any]) -> Listing:
    return replace(listing, ranking=settings.get("ranking", "signed"), is_attribution="ranking" in settings)
