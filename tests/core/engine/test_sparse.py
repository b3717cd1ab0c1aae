"""The sparse pass, in every style of model and on branches, against the hooked model."""

from dataclasses import replace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from recgap_core.circuits.circuit import Circuit
from recgap_core.engine.sparse import Recorded, run_sparse
from tests.core.engine.test_gradients import hooked_at_random_gates, resampled
from tests.strategies import scenes, seeds


@settings(max_examples=30)
@given(scenes(), seeds, st.sampled_from([0.15, 0.4, 1.0]))
def test_the_loss_and_its_gradient_at_open_gates(scene, seed, density):
    run, loss = resampled(scene)
    values, expected = hooked_at_random_gates(scene, graph := run.graph, seed, density)
    gates = values.new_zeros(graph.legal.shape).masked_scatter(torch.tensor(graph.legal), values)
    (value,) = loss(run_sparse(recorded := Recorded.of(run), gates))
    assert_close(value, expected)
    assert_close(*(torch.autograd.grad(each, values)[0] * (values != 0) for each in (value, expected)))
    assert_close(scene.model.logits(recorded.intact), scene.plain(scene.tokens))


@settings(max_examples=20)
@given(scenes(), seeds)
def test_a_quiet_position_is_one_at_which_no_edge_is_kept(scene, seed):
    scene, rng = replace(scene, branches=()), np.random.default_rng(seed)
    (run, _), length = resampled(scene), scene.tokens.shape[1]
    graph, is_loud = run.graph, rng.random(length) < 0.5
    recorded = Recorded.of(run)
    recorded.contrast[:] = torch.tensor(is_loud[-recorded.contrast.shape[1] :])
    is_loud[-scene.n_scored :] = True
    kept = graph.legal & (rng.random(graph.legal.shape) < 0.7)
    streams = run_sparse(recorded, torch.tensor(kept, dtype=torch.float64), quiet_below=0.5)
    placed = Circuit.placed("placed", "tiny", graph, np.outer(is_loud, kept[graph.legal]))
    assert_close(scene.model.logits(streams[0]), scene.slow(placed, "resample"))
