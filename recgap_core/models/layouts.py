"""Other libraries' weights as a `Model`, one layer at a time, so that converting needs no further copy.

They are processed as TransformerLens does by default. Norms' weights and value biases are folded in, and under layer
norm whatever reads or writes the stream is centred.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from recgap_core.models.config import Config
from recgap_core.models.model import Model

type Weights = Callable[[str], Tensor]  # by name, below some prefix; a missing bias is 0, and a missing gain 1
type Block = dict[str, Tensor]  # the `Model`'s fields for one layer, with its norms' gains w_1, w_2 and biases b_1, b_2


def from_transformers(config: Config, original: Any) -> Model:
    blocks, final_norm, read_block = LAYOUTS.get(original.config.model_type, LAYOUTS["llama"])
    state, head = original.base_model.state_dict(), original.get_output_embeddings()
    outer = {"W_E": original.get_input_embeddings().weight, "W_pos": state.get("wpe.weight"), "W_U": head.weight}
    outer |= {"b_U": head.bias, "w_1": state[f"{final_norm}.weight"], "b_1": state.get(f"{final_norm}.bias")}
    layers = (read_block(_below(state, f"{blocks}.{layer}."), config.n_heads) for layer in range(config.n_layers))
    return _processed(config, outer, layers, original)


def from_lens(config: Config, state: Mapping[str, Tensor], original: Any = None) -> Model:
    """From TransformerLens's names. Weights that are processed already come out the same."""
    outer = {"W_E": state["embed.W_E"], "W_pos": state.get("pos_embed.W_pos"), "W_U": state["unembed.W_U"].T}
    outer |= {"b_U": state.get("unembed.b_U"), "w_1": state.get("ln_final.w"), "b_1": state.get("ln_final.b")}
    layers = (_lens(_below(state, f"blocks.{layer}."), config) for layer in range(config.n_layers))
    return _processed(config, outer, layers, original)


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
        block["b_in"] = torch.cat([get(f"mlp.b_{half}").expand(len(get("mlp.W_out"))) for half in halves])
        block |= {"W_out": get("mlp.W_out").T, "b_out": get("mlp.b_out")}
    return block | _norms(get, "ln1", "ln2", gain="w", bias="b")


# By model type: where its layers and its last norm are, and how a layer is read.
LAYOUTS = {
    "gpt2": ("h", "ln_f", _gpt2),
    "gpt_neox": ("layers", "final_layer_norm", _neox),
    "llama": ("layers", "norm", _llama),
}


def _below(state: Mapping[str, Tensor], prefix: str) -> Weights:
    def get(name: str) -> Tensor:
        if (weight := state.get(prefix + name)) is not None:
            return weight.detach().to("cpu", torch.float32)
        if name.endswith(".bias"):
            return torch.zeros(len(get(name.removesuffix("bias") + "weight")))
        if name.endswith((".w", ".b", ".b_gate")):
            return torch.tensor(float(name.endswith(".w")))
        raise KeyError(prefix + name)

    return get


@torch.no_grad()
def _processed(config: Config, outer: Mapping[str, Tensor | None], layers: Iterable[Block], original: Any) -> Model:
    def centred(weight: Tensor, dim: int = -1) -> Tensor:
        return (
            weight.sub_(weight.mean(dim, keepdim=True)) if config.norm_eps is not None and not config.gated else weight
        )

    def fold(weight: Tensor, bias: Tensor, gain: Tensor | None, shift: Tensor | None) -> None:
        bias += 0 if shift is None else weight @ shift.expand(weight.shape[-1])
        centred(weight.mul_(1 if gain is None else gain))

    own = {name: torch.empty(0) for name in ("W_pos", "W_in", "b_in", "W_out", "b_out")}
    own |= {
        name: each.to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format)
        for name, each in outer.items()
        if each is not None
    }
    own.setdefault("b_U", torch.zeros(len(own["W_U"])))
    fold(own["W_U"], own["b_U"], own.pop("w_1", None), own.pop("b_1", None))
    for name in ("W_U", "b_U"):
        own[name] -= own[name].mean(dim=0)
    for layer, block in enumerate(layers):
        norms = [(block.pop(f"w_{at}"), block.pop(f"b_{at}")) for at in (1, 2)]
        for name, weight in block.items():
            own[name] = own[name] if layer else torch.empty(config.n_layers, *weight.shape)
            block[name] = own[name][layer].copy_(weight)
        fold(block["W_QKV"], block["b_QKV"], *norms[0])
        block["b_O"] += block["b_QKV"][2].flatten() @ block["W_O"].flatten(0, 1)
        block["b_QKV"][2] = 0
        if config.activation:
            fold(block["W_in"], block["b_in"], *norms[1])
    for name, dim in {"W_E": -1, "W_pos": -1, "W_O": -1, "b_O": -1, "W_out": 1, "b_out": -1}.items():
        own[name] = centred(own[name], dim) if own[name].numel() else own[name]
    rotary = [buffer for name, buffer in original.named_buffers() if name.endswith(".inv_freq")] if original else []
    return Model(config, **own, rotary=rotary[0].to("cpu", torch.float32, copy=True) if rotary else torch.empty(0))
