import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recgap_core.engine.gradients import EdgeGates
from tests.core.discovery.oracles import examples, mean_loss, problems


@settings(max_examples=25)
@given(problems(most_layers=3), st.sampled_from([0.1, 0.3, 1.0]))
def test_the_gradient_at_open_gates_matches_autograd_on_the_hooked_model(problem, density):
    graph, rng = problem.graph, np.random.default_rng(problem.seed)
    values = torch.tensor(rng.random(len(graph.edges)) * (rng.random(len(graph.edges)) < density), requires_grad=True)
    expected = mean_loss(examples(problem), lambda edge: values[graph.edge_index(edge)])
    expected.backward()

    gates = torch.zeros(graph.legal.shape, dtype=torch.float64).masked_scatter(
        torch.tensor(graph.legal), values.detach()
    )
    batches = list(map(problem.prepare, problem.prompts))
    shared_memory = EdgeGates(graph)
    losses, gradients = zip(*(shared_memory.gradient(run, gates, loss) for run, loss in batches), strict=True)
    torch.testing.assert_close(sum(losses)[0] / problem.n_prompts, expected)
    torch.testing.assert_close(sum(gradients)[graph.legal] / problem.n_prompts, values.grad * (values != 0))
