"""The loader and the engine together, against TransformerLens's own edge ablation."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import FaithfulnessConfig, Node, faithfulness
from transformers import AutoTokenizer

from recgap_core.circuits.graph import Graph
from recgap_core.models.pretrained import open_model
from tests.strategies import Scene, random_circuit, random_placed, seeds


@pytest.fixture(scope="module")
def both(tiny_gpt2):
    tokenizer = AutoTokenizer.from_pretrained(tiny_gpt2)
    bridge = TransformerBridge.boot_transformers(str(tiny_gpt2), tokenizer=tokenizer, device="cpu")
    return bridge.eval(), open_model(tiny_gpt2).checkpoint.load()


def lens_node(name, position, reading):
    name, _, port = name.partition("<")
    if name in ("input", "logits"):
        return Node("logits", position, layer=1) if reading else Node("embed", position)
    if name[0] == "m":
        return Node("mlp_in" if reading else "mlp_out", position, layer=int(name[1]))
    return Node(f"{port[0]}_input" if reading else "attn_head_out", position, layer=int(name[1]), head=int(name[-1]))


@settings(max_examples=30)
@given(
    seeds,
    st.sampled_from(["resample", "mean"]),
    st.sampled_from([0.3, 0.7]),
    st.sampled_from(["edge", "head", "node", "placed"]),
)
def test_engine_matches_faithfulness(both, seed, intervention, density, unit):
    bridge, model = both
    rng = np.random.default_rng(seed)
    tokens, donors, bank = torch.tensor(rng.integers(50257, size=(5, 3))).split([1, 1, 3])
    graph = Graph.of(model.config)
    circuit = random_placed(graph, rng, density, 3) if unit == "placed" else random_circuit(graph, rng, density, unit)
    edges = [
        (lens_node(source, position, False), lens_node(receiver, position, True))
        for source, receiver, *at in (re.split("->|@", edge) for edge in circuit.edges)
        for position in map(int, at or range(3))
    ]
    probe = torch.tensor(rng.normal(size=50257), dtype=torch.float32) / 200

    def metric(logits):
        return (logits[0, -1] - logits[0, -1].mean()) @ probe

    options = {"config": FaithfulnessConfig("mean"), "mean_tokens": bank} if intervention == "mean" else {}
    result = faithfulness(bridge, tokens, donors, metric, edges, **options)
    expected = result.corrupt_metric + result.recovered * (result.full_metric - result.corrupt_metric)
    ours = Scene(model, tokens, donors, [bank], 1, [circuit]).logits([circuit], intervention)[0]
    assert metric(ours).item() == pytest.approx(expected, abs=1e-4)
