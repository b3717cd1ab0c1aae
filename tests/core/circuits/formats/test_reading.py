"""Each tool's files are written here from its own description, without recgap's orderings."""

import json
import pickle
import sys
from collections import OrderedDict
from types import ModuleType

import numpy as np
import pytest
import torch

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.formats.eap_ig import write_json
from recgap_core.circuits.formats.listing import Listing
from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError
from tests.strategies import read_circuit

GRAPH = Graph(n_layers=2, n_heads=3, has_mlps=True)
CFG = {"n_layers": 2, "n_heads": 3, "parallel_attn_mlp": False, "d_model": 12}
SCORES = {"input->a0.h1<k>": 4.0, "a0.h1->m0": -3.0, "m0->a1.h2<v>": 2.0, "a1.h2->logits": 1.0}
EDGES = set(SCORES)
AS_HOOKS = [
    ("blocks.0.hook_k_input", (None, None, 1), "blocks.0.hook_resid_pre", (None,)),
    ("blocks.0.attn.hook_k", (None, None, 1), "blocks.0.hook_k_input", (None, None, 1)),
    ("blocks.0.hook_mlp_in", (None,), "blocks.0.attn.hook_result", (None, None, 1)),
    ("blocks.1.hook_v_input", (None, None, 2), "blocks.0.hook_mlp_out", (None,)),
    ("blocks.1.attn.hook_v", (None, None, 2), "blocks.1.hook_v_input", (None, None, 2)),
    ("blocks.1.hook_resid_post", (None,), "blocks.1.attn.hook_result", (None, None, 2)),
    ("blocks.1.hook_q_input", (None, None, 0), "blocks.0.hook_mlp_out", (None,)),  # its port is not linked
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="c.json", graph=GRAPH, **options):
        path = tmp_path / name
        if name.endswith((".pt", ".pth", ".pkl")) and not isinstance(content, bytes):
            torch.save(content, path)
        else:
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return set(read_circuit(path, "tiny", graph, **options).components)

    return read


def eap_ig(flag, listed=GRAPH.edges, **extra):
    edges = {edge: {"score": SCORES.get(edge, 0.0), "in_graph": flag(edge)} for edge in listed}
    return {"cfg": CFG, "nodes": {name: {"in_graph": True} for name in GRAPH.sources}, "edges": edges} | extra


def prune_scores():
    widths = {0: (1, 4), 1: (5, 8)}
    scores = {"blocks.1.hook_resid_post": torch.zeros(9)}
    for layer, (before_heads, before_mlp) in widths.items():
        scores |= {f"blocks.{layer}.hook_{port}_input": torch.zeros(3, before_heads) for port in "qkv"}
        scores[f"blocks.{layer}.hook_mlp_in"] = torch.zeros(before_mlp)
    scores["blocks.0.hook_k_input"][1, 0], scores["blocks.0.hook_mlp_in"][2] = torch.inf, -3
    scores["blocks.1.hook_v_input"][2, 4], scores["blocks.1.hook_resid_post"][7] = 2, 1
    return scores


def test_eap_ig_json_of_every_age(read):
    assert read(eap_ig(EDGES.__contains__)) == EDGES
    old = {"cfg": {"n_layers": 2, "n_heads": 3, "d_model": 768}, "nodes": dict.fromkeys(GRAPH.sources, True)}
    assert read(eap_ig(lambda edge: True, listed=EDGES, neurons=None, **old)) == EDGES


@pytest.mark.parametrize("flag", [False, True])
def test_scores_alone_need_a_size_and_a_ranking(read, flag):
    content = eap_ig(lambda edge: flag)
    with pytest.raises(RecgapError, match="--size"):
        read(content)
    with pytest.raises(RecgapError, match="--ranking"):
        read(content, size=2)
    assert read(content, size=2, ranking="absolute") == {"input->a0.h1<k>", "a0.h1->m0"}
    assert read(content, size=2, ranking="signed") == {"input->a0.h1<k>", "m0->a1.h2<v>"}
    assert len(read(content, size=9, ranking="signed")) == 9


def test_eap_ig_tensors(read):
    flags = torch.zeros(9, 21, dtype=torch.bool)
    flags[0, 1 * 3 + 1] = flags[2, 9] = flags[4, 10 + 2 * 3 + 2] = flags[7, 20] = True
    flags[8, 0] = True  # impossible, as after node-level selection
    content = {"cfg": CFG, "edges_in_graph": flags, "edges_scores": flags.float(), "nodes_in_graph": flags.any(dim=1)}
    assert read(content, "c.pt") == EDGES
    assert read(content, "c.pt", Graph(2, 3, has_mlps=False)) == {"input->a0.h1<k>", "a1.h2->logits"}


def test_an_attention_only_model_ignores_mlp_entries(read):
    assert read(eap_ig(EDGES.__contains__), graph=Graph(2, 3, has_mlps=False)) == {"input->a0.h1<k>", "a1.h2->logits"}


def test_auto_circuits_names_and_prune_scores(read):
    names = ["Resid Start->A0.1.K", "A0.1->MLP 0", "MLP 0->A1.2.V", "A1.2->Resid End"]
    assert read(names) == read("\n".join(names), "c.txt") == read(dict.fromkeys(names, 0.5), size=4) == EDGES
    assert read(["MLP 0->A1.2"]) == {f"m0->a1.h2<{port}>" for port in "qkv"}
    assert read({"task": {"algorithm": prune_scores()}}, "c.pkl", size=4, ranking="absolute") == EDGES


def test_auto_circuits_token_specific_scores_and_masks(read):
    scores = {hook: torch.stack([*torch.zeros(2, *each.shape), each]) for hook, each in prune_scores().items()}
    scores["blocks.1.hook_q_input"][0, 1, 3] = 0.5
    expected = {f"{edge}@2" for edge in EDGES} | {"a0.h2->a1.h1<q>@0"}
    assert read(scores, "c.pkl", size=5, ranking="absolute") == expected
    assert read({hook: each != 0 for hook, each in scores.items()}, "c.pkl") == expected
    assert read(["MLP 0->A1.2@3", "A0.1->A1.0.K@0"]) == {"a0.h1->a1.h0<k>@0", *(f"m0->a1.h2<{p}>@3" for p in "qkv")}


def test_acdcs_subgraph_and_edge_list(read, monkeypatch):
    absent = ("blocks.1.hook_resid_post", (None,), "blocks.0.hook_mlp_out", (None,))
    assert read(OrderedDict(dict.fromkeys(AS_HOOKS, True) | {absent: False}), "c.pth") == EDGES

    module = ModuleType("acdc.TLACDCEdge")
    module.TorchIndex = type("TorchIndex", (), {"__module__": module.__name__})

    def index(numbers):
        made = module.TorchIndex()
        made.hashable_tuple, made.as_index = numbers, tuple(slice(None) if n is None else n for n in numbers)
        return made

    with monkeypatch.context() as patch:
        for name in ("acdc", module.__name__):
            patch.setitem(sys.modules, name, module)
        data = pickle.dumps([((a, index(b), c, index(d)), 0.5) for a, b, c, d in AS_HOOKS])
    assert read(data, "edges.pkl") == EDGES


@pytest.mark.parametrize(
    "text",
    ["a0.h1\na1.h2", "0.1, 1.2  # movers", '\ufeffMy circuit;\r\n\r\nHeads;\r\nL0H1;\r\n"A1.2";', "[[0, 1], [1, 2]]"],
)
def test_plain_lists_of_heads(read, text):
    assert read(text, "c.txt") == {"a0.h1", "a1.h2"}


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickles_code_is_run(read, tmp_path):
    for content in (pickle.dumps(Payload(tmp_path / "ran")), {"edges": Payload(tmp_path / "ran")}):
        with pytest.raises(RecgapError, match="runs no pickle's code|objects other than plain data"):
            read(content, "c.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (eap_ig(EDGES.__contains__, cfg=CFG | {"parallel_attn_mlp": True}), "c.json", "parallel_attn_mlp True"),
        (eap_ig(EDGES.__contains__, neurons={"m0": [True, False]}), "c.json", "some neurons"),
        (prune_scores() | {"blocks.0.hook_mlp_in": torch.zeros(7, 4)}, "c.pkl", "same number of positions"),
        ({"blocks.0.hook_mlp_in": torch.zeros(13)}, "c.pkl", "has 13 sources"),
        ({"ioi": {}, "docstring": {}}, "c.pkl", "several results"),
        ({"edges_in_graph": 3}, "c.pt", "not laid out as any circuit"),
        (b"PK\x03\x04 cut short", "c.pt", "not a saved circuit"),
        ("my circuit\ninput->m0", "c.txt", "'my circuit' is not an edge"),
        ("\n", "c.txt", "lists no edges"),
    ],
)
def test_bad_file_names_its_cause(read, content, name, cause):
    with pytest.raises(RecgapError, match=cause):
        read(content, name)


def test_export_has_what_eap_igs_reader_needs_and_reads_back(tmp_path):
    circuit = Circuit("c", "tiny", GRAPH, "edge", np.random.default_rng(0).random(len(GRAPH.edges)) < 0.3)
    write_json(circuit, Listing("edge", circuit.members), 12, tmp_path / "c.json")
    content = json.loads((tmp_path / "c.json").read_text())
    assert content["cfg"] == CFG and all(node.keys() == {"in_graph"} for node in content["nodes"].values())
    assert all(edge.keys() == {"score", "in_graph"} for edge in content["edges"].values())
    assert read_circuit(tmp_path / "c.json", "tiny", GRAPH).key == circuit.key


def test_a_table_with_more_columns(read):
    rows = [f"{index};{edge};{score};{score > 0};why" for index, (edge, score) in enumerate(SCORES.items())]
    text = "\n".join(["My edges", ";Edge;Score;Kept;note", *rows])
    assert read(text, "c.csv") == EDGES - {"a0.h1->m0"}
    assert read(text, "c.csv", size=2, ranking="absolute") == {"input->a0.h1<k>", "a0.h1->m0"}
    with pytest.raises(RecgapError, match="more cells than the header"):
        read("edge,score\ninput->m0,0,5", "c.csv")
