"""Prompts against their donors: what the discovery methods run on."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph, Sublayer
from recgap_core.engine.context import Context, leading, record
from recgap_core.engine.head_norms import HeadNorm
from recgap_core.models.model import Index, Model, Past


@dataclass(frozen=True)
class Resampled:
    """Equally long prompts. No gate changes the positions before any differs from its donor, so those are cut off."""

    model: Model
    graph: Graph
    context: Context
    input_delta: Float[Tensor, "prompt pos d_model"]
    past: list[Past]  # each layer's keys and values at those positions
    n_scored: int

    @classmethod
    @torch.no_grad()
    def of(
        cls, model: Model, tokens: Int[Tensor, "prompt pos"], donors: Int[Tensor, "prompt pos"], n_scored: int
    ) -> Resampled:
        graph, context = Graph.of(model.config), record(model, donors)
        input_delta = model.embed(tokens) - context.streams[0]
        start = leading((tokens == donors)[:, :-n_scored]) if model.config.causal else 0
        rows = slice(1 if leading(tokens == tokens[0]) >= start else None)
        past = context.select(rows, slice(start)).past(model)
        return cls(
            model, graph, context.select(slice(None), slice(start, None)), input_delta[:, start:], past, n_scored
        )

    @cached_property
    def norms(self) -> dict[int, HeadNorm]:
        """By source, for the heads whose sum is normed."""
        norms, model = dict[int, HeadNorm](), self.model
        for heads in (each for each in self.graph.sublayers if each.is_attention and model.output_gains is not None):
            norm = HeadNorm(model, heads.layer, model.sum_heads(heads.layer, self.context.outputs[heads.stage]))
            norms |= {node.source: norm for node in heads.nodes}
        return norms

    def bundles(self, n_upstream: int | None) -> list[tuple[slice, HeadNorm | None]]:
        """The first sources, in runs that a receiver reads through the same norm, or through none."""
        if not self.norms:
            return [(slice(n_upstream), None)]
        runs = [slice(0, 1), *(each.sources for each in self.graph.sublayers)]
        return [(run, self.norms.get(run.start)) for run in runs if run.stop <= (n_upstream or run.stop)]

    def z_deltas(
        self, stage: int, layer: int, heads: Index, query: Tensor, key: Tensor, value: Tensor
    ) -> Float[Tensor, "head_or_variant prompt pos d_head"]:
        """Live z less the donor's at the queries' positions, of several heads or of one head's variants."""
        return (
            self.model.attend(query, key, value, self.past[layer][:, heads], layer)
            - self.context.outputs[stage][heads, :, -query.shape[2] :]
        )

    def mlp_deltas(
        self, stage: int, layer: int, inputs: Float[Tensor, "variant prompt pos d_model"]
    ) -> Float[Tensor, "variant prompt pos d_model"]:
        return self.model.mlp(layer, inputs) - self.context.outputs[stage][:, :, -inputs.shape[2] :]

    def ports(
        self, sublayer: Sublayer, inputs: Float[Tensor, "receiver prompt pos d_model"]
    ) -> Float[Tensor, "... prompt pos width"]:
        """Queries, keys and values from each receiver's input. An MLP's port is its input."""
        if not sublayer.is_attention:
            return inputs
        n, by_port = len(sublayer.nodes), inputs.flatten(1, 2).unflatten(0, (-1, 3)).unbind(1)
        ports = [
            self.model.project(sublayer.layer, slice(at * n, (at + 1) * n), rows) for at, rows in enumerate(by_port)
        ]
        return torch.stack(ports).unflatten(2, inputs.shape[1:3])

    def deltas(
        self, sublayer: Sublayer, ports: Float[Tensor, "... prompt pos width"]
    ) -> Float[Tensor, "node prompt pos width"]:
        """A head's is still in z."""
        stage, layer = sublayer.stage, sublayer.layer
        if sublayer.is_attention:
            return self.z_deltas(stage, layer, slice(None), *ports)
        if stage < self.graph.n_stages - 1:
            return self.mlp_deltas(stage, layer, ports)
        scored = self.mlp_deltas(stage, layer, ports[:, :, -self.n_scored :])  # only the logits read the last MLP
        return self.at_all_positions(scored)

    def at_all_positions(self, last: Float[Tensor, "node prompt some width"]) -> Float[Tensor, "node prompt pos width"]:
        """With zeros before the positions that it has."""
        missing = self.input_delta.shape[1] - last.shape[2]
        return F.pad(last, (0, 0, missing, 0)) if missing else last

    def write(
        self, sublayer: Sublayer, deltas: Float[Tensor, "node prompt pos width"], table: Float[Tensor, "source flat"]
    ) -> None:
        """Put the deltas into their rows of a table, as the residual stream gets them."""
        out = table[sublayer.sources].view(len(deltas), -1, self.model.config.d_model)
        if sublayer.is_attention:
            self.model.write_heads(sublayer.layer, slice(None), deltas.flatten(1, 2), out)
        else:
            out.copy_(deltas.flatten(1, 2))
