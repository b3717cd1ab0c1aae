"""TransformerLens's weights as a `Model`. Importing it takes seconds, so callers do that only when they convert."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformer_lens.config import TransformerBridgeConfig
from transformer_lens.weight_processing import ProcessWeights

from recgap_core.models.config import Config
from recgap_core.models.model import Model


def processed(config: Config, state: Mapping[str, Tensor]) -> Model:
    """Folds and centres weights under TransformerLens's names. Doing so twice changes nothing."""
    n_heads, d_model, d_head = state["blocks.0.attn.W_Q"].shape
    settings = TransformerBridgeConfig(
        d_model=d_model,
        d_head=d_head,
        n_heads=n_heads,
        n_layers=config.n_layers,
        n_ctx=config.n_ctx,
        attn_only=config.activation is None,
        gated_mlp=config.gated,
        positional_embedding_type="standard" if "pos_embed.W_pos" in state else "rotary",
        normalization_type=None if config.norm_eps is None else "RMS" if config.gated else "LN",
    )
    return Model.from_lens(config, ProcessWeights.process_weights(dict(state), settings))


@torch.no_grad()
def from_bridge(config: Config, bridge: Any) -> Model:
    """A copy of a `TransformerBridge`'s weights, which stays as it is."""
    state = {name: weight.to("cpu", torch.float32, copy=True) for name, weight in bridge.tl_parameters().items()}
    for name in [name for name in state if name.endswith("W_gate")]:
        state.setdefault(name.replace("W_gate", "b_gate"), torch.zeros(state[name].shape[1]))
    frequencies = [buffer for name, buffer in bridge.original_model.named_buffers() if name.endswith(".inv_freq")]
    model = processed(config, state)
    return replace(model, rotary=frequencies[0].to("cpu", torch.float32, copy=True)) if frequencies else model
