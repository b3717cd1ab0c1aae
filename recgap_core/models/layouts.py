"""Other libraries' weights as a `Model`, one layer at a time, so that converting needs no further copy.

They are processed as TransformerLens does by default. Norms' weights and value biases are folded in, and under layer
norm whatever reads or writes the stream is centred.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor
lazy from transformer_lens.config import TransformerBridgeConfig
lazy from transformer_lens.weight_processing import ProcessWeights

from recgap_core.models.config import Config
from recgap_core.models.model import Model

BRIDGES_WRAPPER = "._original_component"
type Weights = Callable[[str], Tensor]  # by name, below some prefix; a missing bias is 0, and a missing gain 1
type Block = dict[str, Tensor]  # the `Model`'s fields for one layer, with its norms' gains w_1, w_2 and biases b_1, b_2


def from_transformers(config: Config, original: Any) -> Model:
    blocks, final_norm, read_block = LAYOUTS.get(original.config.model_type, LAYOUTS["llama"])
    state = {name.replace(BRIDGES_WRAPPER, ""): weight for name, weight in original.base_model.state_dict().items()}
    head = original.get_output_embeddings()
    outer = {"W_E": original.get_input_embeddings().weight, "W_pos": state.get("wpe.weight"), "W_U": head.weight}
    outer |= {"b_U": head.bias, "w_U": state[f"{final_norm}.weight"], "shift_U": state.get(f"{final_norm}.bias")}
    layers = (read_block(_below(state, f"{blocks}.{layer}."), config.n_heads) for layer in range(config.n_layers))
    own = _stacked(config, outer, layers, original)
    if original.config.model_type == "gemma2":
        _rescale_gemma2(own, original.config.query_pre_attn_scalar)
    return _processed(config, own)


def from_lens(config: Config, state: Mapping[str, Tensor]) -> Model:
    """From TransformerLens's names. Weights that are processed already come out the same."""
    return _processed(config, _lens_stacked(config, state, None))


@torch.no_grad()
def from_bridge(config: Config, bridge: Any) -> Model:
    """Processed by TransformerLens itself, since the stored results of a loaded model are keyed by those very bits."""
    if bridge.original_model.config.model_type in ("qwen3", "gemma2"):  # it does not list their further norms
        return from_transformers(config, bridge.original_model)
    state = {name: weight.to("cpu", torch.float32, copy=True) for name, weight in bridge.tl_parameters().items()}
    for name in [name for name in state if name.endswith("W_gate")]:
        state.setdefault(name.replace("W_gate", "b_gate"), torch.zeros(state[name].shape[1]))
    settings = TransformerBridgeConfig(
        **dict(zip(("n_heads", "d_model", "d_head"), state["blocks.0.attn.W_Q"].shape, strict=True)),
        n_layers=config.n_layers,
        n_ctx=config.n_ctx,
        gated_mlp=config.gated,
        positional_embedding_type="standard" if "pos_embed.W_pos" in state else "rotary",
        normalization_type="RMS" if config.gated else "LN",
    )
    return _model(config, _lens_stacked(config, ProcessWeights.process_weights(state, settings), bridge.original_model))


def _lens_stacked(config: Config, state: Mapping[str, Tensor], original: Any) -> Block:
    outer = {"W_E": state["embed.W_E"], "W_pos": state.get("pos_embed.W_pos"), "W_U": state["unembed.W_U"].T}
    outer |= {"b_U": state.get("unembed.b_U"), "w_U": state.get("ln_final.w"), "shift_U": state.get("ln_final.b")}
    layers = (_lens(_below(state, f"blocks.{layer}."), config) for layer in range(config.n_layers))
    return _stacked(config, outer, layers, original)


def _gpt2(get: Weights, n_heads: int) -> Block:
    block = {"W_QKV": get("attn.c_attn.weight").T, "b_QKV": get("attn.c_attn.bias")}
    block = {name: weight.unflatten(0, (3, n_heads, -1)) for name, weight in block.items()}
    block |= {"W_O": get("attn.c_proj.weight").unflatten(0, (n_heads, -1)), "b_O": get("attn.c_proj.bias")}
    block |= {"W_in": get("mlp.c_fc.weight").T, "b_in": get("mlp.c_fc.bias")}
    return block | {"W_out": get("mlp.c_proj.weight").T, "b_out": get("mlp.c_proj.bias")} | _norms(get, "ln_1", "ln_2")


def _neox(get: Weights, n_heads: int) -> Block:
    block = {"W_QKV": get("attention.query_key_value.weight"), "b_QKV": get("attention.query_key_value.bias")}
    block = {name: weight.unflatten(0, (n_heads, 3, -1)).transpose(0, 1) for name, weight in block.items()}
    block |= {"W_in": get("mlp.dense_h_to_4h.weight"), "b_in": get("mlp.dense_h_to_4h.bias")}
    return block | _outputs(get, n_heads, "attention.dense", "mlp.dense_4h_to_h")


def _llama(get: Weights, n_heads: int) -> Block:
    block, d_head = {}, len(get("self_attn.q_proj.weight")) // n_heads
    for letter, part in (("W", "weight"), ("b", "bias")):
        ports = [get(f"self_attn.{port}_proj.{part}").unflatten(0, (-1, d_head)) for port in "qkv"]
        block[f"{letter}_QKV"] = torch.stack([port.repeat_interleave(n_heads // len(port), dim=0) for port in ports])
        block[f"{letter}_in"] = torch.cat([get(f"mlp.{half}_proj.{part}") for half in ("gate", "up")])
    return block | _outputs(get, n_heads, "self_attn.o_proj", "mlp.down_proj")


def _qwen3(get: Weights, n_heads: int) -> Block:
    return _llama(get, n_heads) | {"qk_gains": torch.stack([get(f"self_attn.{port}_norm.weight") for port in "qk"])}


def _gemma2(get: Weights, n_heads: int) -> Block:
    gains = torch.stack([get(f"post_{sublayer}_layernorm.weight") for sublayer in ("attention", "feedforward")])
    return _llama(get, n_heads) | _norms(get, "input_layernorm", "pre_feedforward_layernorm") | {"output_gains": gains}


def _rescale_gemma2(own: Block, query_scalar: float) -> None:
    """It stores each gain less 1, scales its embedding, and divides scores by the root of its own number."""
    for name in ("w_1", "w_2", "w_U", "output_gains"):
        own[name] += 1
    d_head, d_model = own["W_O"].shape[2:]
    own["W_E"] *= d_model**0.5
    own["W_QKV"][:, 0] *= (d_head / query_scalar) ** 0.5


def _outputs(get: Weights, n_heads: int, attention: str, mlp: str) -> Block:
    block = {"W_O": get(f"{attention}.weight").T.unflatten(0, (n_heads, -1)), "b_O": get(f"{attention}.bias")}
    block |= {"W_out": get(f"{mlp}.weight"), "b_out": get(f"{mlp}.bias")}
    return block | _norms(get, "input_layernorm", "post_attention_layernorm")


def _norms(get: Weights, *names: str, gain: str = "weight", bias: str = "bias") -> Block:
    parts = {"w": gain, "b": bias}
    return {f"{key}_{at}": get(f"{name}.{part}") for at, name in enumerate(names, 1) for key, part in parts.items()}


def _lens(get: Weights, config: Config) -> Block:
    block = {f"{kind}_QKV": torch.stack([get(f"attn.{kind}_{port}") for port in "QKV"]) for kind in "Wb"}
    block |= {"W_QKV": block["W_QKV"].mT, "W_O": get("attn.W_O"), "b_O": get("attn.b_O")}
    if config.activation:
        halves = ["gate", "in"] if config.gated else ["in"]
        block["W_in"] = torch.cat([get(f"mlp.W_{half}").T for half in halves])
        block["b_in"] = torch.cat([get(f"mlp.b_{half}") for half in halves])
        block |= {"W_out": get("mlp.W_out").T, "b_out": get("mlp.b_out")}
    return block | _norms(get, "ln1", "ln2", gain="w", bias="b")


# By model type: where its layers and its last norm are, and how a layer is read.
LAYOUTS = {
    "gpt2": ("h", "ln_f", _gpt2),
    "gpt_neox": ("layers", "final_layer_norm", _neox),
    "llama": ("layers", "norm", _llama),
    "qwen3": ("layers", "norm", _qwen3),
    "gemma2": ("layers", "norm", _gemma2),
}


def _below(state: Mapping[str, Tensor], prefix: str) -> Weights:
    def get(name: str) -> Tensor:
        if (weight := state.get(prefix + name)) is not None:
            return weight.detach().to("cpu", torch.float32)
        if name.endswith(".bias"):
            return torch.zeros(len(get(name.removesuffix("bias") + "weight")))
        if name.endswith((".w", ".b")):
            return torch.tensor(float(name.endswith(".w")))
        raise KeyError(prefix + name)

    return get


@torch.no_grad()
def _stacked(config: Config, outer: Mapping[str, Tensor | None], layers: Iterable[Block], original: Any) -> Block:
    own = {name: torch.empty(0) for name in ("W_pos", "W_in", "b_in", "W_out", "b_out", "rotary")}
    buffers = original.named_buffers() if original else ()
    rotary = next((buffer for name, buffer in buffers if name.endswith(".inv_freq")), None)
    for name, weight in {**outer, "rotary": rotary}.items():
        if weight is not None:
            own[name] = torch.empty(weight.shape).copy_(weight)
    own.setdefault("b_U", torch.zeros(len(own["W_U"])))
    for layer, block in enumerate(layers):
        for name, weight in block.items():
            own[name] = own[name] if layer else torch.empty(config.n_layers, *weight.shape)
            own[name][layer] = weight
    return own


def _model(config: Config, weights: Mapping[str, Any]) -> Model:
    return Model(config, **{each.name: weights[each.name] for each in fields(Model) if each.name in weights})


def _processed(config: Config, own: Block) -> Model:
    """In place."""

    def centre(weight: Tensor, dim: int = -1) -> None:
        if config.norm_eps is not None and not config.gated and weight.numel():
            weight -= weight.mean(dim, keepdim=True)

    def fold(weight: Tensor, bias: Tensor, gain: Tensor | None, shift: Tensor | None) -> None:
        bias += 0 if shift is None else weight @ shift.expand(weight.shape[-1])
        centre(weight.mul_(1 if gain is None else gain))

    fold(own["W_U"], own["b_U"], own.get("w_U"), own.get("shift_U"))
    for name in ("W_U", "b_U") if config.logit_cap is None else ():  # a cap would notice the shift
        own[name] -= own[name].mean(dim=0)
    for layer in range(config.n_layers):
        fold(*(own[name][layer] for name in ("W_QKV", "b_QKV", "w_1", "b_1")))
        own["b_O"][layer] += own["b_QKV"][layer, 2].flatten() @ own["W_O"][layer].flatten(0, 1)
        own["b_QKV"][layer, 2] = 0
        if config.activation:
            fold(*(own[name][layer] for name in ("W_in", "b_in", "w_2", "b_2")))
    for name, dim in {"W_E": -1, "W_pos": -1, "W_O": -1, "b_O": -1, "W_out": 1, "b_out": -1}.items():
        centre(own[name], dim)
    return _model(config, own)
