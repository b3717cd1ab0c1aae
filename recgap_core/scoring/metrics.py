"""KL, LD, PD and Q at each scored position. To add a metric, write its function and give it a row here."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
lazy import torch
lazy from torch import Tensor

lazy from recgap_core.scoring.judge import Readout

type ByRow = Float[Tensor, "circuit row"]
type Values = Float[np.ndarray, "circuit metric prompt"]


@dataclass(frozen=True)
class Metric:
    measure: Callable[[Readout], ByRow]
    sign: int = 1  # makes higher better
    tie: float = 1e-6  # a difference that is float32's noise, however small the values


def kl(run: Readout) -> ByRow:
    """Σ p log p − Σ p·logits + logsumexp(logits), as differences from the intact model's terms, so it is 0 for that.

    The middle term is linear in the stream, so no circuit's distribution is ever held whole.
    """
    intact = run.judge.intact
    return run.log_total - intact.log_total - torch.linalg.vecdot(run.rows - intact.rows, run.judge.expected_direction)


def logit_difference(run: Readout) -> ByRow:
    return _right_less_wrong(run, lambda: run.answer_logits, average=True)


def probability_difference(run: Readout) -> ByRow:
    return _right_less_wrong(run, lambda: (run.answer_logits - run.log_total[..., None]).exp(), average=False)


def agreement(run: Readout) -> ByRow:
    """Q, as 1 or 0."""
    if not run.judge.answers:
        return run.top_token == run.judge.intact.top_token
    return run.answer_logits.masked_fill(~run.judge.wanted, -math.inf).amax(dim=2) == run.answer_logits.amax(dim=2)


def _right_less_wrong(
    run: Readout, of_answers: Callable[[], Float[Tensor, "circuit row answer"]], average: bool
) -> ByRow:
    """Several right answers pool each side. A single one stands against the strongest wrong one."""
    if not (answers := run.judge.answers):
        return run.rows.new_full(run.rows.shape[:2], math.nan)
    values, sides = of_answers(), (run.judge.correct, ~run.judge.correct)
    if answers.pooled:
        return torch.sub(*((values * side).sum(dim=2) / (side.sum(dim=1) if average else 1) for side in sides))
    return torch.sub(*(values.masked_fill(~side, -math.inf).amax(dim=2) for side in sides))


METRICS = {
    "kl": Metric(kl, sign=-1),
    "ld": Metric(logit_difference),
    "pd": Metric(probability_difference, tie=0),  # under zero ablation it is tiny, and still precise
    "q": Metric(agreement, tie=1e-9),
}
KL, Q = map(list(METRICS).index, ("kl", "q"))
SCORES = [name for name in METRICS if name != "q"]  # of faithfulness; Q is the behaviour that they are held to
