"""What the metrics read from a run, and from the intact model. A row is one scored position of one prompt."""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from recgap_core.models.model import Model
from recgap_core.tasks.prompts import Prompts

ROW_TILE = 1024


class Judge:
    """The intact model on some prompts."""

    def __init__(self, model: Model, prompts: Prompts) -> None:
        self.model, self.prompts, self.answers = model, prompts, prompts.answers
        if self.answers:
            self.answer_tokens = model.place(self.answers.tokens).flatten(0, 1)
            self.answer_weights = F.embedding(self.answer_tokens, model.W_U)
            correct = model.place(self.answers.correct).flatten(0, 1)
            self.sides = correct, ~correct

    @cached_property
    @torch.no_grad()
    def stream(self) -> Float[Tensor, "prompt scored d_model"]:
        """A caller that has run the model already may set it."""
        return self.model.forward(self.model.place(self.prompts.tokens), n_scored=self.prompts.n_scored)

    @cached_property
    def intact(self) -> Readout:
        return Readout(self, self.stream[None])

    @cached_property
    def expected_direction(self) -> Float[Tensor, "row d_model"]:
        """The mean of the unembedding's rows under the intact distribution."""
        return self.model.logits(self.stream.flatten(0, 1)).softmax(dim=1) @ self.model.W_U


class Readout:
    """Some circuits' outputs. Each part is computed when a metric first asks for it."""

    def __init__(self, judge: Judge, streams: Float[Tensor, "circuit prompt scored d_model"]) -> None:
        self.judge, self.model = judge, judge.model
        self.rows: Float[Tensor, "circuit row d_model"] = self.model.normalize(streams).flatten(1, 2)

    @cached_property
    def answer_logits(self) -> Float[Tensor, "circuit row answer"]:
        bias = self.model.b_U[self.judge.answer_tokens, None]
        return torch.baddbmm(bias, self.judge.answer_weights, self.rows.permute(1, 2, 0)).permute(2, 0, 1)

    @cached_property
    def strongest(self) -> list[Float[Tensor, "circuit row"]]:
        """The highest logit of a right answer, and of a wrong one."""
        logits = self.answer_logits.permute(1, 2, 0)  # as they lie in memory
        return [torch.where(side[..., None], logits, -math.inf).amax(dim=1).T for side in self.judge.sides]

    @cached_property
    def is_right(self) -> Bool[Tensor, "circuit row"]:
        return torch.ge(*self.strongest)

    @cached_property
    def log_total(self) -> Float[Tensor, "circuit row"]:
        """The logsumexp over the whole vocabulary, tile by tile."""
        model, rows, tiles = self.model, self.rows.flatten(0, 1), self.model.vocabulary_tiles
        if rows.requires_grad:
            totals = model.unembed(rows).logsumexp(dim=1)
        elif len(tiles) == 1:  # few classes: torch reduces far faster across rows than along short ones
            totals = _logsumexp_(torch.addmm(model.b_U[:, None], model.W_U, rows.T), dim=0)
        else:
            parts = [torch.stack([_logsumexp_(tile(part), dim=1) for tile in tiles]) for part in rows.split(ROW_TILE)]
            totals = torch.cat(parts, dim=1).logsumexp(dim=0)
        return totals.view(self.rows.shape[:2])

    @cached_property
    def top_token(self) -> Int[Tensor, "circuit row"]:
        parts = self.rows.flatten(0, 1).split(ROW_TILE)
        tops = [self.model.unembed(part).argmax(dim=1) for part in parts]
        return torch.cat(tops).view(self.rows.shape[:2])

    def broken(self) -> Bool[Tensor, "circuit prompt"]:
        """Where these outputs or the intact ones are not finite."""
        finite = (self.log_total - self.judge.intact.log_total).isfinite()
        return ~finite.unflatten(1, (len(self.judge.prompts), -1)).all(dim=2)


def _logsumexp_(logits: Float[Tensor, "a b"], dim: int) -> Float[Tensor, " other"]:
    """`torch.logsumexp`, in the logits' own memory."""
    top = logits.amax(dim, keepdim=True)
    return logits.sub_(top).exp_().sum(dim).log_().add_(top.squeeze(dim))
