"""Scores choose the circuit that they should, or none."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import recgap_core as recgap
from tests.core.circuits.formats.test_reading import CFG, EDGES, GRAPH, SCORES, prune_scores
from tests.strategies import read_circuit, seeds

TASK = recgap.load_task("interpbench-93-replica", n_prompts=8)
THREE = {"input->a0.h1<k>", "a0.h1->m0", "m0->a1.h2<v>"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(content, **options):
        path = tmp_path_factory.getbasetemp() / "scores.txt"
        path.write_text(content) if isinstance(content, str) else torch.save(content, path)
        return set(read_circuit(path, "tiny", GRAPH, **options).components)

    return read


@given(
    seeds,
    st.sampled_from(["score", "Weight", "IMPORTANCE"]),
    st.sampled_from(["kept", "Keep", "in graph"]),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from(["%.4f", "%.2e", "%+g"]),
    st.sampled_from([("true", "FALSE"), ("1", "0"), ("yes", "No")]),
)
def test_a_table_however_it_is_written(read, seed, score, kept, separator, decimal, style, flags):
    rng = np.random.default_rng(seed)
    values = [(style % (value / 8)).replace(".", decimal) for value in SCORES.values()]
    table = pd.DataFrame({"Edge": list(SCORES), score: values, kept: [flags[edge not in THREE] for edge in SCORES]})
    text = table.iloc[rng.permutation(4), rng.permutation(3)].to_csv(sep=separator, index=bool(seed % 2))
    assert read(text) == THREE
    assert read(text, size=2, ranking="signed") == {"input->a0.h1<k>", "m0->a1.h2<v>"}


def test_an_unknown_column_must_be_named_or_waved_away(read):
    text = pd.DataFrame({"edge": list(SCORES), "eap": map(abs, SCORES.values())}).to_csv(index=False)
    with pytest.raises(recgap.RecgapError, match="no column for 'score', 'kept', and recgap does not know 'eap'"):
        read(text, size=3)
    assert read(text, size=3, columns="score=eap") == THREE and read(text, columns="kept=none") == EDGES


def node_importance(key):
    empty = torch.zeros(9, 21)
    return {
        "cfg": CFG,
        "edges_in_graph": empty.bool(),
        "edges_scores": empty,
        "nodes_in_graph": empty[:, 0].bool(),
        key: empty + 1,
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("edge,score\ninput->m0,nan\nm0->m1,1\nm1->logits,2", "'input->m0' is NaN"),
        ("edge,score\ninput->m0,\nm0->m1,1\nm1->logits,2", "'input->m0' is NaN or empty"),
        ("edge,score\ninput->m0,0\nm0->m1,0\nm1->logits,0", "3 of its scores are 0"),
        ("edge,score\ninput->m0,inf\nm0->m1,inf\nm1->logits,inf\nm0->logits,1", "3 of its scores are inf"),
        ("edge;score\ninput->m0;1,250\nm0->m1;900", "ambiguous"),
        ("edge,score\ninput->m0,1\ninput->m0,2\nm0->m1,3", "listed twice"),
        ("a0.h1,0.2\na1.h2,0.1", "no header"),
        (prune_scores() | {"blocks.0.hook_mlp_in": torch.full([4], torch.nan)}, "'input->m0' is NaN"),
        (json.dumps({"cfg": CFG, "edges": {edge: {"score": 0, "in_graph": False} for edge in EDGES}}), "all zero"),
        (node_importance("nodes_scores"), "scores nodes or neurons"),
        (node_importance("neurons_scores"), "scores nodes or neurons"),
    ],
)
def test_scores_that_would_choose_at_random_are_refused(read, content, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        read(content, size=2, ranking="absolute")


def test_a_size_cuts_scores_in_memory():
    options = {"size": 3, "ranking": "absolute"}
    for scores in (SCORES, pd.Series(SCORES)):
        assert set(recgap.load_circuit(scores, TASK, **options).edges) == THREE
        assert recgap.score(scores, TASK, **options)["size"].eq(3).all()
    assert set(recgap.load_circuit({edge: np.bool_(edge in THREE) for edge in SCORES}, TASK).edges) == THREE


@pytest.mark.parametrize(
    ("method", "settings"), [("eap", {}), ("eap", {"ranking": "signed"}), ("edge-sp", {"steps": 20}), ("acdc", {})]
)
def test_a_discovery_keeps_its_ranking_when_it_is_cut_saved_or_exported(method, settings, tmp_path):
    found = recgap.discover(TASK, method, size=30, **settings)
    found.save(tmp_path / "saved.json")
    recgap.export_eap_ig(found, TASK, tmp_path / "direct.json")
    recgap.export_eap_ig(tmp_path / "saved.json", TASK, tmp_path / "converted.json")
    recgap.export_eap_ig(found.circuit, TASK, tmp_path / "bare.json")
    for size in (12, 30):
        expected = set(found.scores["component"][:size])
        for source in (found, tmp_path / "saved.json"):
            assert set(recgap.load_circuit(source, TASK, size=size).edges) == expected
        for name, strength in product(["direct", "converted", "bare"][: 2 + (size == 30)], (abs, float)):
            assert top_as_mib_takes_it(tmp_path / f"{name}.json", size, strength) == expected
    assert read_circuit(tmp_path / "direct.json", TASK.name, TASK.graph).key == found.circuit.key


def top_as_mib_takes_it(path, size, strength):
    """An edge that is not listed scores 0, in float32, and the flags play no part."""
    listed = json.loads(path.read_text())["edges"]
    scores = {edge: strength(np.float32(listed.get(edge, {"score": 0})["score"])) for edge in TASK.graph.edges}
    return set(sorted(scores, key=scores.get, reverse=True)[:size])


def test_edge_prunings_pairs(read):
    pairs = [
        ["tok_embeds", "a0.h1.k"],
        ["pos_embeds", "a0.h1.k"],
        ["a0.h1", "m0"],
        ["m0", "a1.h2.v"],
        ["a1.h2", "resid_post"],
    ]
    assert read(json.dumps(pairs)) == EDGES


def test_an_export_does_not_pass_over_unknown_flags(tmp_path):
    (tmp_path / "c.csv").write_text("edge,score,active\ninput->m0,2,true\nm0->m1,1,false\n")
    with pytest.raises(recgap.RecgapError, match="no column for 'kept'"):
        recgap.export_eap_ig(tmp_path / "c.csv", TASK, tmp_path / "out.json")
