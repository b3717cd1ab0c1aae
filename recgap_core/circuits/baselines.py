"""What a circuit is held against: the whole model, nothing, and chance."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.stable import random_stream


def full(model: str, graph: Graph) -> Circuit:
    return Circuit("full", model, graph, "edge", np.ones(len(graph.edges), dtype=bool))


def empty(model: str, graph: Graph) -> Circuit:
    return Circuit("empty", model, graph, "edge", np.zeros(len(graph.edges), dtype=bool))


def random_order(n_components: int, seed: int = 0) -> Int[np.ndarray, " component"]:
    return random_stream("random baseline", seed).permutation(n_components)


def random_like(circuit: Circuit, seed: int = 0) -> Circuit:
    """As many components, drawn uniformly. With one seed, a larger draw holds every smaller one.

    Edges with positions are drawn among those up to the circuit's last position.
    """
    like, rows = circuit.rows, np.zeros_like(circuit.rows)
    rows[0, random_order(rows.shape[1], seed)[: like[0].sum()]] = True
    order = random_order(rows[1:].size, seed)
    for is_whole in (False, True):
        drawn = order[rows[0, order % rows.shape[1]] == is_whole][: like[1:, like[0] == is_whole].sum()]
        rows[1:].flat[drawn] = True
    return Circuit("random", circuit.model, circuit.graph, circuit.unit, rows.ravel())


def baselines(circuits: Sequence[Circuit]) -> list[Circuit]:
    """The whole model, the empty circuit, and a random one of each size: those that are not among the circuits."""
    ends = [make(circuits[0].model, circuits[0].graph) for make in (full, empty)]
    sized = {(each.size, each.unit): each for each in circuits if each.key not in {end.key for end in ends}}
    chance = [
        random_like(each).named("random" if len(sized) == 1 else f"random, {size:,} {unit}s")
        for (size, unit), each in sized.items()
    ]
    given, names = {(each.name, each.key) for each in circuits}, {each.name for each in circuits}
    wanted = (each for each in ends + chance if (each.name, each.key) not in given)
    return [each.named(f"{each.name} (baseline)") if each.name in names else each for each in wanted]


def with_baselines(circuits: Sequence[Circuit]) -> list[Circuit]:
    return [*circuits, *baselines(circuits)]
