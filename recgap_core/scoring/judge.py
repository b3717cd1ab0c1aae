"""What the metrics read from a run, and from the intact model. A row is one scored position of one prompt."""

import math
import weakref
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from recgap_core.models.model import VOCAB_TILE, Model
from recgap_core.tasks.prompts import PAD, Prompts, Tokens

ROW_TILE = 1024  # on a CPU, and four times that on an accelerator


class Judge:
    """The intact model on some prompts."""

    def __init__(self, model: Model, prompts: Prompts) -> None:
        self.prompts, self.answers = prompts, prompts.answers
        self.model = model.branched(prompts.length, prompts.branches)
        if self.answers:
            self.answer_tokens = model.place(self.answers.tokens).flatten(0, 1)
            self.answer_weights = F.embedding(self.answer_tokens, model.W_U)
            correct = model.place(self.answers.correct).flatten(0, 1)
            self.sides = correct, ~correct

    def place(self, tokens: Tokens) -> Int[Tensor, "prompt pos"]:
        """The prompts, or others in their stead, as the model runs them."""
        return self.model.place(self.prompts.with_branches(tokens))

    @cached_property
    @torch.no_grad()
    def stream(self) -> Float[Tensor, "prompt read d_model"]:
        """A caller that has run the model already may set it."""
        return self.model.forward(self.place(self.prompts.tokens), n_scored=self.prompts.n_read)

    @cached_property
    def intact(self) -> Readout:
        return _Intact(weakref.proxy(self), self.stream[None])  # a cycle would keep both alive

    @cached_property
    def expected_direction(self) -> Float[Tensor, "row d_model"]:
        """The mean of the unembedding's rows under the intact distribution."""
        return self.intact.logits[0].softmax(dim=1) @ self.model.W_U


class Readout:
    """Some circuits' outputs. Each part is computed when a metric first asks for it."""

    def __init__(self, judge: Judge, streams: Float[Tensor, "circuit prompt read d_model"]) -> None:
        self.judge, self.model, n_scored = judge, judge.model, judge.prompts.n_scored
        self.rows: Float[Tensor, "circuit row d_model"] = self.model.normalize(streams[:, :, :n_scored]).flatten(1, 2)
        self._branches = streams[:, :, n_scored:]

    @cached_property
    def logits(self) -> Float[Tensor, "circuit row vocab"]:
        """Large: for one circuit at a time."""
        return self.model.unembed(self.rows)

    @cached_property
    def answer_logits(self) -> Float[Tensor, "circuit row answer"]:
        """The first token's logit, plus the later ones' log-probabilities. Less `log_total`, it is the answer's."""
        bias = self.model.b_U[self.judge.answer_tokens, None]
        first = torch.baddbmm(bias, self.judge.answer_weights, self.rows.permute(1, 2, 0)).permute(2, 0, 1)
        first, answers = self.model.soft_cap(first), self.judge.answers
        return first if not answers or answers.tails is None else first + self._tails(answers.tails, answers.slots)

    def _tails(
        self, tails: Int[np.ndarray, "prompt answer rest"], slots: Bool[np.ndarray, "answer rest"]
    ) -> Float[Tensor, "circuit prompt answer"]:
        model = self.model
        is_real, tokens = model.place(tails != PAD), model.place(tails[tails != PAD])
        rows = model.normalize(self._branches[:, is_real[:, model.place(slots)]])
        logits = model.soft_cap(torch.linalg.vecdot(rows, model.W_U[tokens]) + model.b_U[tokens])
        return rows.new_zeros(len(rows), *tails.shape).masked_scatter(is_real, logits - _log_total(model, rows)).sum(3)

    @cached_property
    def expected_change(self) -> Float[Tensor, "circuit row"]:
        """The logits less the intact ones, averaged over the intact distribution."""
        intact = self.judge.intact
        if not self.model.config.logit_cap:  # it is then linear in the stream, and needs no logits
            return torch.linalg.vecdot(self.rows - intact.rows, self.judge.expected_direction)
        logits, weights = intact.logits[0], intact.logits[0].softmax(dim=1)
        return torch.stack([torch.linalg.vecdot(self.model.unembed(rows) - logits, weights) for rows in self.rows])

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
        return _log_total(self.model, self.rows)

    @cached_property
    def top_token(self) -> Int[Tensor, "circuit row"]:
        parts = self.rows.flatten(0, 1).split(ROW_TILE)
        tops = [self.model.unembed(part).argmax(dim=1) for part in parts]
        return torch.cat(tops).view(self.rows.shape[:2])

    def broken(self) -> Bool[Tensor, "circuit prompt"]:
        """Where these outputs or the intact ones are not finite."""
        finite = (self.log_total - self.judge.intact.log_total).isfinite()
        if self._branches.numel():
            finite &= (self.answer_logits - self.judge.intact.answer_logits).isfinite().all(dim=2)
        return ~finite.unflatten(1, (len(self.judge.prompts), -1)).all(dim=2)


class _Intact(Readout):
    @cached_property
    def log_total(self) -> Float[Tensor, "1 row"]:
        """From the logits that KL needs anyway, and rounded as a circuit's is."""
        if len(self.model.W_U) <= VOCAB_TILE:
            return _log_total(self.model, self.rows)
        return torch.stack([part.logsumexp(dim=2) for part in self.logits.split(VOCAB_TILE, dim=2)]).logsumexp(dim=0)


def _log_total(model: Model, normalized: Float[Tensor, "circuit row d_model"]) -> Float[Tensor, "circuit row"]:
    """The logsumexp over the whole vocabulary, tile by tile."""
    rows, tiles = normalized.flatten(0, 1), model.vocabulary_tiles
    if rows.requires_grad:
        totals = model.unembed(rows).logsumexp(dim=1)
    elif len(model.W_U) <= VOCAB_TILE:  # few classes: torch reduces far faster across rows than along short ones
        totals = _logsumexp_(model.soft_cap(torch.addmm(model.b_U[:, None], model.W_U, rows.T)), dim=0)
    else:
        blocks = rows.split(ROW_TILE if rows.is_cpu else 4 * ROW_TILE)
        parts = [torch.stack([_logsumexp_(tile(block), dim=1) for tile in tiles]) for block in blocks]
        totals = torch.cat(parts, dim=1).logsumexp(dim=0)
    return totals.view(normalized.shape[:2])


def _logsumexp_(logits: Float[Tensor, "a b"], dim: int) -> Float[Tensor, " other"]:
    """`torch.logsumexp`, in the logits' own memory."""
    top = logits.amax(dim, keepdim=True)
    return logits.sub_(top).exp_().sum(dim).log_().add_(top.squeeze(dim))
