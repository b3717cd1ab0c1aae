"""Edge-level ablation with a gate from 0 to 1 on each edge. Differentiable in the weights, for training.

It is slow and plain. The order of its sums made the Docstring replica, so a faster pass would train other weights.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import Context
from recgap_core.engine.head_norms import HeadNorm
from recgap_core.models.model import Model

type Deltas = Float[Tensor, "source prompt pos d_model"]
type Gates = Float[Tensor, "receiver source"]
type Inputs = Float[Tensor, "port prompt pos d_model"]


def forward_gated(
    model: Model,
    tokens: Int[Tensor, "prompt pos"],
    context: Context,
    gates: Gates,
    visit: Callable[[slice, Inputs, Deltas], object] = lambda receivers, inputs, deltas: None,
    restored: tuple[Gates, Deltas] | None = None,
) -> Float[Tensor, "prompt pos d_model"]:
    """The stream that the logits read. A node whose outgoing gates are all 0 is not run.

    `visit` gets a node's receivers, their inputs and the deltas so far. `restored` has further gates, and the deltas
    of another run that pass through them.
    """
    graph, sources, deltas = Graph.of(model.config), [0], [model.embed(tokens) - context.streams[0]]
    normed = [each for each in graph.sublayers if each.is_attention and model.output_gains is not None]

    def change(receivers: slice, stacked: Deltas, mask: Float[Tensor, " source"] | float = 1) -> Inputs:
        total = torch.tensordot((gates[receivers] * mask)[:, sources], stacked, dims=1)
        return total + torch.tensordot(restored[0][receivers] * mask, restored[1], dims=1) if restored else total

    def read(stage: int, receivers: slice) -> Inputs:
        stacked = torch.stack(deltas)
        inputs = context.streams[stage] + change(receivers, stacked)
        for heads in normed:
            mask = gates.new_zeros(len(graph.sources))
            mask[heads.sources] = 1
            norm = HeadNorm(model, heads.layer, model.sum_heads(heads.layer, context.outputs[heads.stage]))
            inputs = inputs + norm(own := change(receivers, stacked, mask)) - own
        visit(receivers, inputs, stacked)
        return inputs

    for node in graph.nodes:
        if not gates[:, node.source].any():
            continue
        inputs, replacements = read(node.stage, node.receivers), context.outputs[node.stage]
        if node.head is None:
            deltas.append(model.mlp(node.layer, inputs[0]) - replacements[0])
        else:
            query, key, value = (model.project_port(node.layer, port, node.head, x) for port, x in enumerate(inputs))
            z = model.attend(query, key, value, layer=node.layer)
            deltas.append(model.write_heads(node.layer, node.head, z - replacements[node.head]))
        sources.append(node.source)
    return read(-1, slice(-1, None))[0]
