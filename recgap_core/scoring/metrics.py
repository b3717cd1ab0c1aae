"""KL, LD, PD and Q at each scored position. To add a metric, write its function and give it a row here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
lazy import torch
lazy from torch import Tensor

lazy from recgap_core.scoring.judge import Readout

type ByRow = Float[Tensor, "circuit row"]
type Measurement = Callable[[Readout], ByRow]  # an alias, or the dataclass would import torch
type Values = Float[np.ndarray, "circuit metric prompt"]


@dataclass(frozen=True)
class Metric:
    measure: Measurement
    sign: int = 1  # makes higher better
    tie: float = 1e-6  # a difference that is float32's noise, however small the values


def kl(run: Readout) -> ByRow:
    """Σ p log p − Σ p·logits + logsumexp(logits), as differences from the intact model's terms, so 0 for that."""
    return run.log_total - run.judge.intact.log_total - run.expected_change


def logit_difference(run: Readout) -> ByRow:
    """Several right answers pool each side. A single one stands against the strongest wrong one."""
    if not run.judge.answers:
        return run.rows.new_full(run.rows.shape[:2], math.nan)
    if run.judge.answers.pooled:
        return torch.sub(*((run.answer_logits * side).sum(dim=2) / side.sum(dim=1) for side in run.judge.sides))
    return torch.sub(*run.strongest)


def probability_difference(run: Readout) -> ByRow:
    if not run.judge.answers:
        return logit_difference(run)
    if run.judge.answers.pooled:
        probabilities = (run.answer_logits - run.log_total[..., None]).exp()
        return torch.sub(*((probabilities * side).sum(dim=2) for side in run.judge.sides))
    return torch.sub(*((logits - run.log_total).exp() for logits in run.strongest))


def agreement(run: Readout) -> ByRow:
    """Q: whether the top choice is the model's. With several right answers, whether it is as right or as wrong."""
    answers, intact = run.judge.answers, run.judge.intact
    if not answers:
        return run.top_token == intact.top_token
    if answers.pooled:
        return run.is_right if answers.q_is_accuracy else run.is_right == intact.is_right
    chosen = intact.answer_logits.argmax(dim=2, keepdim=True).expand(len(run.rows), -1, -1)
    return run.answer_logits.gather(2, chosen)[..., 0] == torch.maximum(*run.strongest)


def accuracy(run: Readout) -> ByRow:
    return run.is_right if run.judge.answers else logit_difference(run)


METRICS = {
    "kl": Metric(kl, sign=-1),
    "ld": Metric(logit_difference),
    "pd": Metric(probability_difference, tie=0),  # under zero ablation it is tiny, and still precise
    "q": Metric(agreement, tie=1e-9),
}
KL, LD, Q = map(list(METRICS).index, ("kl", "ld", "q"))
SCORES = [name for name in METRICS if name != "q"]  # of faithfulness; Q is the behaviour that they are held to
ACCURACY = Metric(accuracy, tie=1e-9)  # stored only where LD or Q does not tell it
SHARES = ("q", "accuracy")  # of a prompt's scored positions


def all_metrics(readout: Readout, metrics: Mapping[str, Metric] = METRICS) -> Float[Tensor, "circuit metric prompt"]:
    """Means over the scored positions."""
    values = torch.stack([metric.measure(readout) for metric in metrics.values()], dim=1)
    values[:, KL].clamp_(min=0)
    return values.unflatten(2, (len(readout.judge.prompts), -1)).mean(dim=3)
