"""Contexts, recorded from the plain forward pass: what a receiver reads in place of an excluded edge."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph
from recgap_core.models.model import Model, Past

PREFIX_FROM_WORK = 2**25  # in tokens times d_model²; a smaller saving is lost to reading the weights once more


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

    def at(self, positions: Int[np.ndarray, " pos"]) -> Context:
        """For a sequence whose tokens have these positions. A mean's last position serves for any later one."""
        rows = np.minimum(positions, self.streams[0].shape[1] - 1)
        if self.is_run or np.array_equal(rows, range(len(rows))):
            return self.select(slice(None), slice(len(rows)))
        index = torch.as_tensor(rows, device=self.streams[0].device)
        return Context([each[:, index] for each in self.streams], [each[:, :, index] for each in self.outputs], False)

    def past(self, model: Model) -> list[Past]:
        """Each layer's keys and values."""
        heads = (sublayer for sublayer in Graph.of(model.config).sublayers if sublayer.is_attention)
        return [model.project_all(sublayer.layer, self.streams[sublayer.stage])[1:] for sublayer in heads]


@torch.no_grad()
def record(model: Model, tokens: Int[Tensor, "prompt pos"]) -> Context:
    """The context for resampling: the donors' own run."""
    prefix, rest = _run_prefix(model, tokens, n_scored=1)
    return context_of(model, rest, prefix=prefix)


@torch.no_grad()
def last_stream(
    model: Model, tokens: Int[Tensor, "prompt pos"], n_scored: int
) -> Float[Tensor, "prompt scored d_model"]:
    """What the intact model's logits read."""
    prefix, rest = _run_prefix(model, tokens, n_scored)
    return model.forward(rest, past=prefix.past(model) if prefix else (), n_scored=n_scored)


def _run_prefix(
    model: Model, tokens: Int[Tensor, "prompt pos"], n_scored: int
) -> tuple[Context | None, Float[Tensor, "prompt rest d_model"]]:
    """One run of the positions that all prompts share, if that pays, and the embeddings of the others."""
    embedded, config = model.embed(tokens), model.config
    shared = leading(tokens[:, :-n_scored] == tokens[0, :-n_scored]) if config.causal and tokens.is_cpu else 0
    if (len(tokens) - 1) * shared * config.d_model**2 < PREFIX_FROM_WORK:
        return None, embedded
    return context_of(model, embedded[:1, :shared]), embedded[:, shared:]


def leading(holds: Bool[Tensor, "prompt pos ..."]) -> int:
    """For how many positions from the first it holds throughout."""
    return int(holds.transpose(0, 1).flatten(1).all(dim=1).cumprod(dim=0).sum())


def context_of(
    model: Model,
    embedded: Float[Tensor, "prompt pos d_model"],
    given: Sequence[Tensor] = (),
    prefix: Context | None = None,
) -> Context:
    """A run, which may go on from a `prefix`, or else the streams that the `given` outputs add up to."""
    start = prefix.streams[0].shape[1] if prefix else 0
    length, width = start + embedded.shape[1], max(model.W_O.shape[1:3].numel(), model.config.d_model)
    # One large block goes back to the system when freed. Many smaller ones would stay behind as holes in the heap.
    free_rows = iter(model.W_E.new_empty(2 * Graph.of(model.config).n_stages + 1, len(embedded) * length * width))
    streams, outputs = list[Tensor](), list[Tensor]()

    def copied(tensor: Tensor) -> Tensor:
        shape = torch.Size([*tensor.shape[:-2], length, tensor.shape[-1]])
        (copy := next(free_rows)[: shape.numel()].view(shape))[..., start:, :] = tensor
        return copy

    def keep(stream: Tensor, ports: Tensor, own: Tensor) -> Tensor:
        output = given[len(outputs)] if given else own
        streams.append(copied(stream))
        outputs.append(copied(output))
        return output

    streams.append(copied(model.forward(embedded, keep, prefix.past(model) if prefix else ())))
    for copy, shared in zip(streams + outputs, prefix.streams + prefix.outputs, strict=True) if prefix else ():
        copy[..., :start, :] = shared
    return Context(streams, outputs, is_run=not given)


@torch.no_grad()
def mean_context(model: Model, bank: Iterable[Int[Tensor, "prompt pos"]]) -> Context:
    """At each position, counted from the start, the mean over the bank's prompts that reach it."""
    model, longest_first = model.branched(0, ()), sorted(bank, key=lambda tokens: -tokens.shape[1])
    batches = [part for rows in longest_first for part in rows.split(model.config.recorded_prompts(rows.shape[1]))]
    counts = model.W_E.new_zeros(batches[0].shape[1], 1)
    totals: list[Tensor] = []
    for tokens in batches:
        run = record(model, tokens)
        sums = [tensor.sum(-3, keepdim=True) for tensor in (run.streams[0], *run.outputs)]
        del run  # or two batches' activations are alive at once
        totals = totals or [torch.zeros_like(tensor) for tensor in sums]
        for total, tensor in zip(totals, sums, strict=True):
            total[..., : tokens.shape[1], :] += tensor
        counts[: tokens.shape[1]] += len(tokens)
    embedded, *outputs = (total.div_(counts) for total in totals)
    return context_of(model, embedded, outputs)


@torch.no_grad()
def zero_context(model: Model) -> Context:
    """Every source outputs zero. The attention biases belong to no source, so they stay in the streams."""
    (_, n_heads, d_head, d_model), zeros = model.W_O.shape, model.W_E.new_zeros
    shapes = {True: (n_heads, 1, 1, d_head), False: (1, 1, 1, d_model)}
    outputs = [zeros(shapes[sublayer.is_attention]) for sublayer in Graph.of(model.config).sublayers]
    streams = context_of(model, zeros(1, 1, d_model), outputs).streams

    def at_every_position(tensors: list[Tensor]) -> list[Tensor]:
        return [tensor.expand(*tensor.shape[:-2], model.config.n_ctx, -1) for tensor in tensors]

    return Context(at_every_position(streams), at_every_position(outputs), is_run=False)
