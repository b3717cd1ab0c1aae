import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError
from tests.strategies import random_circuit, read_circuit, seeds

GPT2 = Graph(12, 12, has_mlps=True)


@pytest.mark.parametrize(
    ("graph", "n_edges"),
    [(GPT2, 32491), (Graph(4, 8, False), 1281), (Graph(7, 4, True), 1520), (Graph(2, 4, True), 110)],
)
def test_graphs_have_their_published_sizes(graph, n_edges):
    assert len(set(graph.edges)) == n_edges


def test_head_circuit_keeps_the_input_and_the_mlps():
    circuit = Circuit.of("c", "tiny", Graph(1, 2, True), ["a0.h1"], "head")
    into_head = {f"input->a0.h1<{port}>" for port in "qkv"}
    assert set(circuit.edges) == into_head | {"input->m0", "a0.h1->m0", "input->logits", "a0.h1->logits", "m0->logits"}
    assert circuit.size == 1


@given(seeds, st.sampled_from(["edge", "head"]))
def test_saved_circuit_reads_back(tmp_path_factory, seed, unit):
    graph, path = Graph(3, 2, True), tmp_path_factory.mktemp("circuit") / "mine.json"
    circuit = random_circuit(graph, np.random.default_rng(seed), 0.4, unit).restoring(graph.receivers[: seed % 3])
    circuit.save(path)
    found = read_circuit(path, "tiny", graph)
    assert (found.name, found.size, found.unit, found.key) == ("mine", circuit.size, unit, circuit.key)


def test_case_spacing_repeats_and_a_byte_order_mark_do_not_matter(tmp_path):
    content = {"Model": "openai-community/GPT2", "Edges": ["Input -> A0.H1<Q>", "m0->logits", "m0->logits"]}
    (tmp_path / "c.json").write_text(json.dumps(content), encoding="utf-8-sig")
    assert read_circuit(tmp_path / "c.json", "gpt2", GPT2).edges == ["input->a0.h1<q>", "m0->logits"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"edges": ["m12->logits"]}', "unknown edge 'm12->logits'.*12 layers.*no source 'm12'"),
        ('{"edges": ["input->a0.h12<q>"]}', "no receiver"),
        ('{"edges": ["input->a0.h1"]}', "<q>, <k> or <v>"),
        ('{"edges": ["m3->a3.h0<q>"]}', "impossible edge.*m3 is not upstream"),
        ('{"edges": ["a3.h1->a3.h0<v>"]}', "impossible edge"),
        ('{"edges": ["m3"]}', "not an edge"),
        ('{"heads": ["a12.h0"]}', "unknown head"),
        ('{"edges": [], "model": "distilgpt2"}', "for the model 'distilgpt2', not 'gpt2'"),
        ('{"edges": [], "format": 3}', "upgrade"),
        ('{"edges": ["m0->logits@-1"]}', "whole number, counted from 0"),
        ('{"edges": ["m0->logits@99999"]}', "past position 3075"),
        ('{"nodes": ["m0@3"]}', "only edges take positions"),
        ('{"nodes": ["m0"], "heads": ["a0.h0"]}', "together"),
        ('{"edges": [], "shape": {"layers": 6}}', "of the shape"),
        ('{"edges": [["input", "m0"]]}', "list of names"),
        ('{"unit": "head", "heads": ["a0.h0"], "edges": []}', "different circuits"),
        ("[]", "JSON object"),
        ('{"edges": [', "not JSON"),
    ],
)
def test_bad_file_gets_one_line_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(RecgapError, match=f"^.*bad.json.*{cause}.*$"):
        read_circuit(tmp_path / "bad.json", "gpt2", GPT2)
