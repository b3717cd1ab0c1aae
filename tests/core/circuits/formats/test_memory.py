"""Scores in memory, laid out from each tool's own description."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import recgap_core as recgap
from recgap_core.arguments import Loader
from tests.core.circuits.formats.test_reading import CFG, EDGES, GRAPH, SCORES, prune_scores

TASK = SimpleNamespace(checkpoint=SimpleNamespace(name="tiny"), graph=GRAPH, reference=None)
THREE = EDGES - {"a1.h2->logits"}
SOURCES = ["input", "a0.h0", "a0.h1", "a0.h2", "m0", "a1.h0", "a1.h1", "a1.h2", "m1"]
COLUMNS = [
    *(name for n in (0, 1) for name in [*(f"a{n}.h{head}<{port}>" for port in "qkv" for head in range(3)), f"m{n}"]),
    "logits",
]
MATRIX = torch.tensor([[SCORES.get(f"{source}->{receiver}", 0) for receiver in COLUMNS] for source in SOURCES])
MATRIX[8, 0] = 9  # impossible
TABLE = pd.DataFrame(
    [(*edge.split("->"), edge, score) for edge, score in SCORES.items()], columns=[*"uv", "e", "score"]
)


@dataclass(frozen=True)
class Edge:
    """auto-circuit's, whose name leaves out its position."""

    name: str
    seq_idx: int | None = None


def eap_ig_graph(in_graph=MATRIX > 99, **more):
    return SimpleNamespace(cfg=CFG, edges={}, scores=MATRIX, in_graph=in_graph, nodes_in_graph=in_graph.any(1), **more)


def components(given, **options):
    """As `score` takes it: alone, in a list, and by name."""
    (alone,), (listed,), (named,) = (Loader(TASK, **options).all(each)[0] for each in (given, [given], {"c": given}))
    assert alone.key == listed.key == named.key
    return set(alone.components)


LAYOUTS = {
    "tensors of one number": {edge: torch.tensor(score) for edge, score in SCORES.items()},
    "table": TABLE[["e", "score"]].rename(columns={"e": "Edge"}).assign(note="#1, maybe"),
    "indexed table": TABLE.set_index("e")[["score"]],
    "series by both ends": TABLE.set_index(["u", "v"])["score"],
    "table by both ends": TABLE.set_index(["u", "v"])[["score"]],
    "labelled matrix": pd.DataFrame(MATRIX, SOURCES, COLUMNS).iloc[::-1, ::-1],
    "bare frame": pd.DataFrame(MATRIX),
    "array": MATRIX.numpy(),
    "tensor": MATRIX.to(torch.bfloat16).requires_grad_(),
    "graph": eap_ig_graph(nodes_scores=None),
    "older graph": SimpleNamespace(
        cfg=CFG, edges={edge: SimpleNamespace(score=SCORES.get(edge), in_graph=True) for edge in GRAPH.edges}
    ),
    "loaded file": {"cfg": CFG, "edges_scores": MATRIX, "edges_in_graph": MATRIX > 99},
    "prune scores": prune_scores(),
    "edge objects": {Edge(edge): score for edge, score in SCORES.items()},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_size_takes_the_strongest(layout):
    assert components(LAYOUTS[layout], size=3, ranking="absolute") == THREE
    assert components(LAYOUTS[layout], size=3, ranking="signed") == EDGES - {"a0.h1->m0"}


def test_masks_and_sets_need_no_size():
    for given in (MATRIX != 0, (MATRIX != 0).numpy(), eap_ig_graph(MATRIX != 0), set(map(Edge, EDGES))):
        assert components(given) == EDGES
    assert components({Edge("A0.1->MLP 0", 2), Edge("MLP 0->Resid End")}) == {"a0.h1->m0@2", "m0->logits"}
    assert recgap.load_circuit([("tok_embeds", "a0.h1.k")], TASK).edges == ["input->a0.h1<k>"]


def test_heads_by_layer():
    scores = np.array([[0, 3, 1], [2, 0, 0]])
    for given in (scores, dict(np.ndenumerate(scores))):
        assert components(given, size=2) == {"a0.h1", "a1.h0"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (MATRIX.T, r"has the shape \(21, 9\);.* are \(9, 21\)"),
        (MATRIX.where(MATRIX != 4, torch.nan), "'input->a0.h1<k>' is NaN"),
        (TABLE, "none of the columns u, v, e, score is 'edge'"),
        (pd.Series([1, 2, 3], ["input->m0", "input->m0", "m0->m1"]), "'input->m0' is listed twice"),
        (pd.DataFrame(1, ["input", "m7"], ["logits"]), "no source or receiver 'm7'"),
        (eap_ig_graph(MATRIX != 0, neurons_in_graph=torch.eye(9, 12).bool()), "only some neurons"),
        (SimpleNamespace(cfg=CFG), "a SimpleNamespace is not a circuit"),
    ],
)
def test_what_would_be_misread_is_refused(given, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        components(given, size=2, ranking="absolute")
