"""How unlike the model a run is, in two terms: KL, and a loss on the margin that decides Q.

KL alone rewards raising every plausible answer before telling them apart. The margin's loss is the KL between two
coins, whose log-odds are the run's margin and the model's. That alone forgives too wide a margin, so a little of
their distance is added. Both are least where the margins are equal.

Each term counts in proportion to its recent mean, so that halving either is worth the same on any task.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from recgap_core.discovery.problem import readout
from recgap_core.engine.gradients import Loss
from recgap_core.engine.sparse import Recorded
from recgap_core.scoring.judge import Judge, Readout
from recgap_core.scoring.metrics import ByRow, kl

TYPICAL_ODDS = 2  # the log-odds that the model's mean margin stands for, whatever the scale of its logits
DISTANCE_WEIGHT = 0.1
MEMORY = 0.9  # of the recent means
MOST_WEIGHT = 3  # of the margin, once its loss is the empty circuit's
TINY = 1e-12


def margin(run: Readout) -> ByRow:
    """The model's choice against the strongest other. With several right answers, right against wrong."""
    answers, intact = run.judge.answers, run.judge.intact
    if answers and answers.pooled:
        return torch.sub(*run.strongest)
    logits, own = (each.answer_logits if answers else each.logits for each in (run, intact))
    chosen = own.argmax(dim=2, keepdim=True).expand(len(logits), -1, -1)
    return logits.gather(2, chosen)[..., 0] - logits.scatter(2, chosen, -math.inf).amax(dim=2)


def margin_loss(run: Readout, typical_margin: float) -> ByRow:
    ours, theirs = (TYPICAL_ODDS / typical_margin * margin(each) for each in (run, run.judge.intact))

    def side(sign: int) -> Tensor:
        return (sign * theirs).sigmoid() * (F.logsigmoid(sign * theirs) - F.logsigmoid(sign * ours))

    return side(1) + side(-1) + DISTANCE_WEIGHT * F.huber_loss(ours, theirs.expand_as(ours), reduction="none")


class Likeness:
    """Takes its scales from a few batches."""

    def __init__(self, batches: Sequence[tuple[Recorded, Judge]]) -> None:
        self._typical = max(TINY, float(torch.cat([margin(judge.intact)[0] for _, judge in batches]).abs().mean()))
        empty = [readout(judge, each.run.context.streams[-1][None, :, -each.run.n_scored :]) for each, judge in batches]
        self._empty = self._recent = torch.stack(list(map(self._terms, empty))).mean(dim=0).clamp(min=TINY)

    @property
    def margin_left(self) -> float:
        """The margin's recent loss, as a share of the empty circuit's."""
        return float(self._recent[1] / self._empty[1])

    def _terms(self, run: Readout) -> Float[Tensor, " 2"]:
        return torch.stack([kl(run).mean(), margin_loss(run, self._typical).mean()])

    def loss(self, judge: Judge) -> Loss:
        def loss(streams: Tensor) -> Tensor:
            terms = self._terms(readout(judge, streams))
            self._recent = self._recent.lerp(terms.detach(), 1 - MEMORY).clamp(min=TINY)
            # Near the empty circuit's margin, KL must not buy its gains with wrong answers.
            weight = 1 + (MOST_WEIGHT - 1) * min(1, self.margin_left) ** 2
            relative = terms / self._recent * len(judge.prompts)
            return (relative[0] + weight * relative[1])[None]

        return loss
