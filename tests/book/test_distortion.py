import numpy as np
import torch
from hypothesis import given, settings

from recgap_book.distortion import input_distances
from recgap_core.engine.context import record
from tests.oracles import run_hooked
from tests.strategies import scenes


def slow_inputs(model, circuit, tokens, donor):
    """What each receiver reads after its norm, with one source exchanged at a time."""
    kept, spared, seen = set(circuit.edges), set(circuit.spared.edges if circuit.spared else ()), {}
    restored = {circuit.graph.receivers[index] for index in circuit.restored}
    intact, replacement = run_hooked(model, tokens)[1], run_hooked(model, donor)[1]

    def ablate(receiver, stream, live):
        for source, output in live.items():
            if (edge := f"{source}->{receiver}") not in kept:
                stream = (
                    stream - output + (intact if receiver in restored and edge not in spared else replacement)[source]
                )
        seen[receiver] = model.normalize(stream)
        return stream

    run_hooked(model, tokens, ablate)
    return torch.stack([seen[name] for name in circuit.graph.receivers]).flatten(1)


@settings(max_examples=15)
@given(scenes())
def test_distances_match_the_slow_oracle(scene):
    model, tokens, donor = scene.model, scene.tokens[:1], scene.donors[:1]
    intact = slow_inputs(model, scene.uniform(True), tokens[0], donor[0])
    found = input_distances(model, scene.circuits, tokens, record(model, donor))
    for circuit, distances in zip(scene.circuits, found, strict=True):
        expected = (slow_inputs(model, circuit, tokens[0], donor[0]) - intact).norm(dim=1) / intact.norm(dim=1)
        runs = [circuit.kept[:, node.source].any() for node in circuit.graph.nodes for _ in node.ports] + [True]
        np.testing.assert_allclose(distances, np.where(runs, expected, np.nan), atol=1e-9)
