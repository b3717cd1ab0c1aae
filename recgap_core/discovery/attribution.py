"""EAP and EAP-IG: how much the loss would rise without each edge, to first order.

1. An edge's score is (the source's donor output − its clean output) · (the loss's gradient at the receiver's input).
2. EAP takes that gradient on the clean run. EAP-IG averages it over `steps` runs whose embedding moves from the donor's
   towards the clean one: the donor's end is included, and the clean end is not.
3. A head's or an MLP's score is the sum over its outgoing edges.
"""

from collections.abc import Sequence
from itertools import batched

import torch
from jaxtyping import Float
from torch import Tensor

from recgap_core.discovery.finding import Finding
from recgap_core.discovery.problem import Problem, require_finite
from recgap_core.engine.gradients import intact_gradient
from recgap_core.engine.threads import n_workers_for, side_by_side
from recgap_core.models.devices import floats_to_use
from recgap_core.tasks.prompts import Prompts

GRADIENT_FLOATS = 2**26  # bounds a batch
HELD_RUNS = 5  # so that memory does not grow with the steps


def eap(problem: Problem) -> Finding:
    return _attribute(problem, [1.0])


def eap_ig(problem: Problem, steps: int) -> Finding:
    return _attribute(problem, [step / steps for step in range(steps)])


def _attribute(problem: Problem, input_gates: Sequence[float]) -> Finding:
    graph, model = problem.graph, problem.model

    def attribute(batch: Prompts) -> Float[Tensor, "receiver source"]:
        run, loss = problem.prepare(batch)
        return torch.stack(
            [intact_gradient(run, gates, loss) for gates in batched(input_gates, HELD_RUNS, strict=False)]
        ).sum(dim=0)

    most_tokens = floats_to_use(model.W_E, GRADIENT_FLOATS) // (len(graph.receivers) * model.config.d_model)
    batches = list(problem.batches(lambda prompts: most_tokens // prompts.run_length))
    scores = model.W_E.new_zeros(graph.legal.shape)
    n_workers = n_workers_for(model, len(batches) * all(batch.run_length <= most_tokens for batch in batches))
    with torch.no_grad():
        for done, part in enumerate(side_by_side(attribute, batches, n_workers), 1):
            scores -= part
            problem.report("batches", done, len(batches))
    require_finite(means := scores.cpu().numpy() / (problem.n_prompts * len(input_gates)))
    return Finding(means[graph.legal] if problem.unit == "edge" else means.sum(axis=0)[problem.sources])
