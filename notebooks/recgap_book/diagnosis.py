"""Where a discovery method is weak, is the cause the method or our arithmetic?"""

import torch

from recgap_core.discovery.attribution import eap
from recgap_core.discovery.problem import Problem
from recgap_core.discovery.run import Run
from recgap_core.engine.gradients import EdgeGates
from recgap_core.stable import random_stream

STEP = 1e-7
N_PROMPTS = 2


def gradient_error(run: Run) -> float:
    """On the run's own model and prompts, in float64: how far the gradient that it follows is from a finite difference.

    Both are taken along one random direction, and the error is relative. Edge-SP's gates are drawn at random.
    """
    model, graph, stream = (
        run.task.checkpoint.in_dtype("float64").load(),
        run.task.graph,
        random_stream("gradient check"),
    )
    problem = Problem(model, [run.prompts[0][:N_PROMPTS]], "edge", run.size, run.seed, run.settings["objective"])
    resampled, loss = problem.prepare(problem.prompts[0])
    direction, noise = torch.tensor(stream.rand(2, *graph.legal.shape) * graph.legal)
    gates = torch.tensor(graph.legal).double() - (0.2 * noise if run.method == "edge-sp" else 0)
    (lower, _), (_, gradient), (upper, _) = (
        EdgeGates(graph).gradient(resampled, gates + step * direction, loss) for step in (-STEP, 0, STEP)
    )
    if run.method != "edge-sp":
        gradient[graph.legal] = -problem.n_prompts * torch.tensor(eap(problem).scores)
    return float(abs((gradient * direction).sum() / ((upper - lower) / (2 * STEP)) - 1))
