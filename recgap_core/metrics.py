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
        if self.answers:
            tokens = torch.tensor(self.answers.tokens, device=model.device).flatten(0, 1)
            self.answer_weights, self.answer_biases = F.embedding(tokens, model.W_U), model.b_U[tokens, None]
            self.correct = torch.tensor(self.answers.correct, device=model.device).flatten(0, 1)
            logits = logits.gather(1, tokens)
        self.choice = logits.argmax(dim=1)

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
            compare = self._pooled if self.answers.pooled else self._against_strongest
            ld, pd, q = (values.T for values in compare(logits, log_total.T))
        else:
            ld = pd = torch.full_like(kl, math.nan)
            q = self._top_token(flat).view(len(rows), -1) == self.choice
        return torch.stack([kl.clamp_(min=0), ld, pd, q], dim=1).unflatten(2, (self.n_prompts, -1)).mean(dim=3)

    def _against_strongest(
        self, logits: Float[Tensor, "row answer circuit"], log_total: Float[Tensor, "row circuit"]
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, answer = torch.arange(len(logits), device=logits.device), self.correct.byte().argmax(dim=1)
        right, chosen = logits[rows, answer], logits[rows, self.choice]
        logits[rows, answer] = -math.inf
        wrong = logits.amax(dim=1)
        return right - wrong, (right - log_total).exp() - (wrong - log_total).exp(), chosen == right.maximum(wrong)

    def _pooled(
        self, logits: Float[Tensor, "row answer circuit"], log_total: Float[Tensor, "row circuit"]
    ) -> tuple[Tensor, Tensor, Tensor]:
        right, wrong = (side.to(logits.dtype)[:, None] for side in (self.correct, ~self.correct))
        contrast = right / right.sum(dim=2, keepdim=True) - wrong / wrong.sum(dim=2, keepdim=True)
        probabilities = (logits - log_total[:, None]).exp()
        is_right = self.correct.gather(1, logits.argmax(dim=1))
        return (contrast @ logits)[:, 0], ((right - wrong) @ probabilities)[:, 0], is_right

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
