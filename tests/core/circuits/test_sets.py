"""Nodes, positions and set operations, against plain sets of (edge, position) and a plain search for paths."""

import json
import operator
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recgap_core.circuits.baselines import baselines, full, random_like
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError
from tests.strategies import read_circuit, seeds

GRAPH, POSITIONS = Graph(2, 2, has_mlps=True), np.arange(6)
kinds = st.sampled_from(["edge", "placed", "node", "head"])


def draw(seed, kind, graph=GRAPH, density=0.3):
    rng, unit = np.random.default_rng(seed), "edge" if kind == "placed" else kind
    names = [name for name in graph.components(unit) if rng.random() < (density / 3 if kind == "placed" else density)]
    if kind == "placed":
        names += [f"{edge}@{pos}" for edge in graph.edges for pos in range(seed % 4 + 1) if rng.random() < density]
    return Circuit.of(f"c{seed}", "tiny", graph, names, unit), names


def cells(circuit):
    graph = circuit.graph
    return {(f"{graph.sources[s]}->{graph.receivers[r]}", p) for p, r, s in np.argwhere(circuit.kept_at(POSITIONS))}


def listed_cells(names):
    parts = (name.partition("@") for name in names)
    return {(edge, pos) for edge, at, position in parts for pos in ([int(position)] if at else POSITIONS)}


def test_a_node_circuit_keeps_every_edge_from_the_input_and_from_its_nodes():
    circuit = Circuit.of("c", "tiny", GRAPH, ["a0.h1", "m1"], "node")
    assert circuit.edges == [edge for edge in GRAPH.edges if edge.split("->")[0] in ("input", "a0.h1", "m1")]
    assert (circuit.size, circuit.connected_size, (~circuit).components) == (2, 2, ["a0.h0", "m0", "a1.h0", "a1.h1"])


@given(seeds, kinds, kinds)
def test_set_operations_are_those_of_sets(seed, first_kind, second_kind):
    (first, names), (second, _) = draw(seed, first_kind), draw(seed + 1, second_kind)
    view = (lambda each: set(each.components)) if first.unit == second.unit != "edge" else cells
    for operation in (operator.or_, operator.and_, operator.sub):
        assert view(operation(first, second)) == operation(view(first), view(second))
    assert (~~first).key == first.key == (first | first).key
    if first.unit == "edge":
        assert cells(first) == listed_cells(names)
        assert cells(~first) == listed_cells(GRAPH.edges) - listed_cells(names)
        assert (first | ~first).key == full("tiny", GRAPH).key != first.key


@given(seeds, st.sampled_from(["edge", "placed"]), st.booleans(), st.booleans())
def test_pruning_keeps_the_components_on_a_path(seed, kind, causal, parallel):
    circuit, _ = draw(seed, kind, Graph(2, 2, True, parallel, causal), 0.2)
    arcs = set()
    for edge, pos in cells(circuit):
        source, receiver = edge.split("->")
        is_crossing = receiver.endswith(("<k>", "<v>"))
        for later in POSITIONS[pos if causal else 0 :] if is_crossing else [pos]:
            arcs.add(((source, pos), (re.sub("<.>", "", receiver), later), edge))
    reached, needed = {("input", pos) for pos in POSITIONS}, {("logits", pos) for pos in POSITIONS}
    for _ in range(5):
        reached |= {end for start, end, _ in arcs if start in reached}
        needed |= {start for start, end, _ in arcs if end in needed}
    live = {(edge, start[1]) for start, end, edge in arcs if start in reached and end in needed}
    expected = [name for name in circuit.components if listed_cells([name]) & live]
    assert circuit.pruned().components == expected and circuit.connected_size == len(expected)


@given(seeds, kinds, st.booleans())
def test_files_read_back_and_say_format_2_only_where_an_older_release_would_misread(tmp_path_factory, seed, kind, flip):
    circuit, path = draw(seed, kind)[0], tmp_path_factory.mktemp("circuit") / "c.json"
    (circuit := ~circuit if flip else circuit).save(path)
    found = read_circuit(path, "tiny", GRAPH)
    assert (found.key, found.size, found.unit) == (circuit.key, circuit.size, circuit.unit)
    assert json.loads(path.read_text())["format"] == (2 if kind in ("placed", "node") else 1)


def test_keys_tell_positions_apart():
    lists = [["m0->logits"], ["m0->logits@1"], ["m0->logits@2"], ["m0->logits@1", "m0->logits@2"]]
    circuits = [Circuit.of("c", "tiny", GRAPH, names) for names in lists]
    assert len({each.key for each in circuits}) == 4 and [each.size for each in circuits] == [1, 1, 1, 2]
    assert Circuit.of("c", "tiny", GRAPH, lists[0] + lists[1]).key == circuits[0].key


def test_lists_with_an_mlp_are_nodes():
    for given_as in (["a0.h1", "MLP 1", "input"], {"nodes": ["0.1", "m1"]}):
        circuit = read_circuit(given_as, "tiny", GRAPH)
        assert (circuit.unit, circuit.components) == ("node", ["a0.h1", "m1"])


@given(seeds, kinds, st.booleans())
def test_a_random_circuit_has_the_size_and_unit_of_its_model(seed, kind, flip):
    circuit = ~draw(seed, kind)[0] if flip else draw(seed, kind)[0]
    chance = random_like(circuit, seed)
    assert (chance.size, chance.unit, len(chance.exceptions)) == (circuit.size, circuit.unit, len(circuit.exceptions))


def test_baselines_are_added_once_under_names_that_are_free():
    small, large = (Circuit.of(name, "tiny", GRAPH, GRAPH.edges[:n]) for name, n in [("empty", 3), ("b", 9)])
    names = [each.name for each in baselines([small, large, full("tiny", GRAPH)])]
    assert names == ["empty (baseline)", "random, 3 edges", "random, 9 edges"]
    assert [each.name for each in baselines([large, random_like(large)])] == ["full", "empty"]


def test_a_circuit_serves_a_folder_of_the_same_shape_and_no_other(tmp_path):
    circuit, folder = draw(0, "edge")[0], str(tmp_path)
    circuit.save(tmp_path / "c.json")
    for given_as in (circuit, tmp_path / "c.json"):
        assert read_circuit(given_as, folder, GRAPH).key == circuit.key
        with pytest.raises(RecgapError, match="shape"):
            read_circuit(given_as, folder, Graph(3, 2, True))
        with pytest.raises(RecgapError, match="for the model 'tiny'"):
            read_circuit(given_as, "someone/other", GRAPH)
