"""Edge-SP: learn a hard-concrete gate for each component, under a penalty on those beyond the wanted size.

1. Each step draws all gates once, for one batch of prompts.
2. Adam lowers the loss plus `penalty` × max(0, expected open gates / size − 1).
3. A component's score is its gate's parameter.

LD has no ceiling, so it would outweigh any penalty and hold thousands of gates open. It counts only up to the intact
model's, and in units of that, and so does PD.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from recgap_core.discovery.finding import NO_GRADIENT, Finding
from recgap_core.discovery.methods import ANSWER_OBJECTIVES
from recgap_core.discovery.problem import Problem, require_finite
from recgap_core.engine.gradients import EdgeGates, Loss, run_with_source_gates
from recgap_core.engine.resampled import Resampled
from recgap_core.errors import RecgapError
from recgap_core.models.devices import floats_to_use
from recgap_core.stable import random_stream

# The hard-concrete distribution of Louizos et al. (2018), with the constants that all peers use.
TEMPERATURE, LOW, HIGH = 2 / 3, -0.1, 1.1
NOISE_MARGIN = 1e-4
GATED_FLOATS = 2**27  # bounds a part of a batch
KEPT_CONTEXTS = 2  # in blocks of recorded prompts
INITIAL = math.log(5)
# A closing gate's gradient shrinks by the step, and with a long memory of larger ones Adam would stall.
ADAM_BETAS = (0.9, 0.9)


def sample_gates(
    theta: Float[Tensor, " component"], uniform: Float[Tensor, " component"]
) -> Float[Tensor, " component"]:
    concrete = ((uniform.logit(NOISE_MARGIN) + theta) / TEMPERATURE).sigmoid()
    return (concrete * (HIGH - LOW) + LOW).clamp(0, 1)


def expected_open(theta: Float[Tensor, " component"]) -> Float[Tensor, ""]:
    return (theta - TEMPERATURE * math.log(-LOW / HIGH)).sigmoid().sum()


@torch.enable_grad()
def edge_sp(problem: Problem, steps: int, batch_size: int, learning_rate: float, penalty: float) -> Finding:
    graph, like = problem.graph, problem.model.W_E
    cap = problem.typical_value() if problem.objective in ANSWER_OBJECTIVES else None
    edge_gates, batches = EdgeGates(graph), list(problem.batches(lambda _: batch_size))
    most_tokens = floats_to_use(like, GATED_FLOATS) // (sum(edge_gates.sizes) * like.shape[1])

    def prepare(index: int) -> Iterator[tuple[Resampled, Loss]]:
        """A batch in parts that fit the memory."""
        parts = replace(problem, prompts=[batches[index]]).batches(lambda prompts: most_tokens // prompts.run_length)
        return (problem.prepare(part, cap) for part in parts)

    # The donors' runs are kept if they all fit, and else made again at each step.
    n_blocks = sum(len(batch) / problem.model.config.recorded_prompts(batch.run_length) for batch in batches)
    prepared = cache(lambda index: list(prepare(index))) if n_blocks <= KEPT_CONTEXTS else prepare
    legal = torch.as_tensor(np.flatnonzero(graph.legal), device=like.device)
    sources = torch.as_tensor(problem.sources, device=like.device)

    def edge_loss(gates: Tensor, run: Resampled, loss: Loss) -> Tensor:
        matrix = like.new_zeros(graph.legal.size).index_put((legal,), gates).view(graph.legal.shape)
        value, gradient = edge_gates.gradient(run, matrix, loss)
        return value + (gradient * (matrix - matrix.detach())).sum()  # has the loss's value and its gradient

    def source_loss(gates: Tensor, run: Resampled, loss: Loss) -> Tensor:
        by_source = like.new_ones(len(graph.sources)).index_put((sources,), gates)
        return loss(run_with_source_gates(run, like.new_ones(()), by_source)[1])

    gated_loss, n_components = (edge_loss, len(legal)) if problem.unit == "edge" else (source_loss, len(sources))
    theta = like.new_full((n_components,), INITIAL, requires_grad=True)
    optimizer = torch.optim.Adam([theta], learning_rate, ADAM_BETAS, eps=1e-12)
    noise, losses = random_stream("gates", problem.seed), []
    has_pull = like.new_zeros((), dtype=torch.bool)
    for step in range(steps):
        gates = sample_gates(theta, like.new_tensor(noise.random_sample(n_components)))
        value, pull = like.new_zeros(1), torch.zeros_like(gates)
        for run, loss in prepared(step % len(batches)):
            part = gated_loss(own := gates.detach().requires_grad_(), run, loss)
            value, pull = (
                value + part.detach(),
                pull + torch.autograd.grad(part * len(batches) / problem.n_prompts, own)[0],
            )
        (pull,), excess = torch.autograd.grad(gates, theta, pull), (expected_open(theta) / problem.size - 1).relu()
        theta.grad, has_pull = pull + torch.autograd.grad(penalty * excess, theta)[0], has_pull | pull.any()
        optimizer.step()
        losses.append(value / len(batches[step % len(batches)]))
        problem.report("steps", step + 1, steps)
    require_finite(scores := theta.detach().cpu().numpy())
    if not has_pull:  # the penalty alone would leave an arbitrary circuit
        raise RecgapError(NO_GRADIENT)
    details = {"expected_size": expected_open(theta).item(), "loss": torch.cat(losses[-len(batches) :]).mean().item()}
    return Finding(scores, details)
