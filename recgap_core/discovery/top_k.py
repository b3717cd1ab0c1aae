"""The recommended method: train a top-k mask for likeness to the model, on runs that skip what is idle.

1. EAP-IG on a few prompts gives the mask its first scores, so that even the first runs are sparse.
2. The mask trains while k shrinks to the wanted size, and then at that size.
3. The circuit is the strongest whole paths that fit.
4. If it agrees with the model less often than the empty circuit does, it gives way to one with no edge to the logits.
5. The mask goes on shrinking within the circuit, only to rank it for smaller sizes.

A component's score is the size over its rank.
"""

import math
from functools import lru_cache
from itertools import count

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from recgap_core.circuits.circuit import strongest
from recgap_core.discovery.connecting import connected_top, path_strengths
from recgap_core.discovery.edge_sp import GATED_FLOATS
from recgap_core.discovery.finding import NO_GRADIENT, Finding, Scores
from recgap_core.discovery.likeness import Likeness
from recgap_core.discovery.mask import Mask
from recgap_core.discovery.methods import ANSWER_OBJECTIVES, LIKENESS
from recgap_core.discovery.pace import Pace
from recgap_core.discovery.problem import Problem, readout, require_finite
from recgap_core.engine.gradients import intact_gradient
from recgap_core.engine.sparse import Gates, Recorded, run_sparse
from recgap_core.errors import RecgapError
from recgap_core.models.devices import floats_to_use
from recgap_core.scoring.judge import Judge
from recgap_core.scoring.metrics import agreement
from recgap_core.stable import random_stream
from recgap_core.tasks.prompts import Prompts

BATCH_SIZE, SCALING_BATCHES = 4, 3
KEPT_BLOCKS = 3  # of recorded prompts
QUIET_BELOW = 0.05  # with `skip`, a position of less contrast keeps its donor's activations
INPUT_GATES = ((0.0, 0.4, 0.8), (0.2, 0.6, 0.9))  # EAP-IG's, for batches in turn
SURPLUS = 70  # k starts at size + SURPLUS × √size
RATE, FEWEST_STEPS = 8.0, 30  # the learning rate is RATE / √steps, with at least so many
LAST_RATE = 0.3  # as a share of that
CLEARLY_ABOVE_EMPTY = 0.4  # as a share of the empty circuit's margin loss
SMALLEST_SHARE = 1 / 8  # of the size, down to which the circuit is ranked
type Members = Bool[np.ndarray, " component"]


def _record(problem: Problem, batch: Prompts) -> tuple[Recorded, Judge]:
    recorded, judge = Recorded.of(problem.resampled(batch)), Judge(problem.judging_model, batch)
    if problem.judging_model is problem.model:
        judge.stream = recorded.intact
    return recorded, judge


class _Training:
    """The batches, taken in turn, and the loss on them."""

    def __init__(self, problem: Problem, skip: bool) -> None:
        self.problem, self.quiet_below, self._turns = problem, QUIET_BELOW * skip, count()
        graph, config = problem.graph, problem.model.config
        most_tokens = floats_to_use(problem.model.W_E, GATED_FLOATS) // (2 * len(graph.receivers) * config.d_model)
        batches = list(problem.batches(lambda prompts: min(BATCH_SIZE, most_tokens // prompts.run_length)))
        self.batches = batches = [
            batches[at] for at in random_stream("batches", problem.seed).permutation(len(batches))
        ]
        n_blocks = sum(len(batch) / config.recorded_prompts(batch.run_length) for batch in batches)
        self.recorded = lru_cache(None if n_blocks <= KEPT_BLOCKS else 0)(lambda at: _record(problem, batches[at]))
        self._legal = problem.model.place(np.flatnonzero(graph.legal))
        first = map(self.recorded, range(min(SCALING_BATCHES, len(batches))))
        self.likeness = Likeness(list(first)) if problem.objective == LIKENESS else None
        if self.likeness:
            self.loss = self.likeness.loss
        else:
            cap = problem.typical_value() if problem.objective in ANSWER_OBJECTIVES else None
            self.loss = lambda judge: problem.loss(judge, cap)

    def _next(self) -> tuple[Recorded, Judge]:
        return self.recorded(next(self._turns) % len(self.batches))

    def attribute(self, input_gates: tuple[float, ...]) -> Scores:
        (recorded, judge), problem = self._next(), self.problem
        scores = intact_gradient(recorded.run, input_gates, self.loss(judge)).cpu().numpy()
        return scores[problem.graph.legal] if problem.unit == "edge" else scores.sum(axis=0)[problem.sources]

    @torch.enable_grad()
    def step(self, mask: Mask, k: float, rate: float) -> None:
        recorded, judge = self._next()
        gates = self.problem.model.W_E.new_tensor(drawn := mask.draw(round(k)), requires_grad=True)
        value = self.loss(judge)(run_sparse(recorded, self._by_edge(gates), self.quiet_below))
        require_finite(gradient := torch.autograd.grad(value, gates)[0].cpu().numpy())
        mask.learn(drawn, gradient, rate)

    def is_below_empty(self, kept: Members, pace: Pace) -> bool:
        """In Q, on as many prompts as time allows. It is measured only where the loss leaves a doubt."""
        if not self.likeness or self.likeness.margin_left < CLEARLY_ABOVE_EMPTY:
            return False
        gates, lead = self._by_edge(self.problem.model.W_E.new_tensor(kept)), 0
        empty = self._by_edge(self.problem.model.W_E.new_zeros(len(kept)))
        for recorded, judge in map(self.recorded, range(len(self.batches))):
            ours, theirs = (agreement(readout(judge, run_sparse(recorded, each))).sum() for each in (gates, empty))
            lead += int(ours - theirs)
            if pace.is_over():
                break
        return lead < 0

    def _by_edge(self, gates: Float[Tensor, " component"]) -> Gates:
        problem, legal = self.problem, self.problem.graph.legal
        if problem.unit == "edge":
            return gates.new_zeros(legal.size).index_put((self._legal,), gates).view(legal.shape)
        by_source = gates.new_ones(legal.shape[1]).index_put((problem.model.place(np.array(problem.sources)),), gates)
        return by_source * problem.model.place(legal)


@torch.no_grad()
def top_k(problem: Problem, steps: int, seconds: float, skip: bool) -> Finding:
    size, graph, is_edges = problem.size, problem.graph, problem.unit == "edge"
    pace = Pace(steps, seconds, problem.report)
    training = _Training(problem, skip)

    def rate() -> float:
        return RATE / math.sqrt(max(pace.expected_steps, FEWEST_STEPS))

    parts = [training.attribute(INPUT_GATES[at % 2]) for at, _ in enumerate(pace.phase("attributing"))]
    require_finite(attributions := np.sum(parts, axis=0))
    if not attributions.any():
        raise RecgapError(NO_GRADIENT)
    mask = Mask(abs(attributions), problem.seed)
    first_scores, first_k = mask.scores.copy(), min(size + SURPLUS * math.sqrt(size), len(attributions))

    for done in pace.phase("shrinking"):
        training.step(mask, size * (first_k / size) ** ((1 - done) ** 2), rate())
    for done in pace.phase("settling"):
        training.step(mask, size, rate() * (1 - (1 - LAST_RATE) * done))
    kept = connected_top(graph, mask.scores, size) if is_edges else _top(mask.scores, size)
    if is_inert := is_edges and training.is_below_empty(kept, pace):
        kept = _top(np.where(graph.legal.nonzero()[0] < len(graph.receivers) - 1, mask.scores, np.nan), size)

    # What was of no use at this size may be at a larger one, so nothing outside ranks below its first score.
    outside, mask.scores = np.maximum(mask.scores, first_scores), np.where(kept, mask.scores, -np.inf)
    for done in pace.phase("ranking") if size > 1 else ():
        training.step(mask, max(1, size * SMALLEST_SHARE**done), rate())
    scores = np.where(kept, mask.scores - mask.scores[kept].min() + outside.max(), outside)
    order = np.lexsort([scores, path_strengths(graph, scores) if is_edges else scores, kept])[::-1]
    details = {"steps": pace.n_taken, "hurried": pace.was_hurried, "inert": is_inert}
    return Finding(size / (1 + np.argsort(order)), details)


def _top(scores: Scores, size: int) -> Members:
    return np.argsort(strongest(scores)) < size
