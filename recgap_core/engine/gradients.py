"""Runs with gates from 0 to 1 in place of a circuit, and their gradients.

A receiver reads its donor's stream plus each source's delta times a gate. So the gradient at an edge's gate is the
source's delta dotted with the gradient at the receiver's input. Autograd works inside sublayers. Whatever has a row
for each receiver is written by hand, into one buffer: autograd's temporaries of that size cost more than the products.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from recgap_core.circuits.graph import Graph, Sublayer
from recgap_core.engine.execution import zeros
from recgap_core.engine.resampled import Resampled
from recgap_core.models.model import Model
from recgap_core.models.products import by_head

SPARSE_BELOW_DENSITY = 1 / 6
type Loss = Callable[[Float[Tensor, "1 prompt scored d_model"]], Float[Tensor, " 1"]]

# torch says once in a process that sparse tensors are in beta. Spending that here leaves the user's filters alone.
with warnings.catch_warnings(action="ignore", category=UserWarning):
    torch.eye(1).to_sparse_csr()


class Visited(NamedTuple):
    stream: Float[Tensor, "prompt pos d_model"]
    ports: Float[Tensor, "... prompt pos width"]
    deltas: Float[Tensor, "node prompt pos width"]


def run_with_source_gates(
    run: Resampled, input_gate: Float[Tensor, ""], gates: Float[Tensor, " source"] | None = None
) -> tuple[list[Visited], Float[Tensor, "1 prompt scored d_model"]]:
    """The plain pass, with one gate for all of a source's edges: each sublayer's activations, and the logits' input."""
    visited: list[Visited] = []

    def gate(stream: Tensor, ports: Tensor, outputs: Tensor) -> Tensor:
        sublayer = run.graph.sublayers[len(visited)]
        donated = run.context.outputs[sublayer.stage][:, :, -outputs.shape[2] :]
        visited.append(Visited(stream, ports, deltas := outputs - donated))
        return outputs if gates is None else donated + gates[sublayer.sources, None, None, None] * deltas

    embedded = run.context.streams[0] + input_gate * run.input_delta
    return visited, run.model.forward(embedded, gate, run.past, run.n_scored)[None]


@torch.no_grad()
def intact_gradient(run: Resampled, input_gates: Sequence[float], loss: Loss) -> Float[Tensor, "receiver source"]:
    """Each source's intact delta, dotted with each receiver's gradient summed over runs that gate only the input."""
    if run.norms and len(input_gates) > 1:  # each run has its own slopes of those norms
        return torch.stack([intact_gradient(run, [gate], loss) for gate in input_gates]).sum(dim=0)
    graph, like, runs = run.graph, run.input_delta, []
    for input_gate in input_gates:
        with torch.enable_grad():
            visited, last = run_with_source_gates(run, like.new_tensor(input_gate, requires_grad=True))
            *at_ports, at_last = torch.autograd.grad(loss(last), [*(each.ports for each in visited), last])
        passes = [
            (each.stream.detach()[None], each.ports.detach(), at) for each, at in zip(visited, at_ports, strict=True)
        ]
        runs.append([*passes, (like, like, run.at_all_positions(at_last)[0])])
    intact = visited if input_gates[-1] == 1 else run_with_source_gates(run, like.new_ones(()))[0]
    deltas = zeros(len(graph.sources) * like.numel(), like).view(len(graph.sources), -1)
    deltas[0] = like.flatten()
    for writer, own, gated in zip(graph.sublayers, intact, visited, strict=True):
        run.write(writer, run.at_all_positions(own.deltas), deltas)
        if norm := run.norms.get(writer.sources.start):
            heads = deltas[writer.sources].view(-1, *like.shape)
            heads.copy_(norm.push(run.model.sum_heads(writer.layer, gated.deltas), heads))

    products, buffer = like.new_zeros(graph.legal.shape), like.new_empty(3 * graph.n_heads, *like.shape)
    for sublayer, own_passes in zip([*graph.sublayers, None], zip(*runs, strict=True), strict=True):
        if sublayer and sublayer.is_attention:
            gradient = _through_ports(run.model, sublayer, own_passes, buffer)
        else:
            gradient = torch.stack([gradient for _, _, gradient in own_passes]).sum(dim=0, keepdim=True)
        receivers, n_upstream = (sublayer.receivers, sublayer.n_upstream) if sublayer else (slice(-1, None), None)
        products[receivers, :n_upstream] = gradient.flatten(1) @ deltas[:n_upstream].T
    return products


class EdgeGates:
    """Runs with a gate on each edge, all in the same memory."""

    def __init__(self, graph: Graph) -> None:
        self.sizes, self.memory = [len(graph.receivers), len(graph.sources), len(graph.sources)], torch.empty(0)

    @torch.no_grad()
    def gradient(
        self, run: Resampled, gates: Float[Tensor, "receiver source"], loss: Loss
    ) -> tuple[Float[Tensor, " 1"], Float[Tensor, "receiver source"]]:
        """The loss, and its gradient at the gates that are not 0."""
        shape, products = run.input_delta.shape, torch.zeros_like(gates)
        if len(self.memory) < sum(self.sizes) * shape.numel():
            self.memory = zeros(sum(self.sizes) * shape.numel(), run.input_delta)
        tables = self.memory[: sum(self.sizes) * shape.numel()].view(-1, shape.numel())
        # Three tensors, not views of one: autograd would take a write to any for a change to all.
        inputs, deltas, at_deltas = (table.data for table in tables.split(self.sizes))
        deltas[0] = run.input_delta.flatten()
        at_deltas.zero_()

        def change(receivers: slice, sources: slice) -> Tensor:
            return (gates[receivers, sources] @ deltas[sources]).unflatten(1, shape)

        def read(stage: int, receivers: slice, n_upstream: int | None) -> Tensor:
            out = inputs[receivers].unflatten(1, shape).copy_(run.context.streams[stage])
            for sources, norm in run.bundles(n_upstream):
                if norm:
                    out += norm(change(receivers, sources))
                else:
                    inputs[receivers].addmm_(_compact(gates[receivers, sources]), deltas[sources])
            return out.data

        def send_back(gradient: Tensor, receivers: slice, n_upstream: int | None) -> None:
            for sources, norm in run.bundles(n_upstream):
                flat = (norm.pull(change(receivers, sources), gradient) if norm else gradient).flatten(1)
                if (open_gates := _compact(gates[receivers, sources])).is_sparse_csr:
                    sampled = torch.sparse.sampled_addmm(open_gates, flat, deltas[sources].T, beta=0)
                    products[receivers, sources] = sampled.to_dense()
                else:
                    products[receivers, sources] = flat @ deltas[sources].T
                at_deltas[sources].addmm_(_compact(gates[receivers, sources].T), flat)

        tape = []
        for sublayer in run.graph.sublayers:
            streams = read(sublayer.stage, sublayer.receivers, sublayer.n_upstream)
            ports = run.ports(sublayer, streams).requires_grad_()
            with torch.enable_grad():
                outputs = run.deltas(sublayer, ports)
            run.write(sublayer, outputs, deltas)
            tape.append((sublayer, streams, ports, outputs))
        last = read(-1, slice(-1, None), None).requires_grad_()
        with torch.enable_grad():
            value = loss(last[:, :, -run.n_scored :])
        send_back(torch.autograd.grad(value, last)[0], slice(-1, None), None)
        for sublayer, streams, ports, outputs in reversed(tape):
            gradient = at_deltas[sublayer.sources].view(len(outputs), -1, shape[-1])
            if sublayer.is_attention:
                gradient = by_head(gradient, run.model.W_O[sublayer.layer].mT)
            (gradient,) = torch.autograd.grad(outputs, ports, gradient.view_as(outputs))
            if sublayer.is_attention:
                gradient = _through_ports(run.model, sublayer, [(streams, ports, gradient)], out=streams)
            send_back(gradient, sublayer.receivers, sublayer.n_upstream)
        return value.detach(), products * (gates != 0)


def _through_ports(
    model: Model,
    sublayer: Sublayer,
    passes: Sequence[Sequence[Tensor]],
    out: Float[Tensor, "receiver prompt pos d_model"],
) -> Float[Tensor, "receiver prompt pos d_model"]:
    """The gradient at each receiver's input, summed over passes of (inputs, ports, gradient at the ports).

    A port is y = s·Wx + b, with the norm's scale s. A gradient g there is s·Wᵀg − s²(g·(y − b))·x / d_model at x.
    """

    def by_receiver(tensor: Float[Tensor, "3 head prompt pos width"]) -> Float[Tensor, "receiver prompt pos width"]:
        return tensor.transpose(0, 1).flatten(0, 1)

    layer, scaled = sublayer.layer, []
    for index, (inputs, ports, gradient) in enumerate(passes):
        if model.config.norm_eps is None:
            scaled.append(by_receiver(gradient))
            out.zero_()
            continue
        scale = model.norm_scale(inputs)
        scaled.append(scale * by_receiver(gradient))
        along = by_receiver((gradient * (ports - model.b_QKV[layer, :, :, None, None])).sum(dim=-1, keepdim=True))
        along *= -scale.square() / model.config.d_model
        _ = out.addcmul_(along, inputs) if index else torch.mul(along, inputs, out=out)
    weights = by_receiver(model.W_QKV[layer]).to(out.dtype)
    out.flatten(1, 2).baddbmm_(torch.stack(scaled).sum(dim=0).flatten(1, 2), weights)
    return out


def _compact(gates: Float[Tensor, "row column"]) -> Float[Tensor, "row column"]:
    """Sparse where that is faster. On a GPU it is not, and counting would make the host wait."""
    is_sparse = gates.is_cpu and gates.count_nonzero() < SPARSE_BELOW_DENSITY * gates.numel()
    return gates.to_sparse_csr() if is_sparse else gates
