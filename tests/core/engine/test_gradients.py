"""The passes that discovery uses, in every style of model and on branches, against the hooked model."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from recgap_core.circuits.circuit import Circuit
from recgap_core.engine.gradients import EdgeGates, intact_gradient
from recgap_core.engine.resampled import Resampled
from recgap_core.engine.trials import LiveCircuit
from tests.oracles import by_branch, run_hooked
from tests.strategies import scenes, seeds


def resampled(scene):
    """The run, and a loss of its streams."""
    run = Resampled.of(scene.view, scene.tokens, scene.donors, scene.n_scored)
    return run, lambda streams: loss_of(scene.model.logits(streams))[None]


def loss_of(logits):
    return logits.log_softmax(-1)[..., 0].sum()


def hooked_loss(scene, change):
    """`change` gets an edge and its source's live, clean and donor outputs, and gives what the receiver gains."""

    def run(prompt, donor):
        clean, donated = (run_hooked(scene.model, tokens)[1] for tokens in (prompt, donor))

        def edit(receiver, stream, live):
            return stream + sum(change(f"{name}->{receiver}", live[name], clean[name], donated[name]) for name in live)

        return run_hooked(scene.model, prompt, edit)[0]

    rows = zip(scene.tokens, scene.donors, strict=True)
    return sum(loss_of(by_branch(run, scene.branches, *row)[-scene.n_scored :]) for row in rows)


def hooked_at_random_gates(scene, graph, seed, density):
    """A gate for each edge, and the oracle's loss there."""
    rng = np.random.default_rng(seed)
    values = torch.tensor(rng.random(len(graph.edges)) * (rng.random(len(graph.edges)) < density), requires_grad=True)
    return values, hooked_loss(
        scene, lambda edge, live, clean, donor: (1 - values[graph.edge_index(edge)]) * (donor - live)
    )


@settings(max_examples=25)
@given(scenes(), seeds, st.sampled_from([0.1, 0.3, 1.0]))
def test_the_gradient_at_open_gates_matches_autograd(scene, seed, density):
    run, loss = resampled(scene)
    values, expected = hooked_at_random_gates(scene, graph := run.graph, seed, density)
    expected.backward()

    gates = values.new_zeros(graph.legal.shape).masked_scatter(torch.tensor(graph.legal), values.detach())
    (shared_memory := EdgeGates(graph)).gradient(run, 1 - gates, loss)
    value, gradient = shared_memory.gradient(run, gates, loss)
    assert_close(value[0], expected)
    assert_close(gradient[graph.legal], values.grad * (values != 0))


@settings(max_examples=20)
@given(scenes(), st.sampled_from([[1.0], [0.0, 0.5]]))
def test_attribution_matches_autograd(scene, shares):
    run, loss = resampled(scene)
    nudges = torch.zeros(len(run.graph.edges), dtype=torch.float64, requires_grad=True)
    for share in shares:

        def change(edge, live, clean, donor, share=share):
            return (nudges[run.graph.edge_index(edge)] - (1 - share) * edge.startswith("input")) * (clean - donor)

        hooked_loss(scene, change).backward()
    assert_close(intact_gradient(run, shares, loss)[run.graph.legal], nudges.grad)


@settings(max_examples=25)
@given(scenes(), seeds)
@torch.no_grad()
def test_trials_give_what_their_circuits_give(scene, seed):
    """From the logits back, each chosen receiver tries three sets of sources twice, and keeps one each time."""
    (run, _), rng = resampled(scene), np.random.default_rng(seed)
    graph = run.graph
    kept = graph.legal & (rng.random(graph.legal.shape) < 0.8)
    live = LiveCircuit(run, kept)
    for node in [None, *reversed(graph.nodes)]:
        live.rerun(kept, node.stage if node else graph.n_stages)
        receiver = int(rng.choice(node.ports)) if node else len(kept) - 1
        for _ in range(2 * (node is None or node in live.live)):
            tried = np.repeat(kept[None], 3, axis=0)
            tried[:, receiver] &= rng.random((3, kept.shape[1])) < 0.8
            circuits = [Circuit("tried", "tiny", graph, "edge", each[graph.legal]) for each in tried]
            streams = live.trials(node, {receiver: tried[:, receiver]})
            assert_close(scene.model.logits(streams).expand(3, -1, -1, -1), scene.logits(circuits, "resample"))
            kept[receiver] = tried[0, receiver]
            live.accept(0)
