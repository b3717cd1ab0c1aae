"""Edge-level ablation with a gate from 0 to 1 on each edge. Differentiable in the weights, for training.

It is slow and plain. The order of its sums made the Docstring replica, so a faster pass would train other weights.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import Context
from recgap_core.models.model import Model

type Deltas = Float[Tensor, "source prompt pos d_model"]
type Inputs = Float[Tensor, "port prompt pos d_model"]


def forward_gated(
    model: Model,
    tokens: Int[Tensor, "prompt pos"],
    context: Context,
    gates: Float[Tensor, "receiver source"],
    visit: Callable[[slice, Inputs, Deltas], Inputs] = lambda receivers, inputs, deltas: inputs,
) -> Float[Tensor, "prompt pos d_model"]:
    """The stream that the logits read. A node whose outgoing gates are all 0 is not run.

    `visit` gets a node's receivers, their inputs and the deltas so far, and returns the inputs to use.
    """
    sources, deltas = [0], [model.embed(tokens) - context.streams[0]]

    def read(stage: int, receivers: slice) -> Inputs:
        stacked = torch.stack(deltas)
        inputs = context.streams[stage] + torch.tensordot(gates[receivers, sources], stacked, dims=1)
        return visit(receivers, inputs, stacked)

    for node in Graph.of(model.config).nodes:
        if not gates[:, node.source].any():
            continue
        inputs, replacements = read(node.stage, node.receivers), context.outputs[node.stage]
        if node.head is None:
            deltas.append(model.mlp(node.layer, inputs[0]) - replacements[0])
        else:
            query, key, value = (model.project_port(node.layer, port, node.head, x) for port, x in enumerate(inputs))
            z = model.attend(query, key, value)
            deltas.append(model.write_heads(node.layer, node.head, z - replacements[node.head]))
        sources.append(node.source)
    return read(-1, slice(-1, None))[0]
