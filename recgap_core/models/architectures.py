"""The Hugging Face architectures that the engine implements, and the settings that it would get wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from recgap_core.errors import RecgapError
from recgap_core.models.config import Config
from recgap_core.models.kernels import ACTIVATIONS

MOST_ROTARY_TOKENS = 1024  # a rotary model reads far more, but the engine keeps every node's output at every position
FIXED_ROTARY_TYPES = ("default", "linear", "llama3")  # the others depend on the length, or rescale attention


@dataclass(frozen=True)
class _Family:
    keys: tuple[str, ...]  # for layers, heads, width, context, activation and the norm's epsilon
    defaults: tuple[Any, ...]  # those of its configuration class, which a saved file may leave out
    required: Mapping[str, object]  # values that must hold where the key is present
    gated: bool = False


_SIZES = ("num_hidden_layers", "num_attention_heads", "hidden_size", "max_position_embeddings", "hidden_act")
_LLAMA = _Family(
    (*_SIZES, "rms_norm_eps"), (32, 32, 4096, 2048, "silu", 1e-6), {"use_sliding_window": False}, gated=True
)
FAMILIES = {
    "gpt2": _Family(
        ("n_layer", "n_head", "n_embd", "n_positions", "activation_function", "layer_norm_epsilon"),
        (12, 12, 768, 1024, "gelu_new", 1e-5),
        {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False},
    ),
    "gpt_neox": _Family((*_SIZES, "layer_norm_eps"), (44, 64, 6144, 2048, "gelu", 1e-5), {}),
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": replace(_LLAMA, defaults=(32, 32, 4096, 32768, "silu", 1e-6)),
    "gemma2": _Family(
        (*_SIZES[:4], "hidden_activation", "rms_norm_eps"),
        (26, 8, 2304, 8192, "gelu_pytorch_tanh", 1e-6),
        {"attention_bias": False, "use_bidirectional_attention": False},
        gated=True,
    ),
}


def config_of(name: str, settings: Mapping[str, Any]) -> Config:
    """From the contents of a model's config.json."""

    def refuse(key: str, value: object, valid: object) -> RecgapError:
        return RecgapError(f"the model {name!r} has {key} {value!r}, and recgap's engine implements only {valid}")

    if (kind := settings.get("model_type")) not in FAMILIES:
        raise refuse("model_type", kind, ", ".join(FAMILIES))
    family = FAMILIES[kind]
    for key, valid in {**family.required, "quantization_config": None}.items():
        if settings.get(key, valid) not in (valid, valid or None):  # a flag that is off may be null
            raise refuse(key, settings[key], valid)
    n_layers, n_heads, d_model, n_ctx, activation, eps = map(settings.get, family.keys, family.defaults, strict=True)
    if activation not in ACTIVATIONS:
        raise refuse(family.keys[4], activation, ", ".join(ACTIVATIONS))
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    if (rope_type := rope.get("rope_type", rope.get("type", "default"))) not in FIXED_ROTARY_TYPES:
        raise refuse("rope_type", rope_type, ", ".join(FIXED_ROTARY_TYPES))
    if kind != "gpt2":  # within its window, sliding attention is full attention
        n_ctx = min(n_ctx, MOST_ROTARY_TOKENS, kind == "mistral" and settings.get("sliding_window") or n_ctx)
    parallel = kind == "gpt_neox" and settings.get("use_parallel_residual", True)
    config = Config(n_layers, n_heads, d_model, n_ctx, activation, eps, parallel=parallel, gated=family.gated)
    return _gemma2(config, settings) if kind == "gemma2" else config


def _gemma2(config: Config, settings: Mapping[str, Any]) -> Config:
    kinds = settings.get("layer_types") or ["sliding_attention", "full_attention"] * config.n_layers
    window = settings.get("sliding_window", 4096)
    return replace(
        config,
        attention_cap=settings.get("attn_logit_softcapping", 50.0),
        logit_cap=settings.get("final_logit_softcapping", 30.0),
        windows=tuple(window if kind == "sliding_attention" else None for kind in kinds[: config.n_layers]),
    )
