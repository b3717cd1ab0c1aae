"""Edge-level ablation with a gate from 0 to 1 on each edge. Differentiable, and so slower than `run_circuits`."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.engine.context import Context
from recgap_core.graph import Graph
from recgap_core.models.model import Model


def forward_gated(
    model: Model, tokens: Int[Tensor, "prompt pos"], context: Context, gates: Float[Tensor, "receiver source"]
) -> Float[Tensor, "prompt pos d_model"]:
    """The stream that the logits read. A node whose outgoing gates are all 0 is not run."""
    sources, deltas = [0], [model.embed(tokens) - context.streams[0]]

    def read(stage: int, receivers: slice) -> Float[Tensor, "port prompt pos d_model"]:
        return context.streams[stage] + torch.tensordot(gates[receivers, sources], torch.stack(deltas), dims=1)

    for node in Graph.of(model.config).nodes:
        if not gates[:, node.source].any():
            continue
        inputs, replacements = read(node.stage, node.receivers), context.outputs[node.stage]
        if node.head is None:
            deltas.append(model.mlp(node.layer, inputs[0]) - replacements[0])
        else:
            query, key, value = (model.project_port(node.layer, port, node.head, x) for port, x in enumerate(inputs))
            z = model.attend(query, key, value)
            deltas.append((z - replacements[node.head]) @ model.W_O[node.layer, node.head])
        sources.append(node.source)
    return read(-1, slice(-1, None))[0]
