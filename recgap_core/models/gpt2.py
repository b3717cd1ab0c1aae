"""GPT-2 and models of its architecture, processed by TransformerLens."""

import gc
from functools import partial
from pathlib import Path

from safetensors import SafetensorError
from tokenizers import Tokenizer

from recgap_core.errors import RecgapError, first_line
from recgap_core.files import cache_dir
from recgap_core.models.checkpoint import Checkpoint, fetch, read_settings, read_tokenizer
from recgap_core.models.kernels import ACTIVATIONS
from recgap_core.models.model import Config, Model
from recgap_core.models.saved import load_model, save_model
from recgap_core.stable import digest, file_sha256

CONVERSION = 1  # raise it whenever `Model`'s layout or the processing changes
# The settings of a Hugging Face config that the engine implements; an absent one has the first value.
SUPPORTED: dict[str, tuple[object, ...]] = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", *ACTIVATIONS),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
}


def open_gpt2(name: str = "gpt2") -> tuple[Checkpoint, Tokenizer, int]:
    """The checkpoint, tokenizer and BOS token of a model on the hub or in a folder."""
    source = "openai-community/gpt2" if name == "gpt2" else name
    settings = read_settings(fetch(source, "config.json"), required=["model_type"])
    for key, values in SUPPORTED.items():
        if settings.get(key, values[0]) not in values:
            raise RecgapError(
                f"the model {name!r} has {key} {settings.get(key)!r}; recgap runs GPT-2's architecture only"
            )
    config = Config(  # with GPT2Config's defaults, which a saved config may leave out
        n_layers=settings.get("n_layer", 12),
        n_heads=settings.get("n_head", 12),
        d_model=settings.get("n_embd", 768),
        n_ctx=settings.get("n_positions", 1024),
        activation=settings.get("activation_function", "gelu_new"),
        norm_eps=settings.get("layer_norm_epsilon", 1e-5),
    )
    weights, tokenizer = fetch(source, "model.safetensors"), fetch(source, "tokenizer.json")
    identity = digest(file_sha256(weights), config.n_heads, config.activation, str(config.norm_eps))
    checkpoint = Checkpoint(name, identity, config, partial(_read, weights.parent, config, identity))
    return checkpoint, read_tokenizer(tokenizer), settings.get("bos_token_id", 50256)


def _read(folder: Path, config: Config, identity: str) -> Model:
    """Converting takes ten seconds and several copies of the weights, so it is done once and kept."""
    converted = cache_dir() / "models" / f"{digest(identity, CONVERSION)}.safetensors"
    if not converted.exists():
        save_model(_convert(folder, config), converted)
        gc.collect()  # the bridge holds cycles
    return load_model(converted)


def _convert(folder: Path, config: Config) -> Model:
    from transformer_lens.model_bridge import TransformerBridge
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        original, report = AutoModelForCausalLM.from_pretrained(
            folder, use_safetensors=True, dtype="float32", attn_implementation="eager", output_loading_info=True
        )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise RecgapError(f"cannot read the model in {folder}: {first_line(error)}") from error
    if report["missing_keys"]:  # transformers would fill them at random
        raise RecgapError(f"the model in {folder} lacks the weight {min(report['missing_keys'])}")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), eos_token="<|endoftext|>")
    bridge = TransformerBridge.boot_transformers(str(folder), hf_model=original, tokenizer=tokenizer, device="cpu")
    bridge.enable_compatibility_mode(disable_warnings=True)
    return Model.from_lens(config, bridge.tl_parameters())
