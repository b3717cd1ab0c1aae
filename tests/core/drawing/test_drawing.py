import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recgap_core as recgap
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.drawing.circuit import draw_circuit
from recgap_core.drawing.links import edge_groups, ranked_links
from recgap_core.drawing.picture import BLUE, ORANGE
from recgap_core.drawing.roles import Roles
from recgap_core.drawing.verb import draw
from tests.strategies import random_circuit, seeds

GRAPH = Graph(3, 3, has_mlps=True)
NODES = [*GRAPH.sources, "logits"]


def texts(picture):
    return ["".join(each.itertext()) for each in ElementTree.fromstring(picture.svg).findall(".//{*}text")]


@given(seeds)
def test_links_merge_ports_count_every_edge_and_come_strongest_first(seed):
    rng = np.random.default_rng(seed)
    first, second = (random_circuit(GRAPH, rng, 0.2) for _ in range(2))
    strengths, own, other = rng.normal(size=len(GRAPH.edges)), set(first.edges), set(second.edges)
    links = ranked_links(first, edge_groups(first, second), strengths)
    for group, edges in enumerate([own - other, other - own, own & other]):
        expected = {}
        for edge in edges:
            expected.setdefault(re.sub("<.>", "", edge), []).append(abs(strengths[GRAPH.edges.index(edge)]))
        found = [(f"{NODES[link.source]}->{NODES[link.target]}", link.n_edges) for link in links if link.group == group]
        assert found == [(name, len(expected[name])) for name in sorted(expected, key=lambda n: -sum(expected[n]))]


@settings(max_examples=8)
@given(seeds, st.sampled_from(["edge", "node", "head"]), st.sampled_from([0, 0.02, 0.5, 1]))
def test_any_pair_fits_a_phone_with_its_layers_in_order(seed, unit, density):
    graph, rng = Graph(6, 12, has_mlps=True), np.random.default_rng(seed)
    members = rng.random((2, len(graph.components(unit)))) < density
    figure = draw_circuit(*(Circuit("c", "tiny", graph, unit, each) for each in members)).figure
    heights = {text.get_text(): text.get_position()[1] for text in figure.axes[0].texts}
    stages = {f"MLP {n.layer}" if n.head is None else f"{n.layer}.{n.head}": n.stage for n in graph.nodes}
    stages |= {"input": -1, "logits": 99}
    drawn = sorted((heights[name], stage) for name, stage in stages.items() if name in heights)
    assert [stage for _, stage in drawn] == sorted(stage for _, stage in drawn) and len(drawn) >= 2
    assert 9 * 340 / (72 * figure.get_figwidth()) >= 8.5  # pixels of a label on a phone


def test_a_pair_colours_what_differs_and_any_name_stays_text():
    shared = ["input->a0.h1<q>", "input->a0.h1<v>", "a0.h1->logits"]
    first = Circuit.of("回路 <b>$x^$", "tiny", GRAPH, [*shared, "a0.h1->m2", "m2->logits"])
    second = Circuit.of("b", "tiny", GRAPH, [*shared, "input->logits@2"])
    picture = draw_circuit(first, second, roles=Roles({"a0.h1": "induction"}, "Someone 2020"))
    key = ["only 回路 <b>$x^$: 2 of 2 edges", "only b: 1 of 1 edges", "both: 3 of 3 edges"]
    assert set(texts(picture)) > {*key, "0.1", "induction", "MLP 2"} and "Someone 2020" in " ".join(texts(picture))
    inks = {text.get_text(): text.get_color() for text in picture.figure.axes[0].texts}
    assert (inks["MLP 2"], inks["0.1"]) == (BLUE, "black") and ORANGE.lower() in picture.svg
    assert "<b>" not in picture._repr_html_()


def test_the_verb_draws_the_link_that_eap_finds_strongest(tmp_path):
    task = recgap.load_task("interpbench-93-replica", n_prompts=16)
    scores = recgap.discover(task, "eap", n_prompts=16).scores
    strongest = scores["score"].abs().groupby(scores["component"].str.replace("<.>", "", regex=True)).sum().idxmax()
    picture = draw("full", task, links=1, out=tmp_path / "c.svg")
    labels = {re.sub(r"^a|h(?=\d)", "", re.sub("^m", "MLP ", end)) for end in strongest.split("->")}
    assert {text for text in texts(picture) if re.fullmatch(r"input|logits|MLP \d+|\d+\.\d+", text)} == labels | {
        "input",
        "logits",
    }
    assert (tmp_path / "c.svg").read_text("utf-8") == picture.svg
    for circuits, options, cause in [
        (["full", "empty", "reference"], {}, "not 3"),
        ("full", {"out": tmp_path / "c.json"}, "kind of picture"),
        ("full", {"links": 1000}, "at most 300"),
    ]:
        with pytest.raises(recgap.RecgapError, match=cause):
            draw(circuits, task, **options)
