"""The plan's savings. That they are exact is tested in test_run.py."""

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.engine.plan import compile_plan

GRAPH = Graph(n_layers=3, n_heads=2, has_mlps=True)


def work(*edge_lists, resampling=True, part="steps"):
    plan = compile_plan(tuple(Circuit.of("c", "tiny", GRAPH, edges) for edges in edge_lists), resampling)
    return {step.node.name: (step.n_variants, step.n_early) for step in getattr(plan, part)}


def test_nodes_off_every_path_are_skipped():
    edges = ["input->m0", "m0->logits", "input->m1", "m2->logits"]
    assert work(edges) == work(edges, resampling=False) == {"m0": (1, 0)}
    assert work(edges, part="constants") == {}
    assert work(edges, resampling=False, part="constants") == {"m2": (1, 0)}


def test_only_keys_and_values_need_earlier_positions():
    edges = ["input->m0", "input->m1", "m0->a2.h0<k>", "m1->a2.h0<q>", "a2.h0->logits"]
    assert work(edges) == {"m0": (1, 1), "m1": (1, 0), "a2.h0": (1, 0)}


def test_circuits_share_a_node_until_its_ancestors_differ():
    common = ["input->m0", "m0->m1", "m1->m2", "m2->logits"]
    assert work(common, [*common, "input->m1"]) == {"m0": (1, 0), "m1": (2, 0), "m2": (2, 0)}


def test_connected_size_counts_edges_on_a_path():
    on_path, dead_end, unreached = ["input->m0", "m0->logits"], ["m0->m1"], ["a0.h0->m0", "m2->logits"]
    assert Circuit.of("c", "tiny", GRAPH, on_path + dead_end + unreached).connected_size == 2
