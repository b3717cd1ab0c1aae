"""Contexts, recorded from the plain forward pass: what a receiver reads in place of an excluded edge."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph
from recgap_core.models.model import Model


@dataclass(frozen=True)
class Context:
    """Every source's output and every stage's residual stream. One row of prompts serves them all.

    A stage is an attention or MLP sublayer; the last stream is the one that the logits read.
    """

    streams: list[Float[Tensor, "prompt pos d_model"]]
    outputs: list[Float[Tensor, "node prompt pos width"]]  # by stage; heads are kept as z, before W_O
    is_run: bool  # one run's activations: a node that reads only these reproduces its own

    def select(self, prompts: slice, positions: slice) -> Context:
        rows = prompts if len(self.streams[0]) > 1 else slice(None)
        whole = list(map(range, self.streams[0].shape[:2]))
        if [whole[0][rows], whole[1][positions]] == whole:
            return self
        streams = [stream[rows, positions] for stream in self.streams]
        return Context(streams, [output[:, rows, positions] for output in self.outputs], self.is_run)


@torch.no_grad()
def record(model: Model, tokens: Int[Tensor, "prompt pos"]) -> Context:
    """The context for resampling: the donors' own run."""
    # One large block goes back to the system when freed. Many smaller ones would stay behind as holes in the heap.
    width = max(model.W_O.shape[1:3].numel(), model.config.d_model)
    free_rows = iter(model.W_E.new_empty(2 * Graph.of(model.config).n_stages + 1, tokens.numel() * width))
    streams, outputs = [], []

    def copied(tensor: Tensor) -> Tensor:
        return next(free_rows)[: tensor.numel()].view(tensor.shape).copy_(tensor)

    def keep(stream: Tensor, ports: Tensor, output: Tensor) -> Tensor:
        streams.append(copied(stream))
        outputs.append(copied(output))
        return output

    last = model.forward(tokens, keep)
    return Context([*streams, copied(last)], outputs, is_run=True)


def mean_context(model: Model, bank: Iterable[Int[Tensor, "prompt pos"]]) -> Context:
    """At each position, counted from the start, the mean over the bank's prompts that reach it."""
    longest_first = sorted(bank, key=lambda tokens: -tokens.shape[1])
    batches = [part for rows in longest_first for part in rows.split(model.config.recorded_prompts(rows.shape[1]))]
    counts = model.W_E.new_zeros(batches[0].shape[1], 1)
    totals: list[Tensor] = []
    for tokens in batches:
        run = record(model, tokens)
        sums = [tensor.sum(-3, keepdim=True) for tensor in run.streams + run.outputs]
        del run  # or two batches' activations are alive at once
        totals = totals or [torch.zeros_like(tensor) for tensor in sums]
        for total, tensor in zip(totals, sums, strict=True):
            total[..., : tokens.shape[1], :] += tensor
        counts[: tokens.shape[1]] += len(tokens)
    means = [total.div_(counts) for total in totals]
    n_stages = len(means) // 2
    return Context(means[: n_stages + 1], means[n_stages + 1 :], is_run=False)


def zero_context(model: Model) -> Context:
    """Every source outputs zero. The attention biases belong to no source, so they stay in the streams."""
    _, n_heads, d_head, d_model = model.W_O.shape
    streams, outputs = [model.W_E.new_zeros(1, 1, d_model)], []
    for bias in model.b_O:
        outputs.append(bias.new_zeros(n_heads, 1, 1, d_head))
        streams.append(streams[-1] + bias)
        if model.config.activation:
            outputs.append(bias.new_zeros(1, 1, 1, d_model))
            streams.insert(-1, streams[-2 if model.config.parallel else -1])

    def at_every_position(tensors: list[Tensor]) -> list[Tensor]:
        return [tensor.expand(*tensor.shape[:-2], model.config.n_ctx, -1) for tensor in tensors]

    return Context(at_every_position(streams), at_every_position(outputs), is_run=False)
