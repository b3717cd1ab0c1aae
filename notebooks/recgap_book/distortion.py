"""Context distortion: how far a circuit's receivers are from the inputs that they have in the intact model."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from recgap_book.gates import Deltas, Inputs, forward_gated
from recgap_core.circuits.circuit import Circuit
from recgap_core.engine.context import Context
from recgap_core.models.model import Model


@torch.no_grad()
def input_distances(
    model: Model, circuits: Sequence[Circuit], tokens: Int[Tensor, "prompt pos"], context: Context
) -> Float[np.ndarray, "circuit receiver"]:
    """After the norm, over all prompts and positions, as a share of the intact input. NaN if the node is not run."""
    graph, context = circuits[0].graph, context.select(slice(None), slice(tokens.shape[1]))
    intact: dict[int, Inputs] = {}
    intact_deltas = torch.empty(0)

    def remember(receivers: slice, inputs: Inputs, deltas: Deltas) -> None:
        nonlocal intact_deltas
        intact[receivers.start], intact_deltas = model.normalize(inputs), deltas

    def distances_of(circuit: Circuit) -> Float[np.ndarray, " receiver"]:
        distances = np.full(len(graph.receivers), np.nan)
        restored = np.isin(np.arange(len(distances)), list(circuit.restored))[:, None]
        from_intact = model.W_E.new_tensor(restored & graph.legal & ~circuit.unrestored)

        def measure(receivers: slice, inputs: Inputs, deltas: Deltas) -> None:
            own, target = model.normalize(inputs).flatten(1), intact[receivers.start].flatten(1)
            distances[receivers] = ((own - target).norm(dim=1) / target.norm(dim=1)).cpu().numpy()

        forward_gated(model, tokens, context, model.W_E.new_tensor(circuit.kept), measure, (from_intact, intact_deltas))
        return distances

    forward_gated(model, tokens, context, model.W_E.new_tensor(graph.legal), remember)
    return np.stack([distances_of(circuit) for circuit in circuits])
