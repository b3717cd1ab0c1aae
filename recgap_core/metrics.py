"""KL, LD, PD and Q for each prompt, from the streams that the logits read.

KL(p ‖ c) = Σ p log p − Σ p·logits_c + logsumexp(logits_c). The middle term is linear in the circuit's stream, so only
the last needs the whole vocabulary, and that is summed tile by tile. No circuit's distribution is ever held whole.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.engine.context import forward
from recgap_core.models.model import Model
from recgap_core.prompts import Prompts

METRICS = ("kl", "ld", "pd", "q")
ROW_TILE = 1024


class _Intact(NamedTuple):
    stream: Float[Tensor, "row d_model"]
    log_total: Float[Tensor, " row"]
    expected_direction: Float[Tensor, "row d_model"]
    choice: Int[Tensor, " row"]


class Judge:
    """Compares circuits with the intact model on some prompts. A row is one scored position of one prompt."""

    def __init__(self, model: Model, prompts: Prompts) -> None:
        self.model, self.prompts, self.answers = model, prompts, prompts.answers
        if self.answers:
            self.answer_tokens = torch.tensor(self.answers.tokens, device=model.device).flatten(0, 1)
            self.answer_weights = F.embedding(self.answer_tokens, model.W_U)
            self.correct = torch.tensor(self.answers.correct, device=model.device).flatten(0, 1)

    @torch.no_grad()
    def __call__(
        self, streams: Float[Tensor, "circuit prompt scored d_model"]
    ) -> Float[Tensor, "circuit metric prompt"]:
        """Means over the scored positions, in the order of `METRICS`. Q is a share, from 0 to 1."""
        rows = self.model.normalize(streams).flatten(1, 2)
        kl, log_total = self._kl(rows)
        if self.answers:
            logits = self._answer_logits(rows)
            compare = self._pooled if self.answers.pooled else self._against_strongest
            ld, pd, q = (values.T for values in (self._ld(logits), *compare(logits, log_total.T)))
        else:
            ld = pd = torch.full_like(kl, math.nan)
            q = self._top_token(rows.flatten(0, 1)).view(len(rows), -1) == self._intact.choice
        return torch.stack([kl.clamp_(min=0), ld, pd, q], dim=1).unflatten(2, (len(self.prompts), -1)).mean(dim=3)

    @torch.no_grad()
    def within_answers(self, streams: Float[Tensor, "circuit prompt scored d_model"]) -> Float[Tensor, "circuit 2 row"]:
        """KL within the answer set, and the *margin*: the lead in logits of the answer that Q asks for."""
        logits = self._answer_logits(self.model.normalize(streams).flatten(1, 2))
        intact = self._answer_logits(self._intact.stream[None]).log_softmax(dim=1)
        kl = (intact.exp() * (intact - logits.log_softmax(dim=1))).sum(dim=1)
        pooled = self.answers and self.answers.pooled
        wanted = self.correct if pooled else F.one_hot(self._intact.choice, logits.shape[1]).bool()
        right, wrong = (logits.masked_fill(side[..., None], -math.inf).amax(dim=1) for side in (~wanted, wanted))
        return torch.stack([kl.clamp_(min=0), right - wrong]).permute(2, 0, 1)

    def loss(
        self, objective: str, streams: Float[Tensor, "circuit prompt scored d_model"]
    ) -> Float[Tensor, " circuit"]:
        """KL, or LD with its sign turned, summed over the prompts. Differentiable."""
        rows = self.model.normalize(streams).flatten(1, 2)
        losses = self._kl(rows)[0] if objective == "kl" else -self._ld(self._answer_logits(rows)).T
        return losses.sum(dim=1) / self.prompts.n_scored

    @cached_property
    @torch.no_grad()
    def _intact(self) -> _Intact:
        model = self.model
        stream = forward(model, torch.as_tensor(self.prompts.tokens, device=model.device))
        stream = model.normalize(stream[:, -self.prompts.n_scored :]).flatten(0, 1)
        logits = torch.cat([tile(stream) for tile in model.vocabulary_tiles], dim=1)
        choice = (logits.gather(1, self.answer_tokens) if self.answers else logits).argmax(dim=1)
        return _Intact(stream, self._log_total(stream), logits.softmax(dim=1) @ model.W_U, choice)

    def _kl(
        self, rows: Float[Tensor, "circuit row d_model"]
    ) -> tuple[Float[Tensor, "circuit row"], Float[Tensor, "circuit row"]]:
        """KL, and the logsumexp of the logits."""
        intact, log_total = self._intact, self._log_total(rows.flatten(0, 1)).view(len(rows), -1)
        # Σ p log p = Σ p·logits − logsumexp(logits), so KL is a difference in both terms, and zero for equal streams.
        linear = torch.linalg.vecdot(rows - intact.stream, intact.expected_direction)
        return log_total - intact.log_total - linear, log_total

    def _answer_logits(self, rows: Float[Tensor, "circuit row d_model"]) -> Float[Tensor, "row answer circuit"]:
        return torch.baddbmm(self.model.b_U[self.answer_tokens, None], self.answer_weights, rows.permute(1, 2, 0))

    def _ld(self, logits: Float[Tensor, "row answer circuit"]) -> Float[Tensor, "row circuit"]:
        if self.answers and self.answers.pooled:
            right, wrong = (side.to(logits.dtype)[:, None] for side in (self.correct, ~self.correct))
            return ((right / right.sum(dim=2, keepdim=True) - wrong / wrong.sum(dim=2, keepdim=True)) @ logits)[:, 0]
        return torch.sub(*self._right_and_strongest_wrong(logits))

    def _right_and_strongest_wrong(self, logits: Float[Tensor, "row answer circuit"]) -> tuple[Tensor, Tensor]:
        rows, answer = torch.arange(len(logits), device=logits.device), self.correct.byte().argmax(dim=1)
        return logits[rows, answer], logits.index_put((rows, answer), logits.new_full((), -math.inf)).amax(dim=1)

    def _against_strongest(
        self, logits: Float[Tensor, "row answer circuit"], log_total: Float[Tensor, "row circuit"]
    ) -> tuple[Tensor, Tensor]:
        """PD and Q."""
        right, wrong = self._right_and_strongest_wrong(logits)
        chosen = logits[torch.arange(len(logits), device=logits.device), self._intact.choice]
        return (right - log_total).exp() - (wrong - log_total).exp(), chosen == right.maximum(wrong)

    def _pooled(
        self, logits: Float[Tensor, "row answer circuit"], log_total: Float[Tensor, "row circuit"]
    ) -> tuple[Tensor, Tensor]:
        """PD and Q."""
        signs = 2 * self.correct.to(logits.dtype)[:, None] - 1
        return (signs @ (logits - log_total[:, None]).exp())[:, 0], self.correct.gather(1, logits.argmax(dim=1))

    def _log_total(self, rows: Float[Tensor, "row d_model"]) -> Float[Tensor, " row"]:
        if rows.requires_grad:
            return F.linear(rows, self.model.W_U, self.model.b_U).logsumexp(dim=1)
        tiles = self.model.vocabulary_tiles
        if len(tiles) == 1:  # few classes: torch reduces far faster across rows than along short ones
            return _logsumexp_(torch.addmm(self.model.b_U[:, None], self.model.W_U, rows.T), dim=0)
        parts = [torch.stack([_logsumexp_(tile(part), dim=1) for tile in tiles]) for part in rows.split(ROW_TILE)]
        return torch.cat(parts, dim=1).logsumexp(dim=0)

    def _top_token(self, rows: Float[Tensor, "row d_model"]) -> Int[Tensor, " row"]:
        return torch.cat(
            [F.linear(part, self.model.W_U, self.model.b_U).argmax(dim=1) for part in rows.split(ROW_TILE)]
        )


def _logsumexp_(logits: Float[Tensor, "a b"], dim: int) -> Float[Tensor, " other"]:
    """`torch.logsumexp`, in the logits' own memory."""
    top = logits.amax(dim, keepdim=True)
    return logits.sub_(top).exp_().sum(dim).log_().add_(top.squeeze(dim))
