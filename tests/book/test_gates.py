import torch
from hypothesis import given
from torch.testing import assert_close

from recgap_book.gates import forward_gated
from recgap_core.engine.context import record
from tests.strategies import scenes


@given(scenes())
def test_binary_gates_are_the_circuit(scene):
    model = scene.model.branched(scene.tokens.shape[1] - sum(scene.branches), scene.branches)
    circuit = scene.circuits[2]
    stream = forward_gated(model, scene.tokens, record(model, scene.donors), torch.tensor(circuit.kept).double())
    assert_close(model.logits(stream[:, -scene.n_scored :]), scene.logits([circuit], "resample")[0])
