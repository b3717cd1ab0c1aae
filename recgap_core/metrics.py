"""KL, LD, PD and Q for each prompt, from the streams that the logits read.

KL(p ‖ c) = Σ p log p − Σ p·logits_c + logsumexp(logits_c). The middle term is linear in the circuit's stream, so only
the last needs the whole vocabulary, and that is summed tile by tile. No circuit's distribution is ever held whole.
"""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.engine.context import forward
from recgap_core.models.model import Model
from recgap_core.prompts import Prompts

METRICS = ("kl", "ld", "pd", "q")
ROW_TILE = 1024


class Judge:
    """Compares circuits with the intact model on some prompts. A row is one scored position of one prompt."""

    @torch.no_grad()
    def __init__(self, model: Model, prompts: Prompts) -> None:
        self.model, self.n_prompts, self.answers = model, len(prompts), prompts.answers
        stream = forward(model, torch.as_tensor(prompts.tokens, device=model.device))
        stream = model.normalize(stream[:, -prompts.n_scored :]).flatten(0, 1)
        logits = torch.cat([tile(stream) for tile in model.vocabulary_tiles], dim=1)
        # Σ p log p = Σ p·logits − logsumexp(logits), so KL is a difference in both terms, and zero for equal streams.
        self.stream, self.log_total = stream, self._log_total(stream)
        self.expected_direction = logits.softmax(dim=1) @ model.W_U
        self.choice = logits.argmax(dim=1)
        if self.answers:
            tokens = torch.as_tensor(self.answers.tokens, device=model.device).flatten(0, 1)
            self.answer_weights, self.answer_biases = F.embedding(tokens, model.W_U), model.b_U[tokens, None]
            self.correct = torch.as_tensor(self.answers.correct, device=model.device).flatten(0, 1)
            chosen = F.one_hot(logits.gather(1, tokens).argmax(dim=1), tokens.shape[1]).bool()
            self.accepted = self.correct if self.answers.pooled else chosen

    @torch.no_grad()
    def __call__(
        self, streams: Float[Tensor, "circuit prompt scored d_model"]
    ) -> Float[Tensor, "circuit metric prompt"]:
        """Means over the scored positions, in the order of `METRICS`. Q is a share, from 0 to 1."""
        rows = self.model.normalize(streams).flatten(1, 2)
        flat = rows.flatten(0, 1)
        log_total = self._log_total(flat).view(len(rows), -1)
        kl = log_total - self.log_total - torch.linalg.vecdot(rows - self.stream, self.expected_direction)
        if self.answers:
            logits = torch.baddbmm(self.answer_biases, self.answer_weights, rows.permute(1, 2, 0))
            ld, pd, q = (values.T for values in self._answer_scores(logits, log_total.T, self.answers.pooled))
        else:
            ld = pd = torch.full_like(kl, math.nan)
            q = self._top_token(flat).view(len(rows), -1) == self.choice
        return torch.stack([kl.clamp_(min=0), ld, pd, q], dim=1).unflatten(2, (self.n_prompts, -1)).mean(dim=3)

    def _answer_scores(
        self, logits: Float[Tensor, "row answer circuit"], log_total: Float[Tensor, "row circuit"], pooled: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        def best(among: Tensor) -> Float[Tensor, "row circuit"]:
            return (logits + among.to(logits.dtype).log()[..., None]).amax(dim=1)

        q = best(self.accepted) == logits.amax(dim=1)
        if pooled:
            right, wrong = (side.to(logits.dtype)[:, None] for side in (self.correct, ~self.correct))
            contrast = right / right.sum(dim=2, keepdim=True) - wrong / wrong.sum(dim=2, keepdim=True)
            return (contrast @ logits)[:, 0], ((right - wrong) @ (logits - log_total[:, None]).exp())[:, 0], q
        right, wrong = best(self.correct), best(~self.correct)
        return right - wrong, (right - log_total).exp() - (wrong - log_total).exp(), q

    def _log_total(self, rows: Float[Tensor, "row d_model"]) -> Float[Tensor, " row"]:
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
