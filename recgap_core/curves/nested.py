"""The circuits of a curve: the strongest so many components of each ranking."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from recgap_core.circuits.baselines import random_order
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.formats.listing import Listing
from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError, about, note

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)  # MIB's


class Point(NamedTuple):
    name: str
    size: int  # before any pruning
    share: float  # of all components; NaN for a circuit that stands alone
    circuit: Circuit
    ranking: str = ""


def points(
    listings: Mapping[str, Listing],
    model: str,
    graph: Graph,
    ranking: str | None,
    sizes: Sequence[int] | None,
    is_mib: bool,
    chance: str | None,
) -> list[Point]:
    """Each ranking at each size, a random one called `chance`, and each listing that has no scores as it is."""
    scored = {name: listing for name, listing in listings.items() if listing.scores is not None}
    if not scored:
        raise RecgapError("a curve needs a ranking: a file, a discovery or an array with a score for each component")
    first, universe = next(iter(scored.values())), _universe(scored, graph)
    if is_mib and (first.unit != "edge" or universe[-1] >= len(graph.edges)):
        raise RecgapError("the convention mib is for rankings of edges without positions")
    steps, orders = _steps(sizes, len(universe), is_mib), {}
    for name, listing in scored.items():
        with about(name):
            orders[name] = _order(name, listing, ranking, universe, [size for size, _ in steps], is_mib)
    if chance:
        orders[chance] = universe[random_order(len(universe))], ""

    found = []
    for name, (order, used) in orders.items():
        for size, share in steps:
            marks = np.zeros(universe[-1] + 1, dtype=bool)
            marks[order[:size]] = True
            circuit = Circuit.listed(name, model, graph, first.unit, marks)
            found.append(Point(name, size, share, circuit.pruned() if is_mib else circuit, used))
    for name in (name for name in listings if name not in scored):
        circuit = listings[name].circuit(name, model, graph)
        found.append(Point(name, circuit.size, np.nan, circuit.pruned() if is_mib else circuit))
    return found


def _universe(scored: Mapping[str, Listing], graph: Graph) -> Int[np.ndarray, " component"]:
    """The components that the rankings choose among: with positions, every edge at each position that has a score."""
    universes = []
    for listing in scored.values():
        rows = np.asarray(listing.scores).reshape(-1, len(graph.components(listing.unit)))
        universes.append(np.flatnonzero(np.repeat(~np.isnan(rows).all(axis=1), rows.shape[1])))
    units = {listing.unit for listing in scored.values()}
    if len(units) > 1 or not all(np.array_equal(each, universes[0]) for each in universes):
        raise RecgapError("the rankings differ in their unit or their positions, so their sizes cannot be compared")
    if not len(universes[0]):
        raise RecgapError("every score is NaN or empty")
    return universes[0]


def _steps(sizes: Sequence[int] | None, n_components: int, is_mib: bool) -> list[tuple[int, float]]:
    if is_mib:
        return [(int(share * n_components), share) for share in SHARES]
    if sizes is None:
        sizes = [max(1, int(share * n_components)) for share in SHARES]
    if (largest := max(sizes)) > n_components:
        raise RecgapError(f"the size {largest:,} is beyond the graph's {n_components:,} components")
    return [(size, size / n_components) for size in sorted(set(sizes))]


def _order(
    name: str,
    listing: Listing,
    ranking: str | None,
    universe: Int[np.ndarray, " component"],
    sizes: Sequence[int],
    is_mib: bool,
) -> tuple[Int[np.ndarray, " component"], str]:
    """With the ranking that it used. Says where the scores leave the choice open."""
    scores = np.asarray(listing.scores)[universe]
    if is_mib and listing.is_attribution:  # EAP-IG gives 0 to the edges that a file does not list
        scores = np.where(np.isnan(scores), 0, scores)
    order, strengths, used = replace(listing, scores=scores).ranked(ranking)
    if strengths[0] == strengths[-1]:
        raise RecgapError("its scores are all alike, so any order would be arbitrary")
    strengths = np.where(np.isnan(strengths), -np.inf, strengths)
    if tied := [f"{size:,}" for size in sizes if 0 < size < len(order) and strengths[size - 1] == strengths[size]]:
        note(f"{name}: scores tie or are missing at the sizes {'; '.join(tied)}, and those nearer the logits are kept")
    return universe[order], used or "absolute"
