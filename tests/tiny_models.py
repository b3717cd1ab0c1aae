"""Random two-layer models as Hugging Face saves them, with GPT-2's tokenizer and non-trivial norms and biases."""

import shutil
from functools import cache

import torch
lazy from transformers import AutoConfig, AutoModelForCausalLM

from recgap_core.models.checkpoint import fetch, read_tokenizer

SIZES = {"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 16, "intermediate_size": 24}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "rope_theta": 50.0,
}
FAMILIES = {
    "gpt2": ("gpt2", {"n_layer": 2, "n_head": 2, "n_embd": 16, "n_positions": 24}),
    "pythia": ("gpt_neox", SIZES | {"rotary_pct": 0.5}),
    "serial neox": ("gpt_neox", SIZES | {"rotary_pct": 1.0, "use_parallel_residual": False}),
    "neox, no attention biases": ("gpt_neox", SIZES | {"rotary_pct": 0.5, "attention_bias": False}),
    "llama": ("llama", SIZES | {"num_key_value_heads": 2}),
    "llama 3, wide heads, biases": (
        "llama",
        SIZES
        | {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
        | {"rope_parameters": LLAMA3_ROPE | {"original_max_position_embeddings": 16}},
    ),
    "mistral": ("mistral", SIZES | {"num_key_value_heads": 1, "sliding_window": 12}),
    "qwen2": ("qwen2", SIZES | {"num_key_value_heads": 2}),
    "qwen3": ("qwen3", SIZES | {"num_key_value_heads": 2, "head_dim": 8}),
    "gemma2": (
        "gemma2",
        SIZES
        | {"num_key_value_heads": 2, "head_dim": 8, "query_pre_attn_scalar": 5, "sliding_window": 3}
        | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    ),
}


@cache
def tokenizer_file():
    return fetch("openai-community/gpt2", "tokenizer.json")


@cache
def gpt2_tokenizer():
    return read_tokenizer(tokenizer_file())


def save_tiny(family, folder, seed=0, **options):
    kind, settings = FAMILIES[family]
    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, vocab_size=50257, bos_token_id=50256, **settings)
    model = AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    model.save_pretrained(folder, **options)
    shutil.copyfile(tokenizer_file(), folder / "tokenizer.json")
    return model
