"""Language models by name, by folder or already loaded, each checked against its own forward pass."""

import gc
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from safetensors import SafetensorError
from tokenizers import Tokenizer
from torch import Tensor
lazy from transformer_lens.model_bridge import TransformerBridge
lazy from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
lazy from transformers.utils import logging

from recgap_core.engine.context import forward
from recgap_core.errors import RecgapError, first_line
from recgap_core.files import cache_dir
from recgap_core.models.architectures import config_of
from recgap_core.models.checkpoint import Checkpoint, fetch, plain_tokenizer, read_settings, read_tokenizer
from recgap_core.models.model import Config, Model
from recgap_core.models.saved import load_model, save_model
from recgap_core.stable import digest, file_sha256, random_stream
lazy from recgap_core.models.lens import from_bridge

CONVERSION = 2  # raise it whenever `Model`'s layout or the processing changes
ALIASES = {"gpt2": "openai-community/gpt2"}
PROBE_TOKENS = 16
LARGEST_ERROR = 0.01  # in a logit on the probe, as a share of the logits' standard deviation


@dataclass(frozen=True)
class LanguageModel:
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    bos: int | None


def open_model(model: str | Path | Any) -> LanguageModel:
    """From a hub name, a folder or a `TransformerBridge`."""
    return _open_files(str(model)) if isinstance(model, str | Path) else _open_bridge(model)


def _open_files(name: str) -> LanguageModel:
    source = ALIASES.get(name, str(Path(name).expanduser()) if name.startswith("~") else name)
    settings = read_settings(fetch(source, "config.json"), required=["model_type"])
    config, weights = config_of(name, settings), _weight_files(source)
    if settings["model_type"] == "gpt2":
        meaning = [config.n_heads, config.activation, str(config.norm_eps)]
        settings.setdefault("bos_token_id", 50256)
    else:
        meaning = [json.dumps(settings, sort_keys=True)]
    tokenizer, identity = read_tokenizer(fetch(source, "tokenizer.json")), digest(*map(file_sha256, weights), *meaning)
    read = partial(_read, name, weights[0].parent, config, identity)
    return LanguageModel(Checkpoint(name, identity, config, read), tokenizer, settings.get("bos_token_id"))


def _weight_files(source: str) -> list[Path]:
    try:
        return [fetch(source, "model.safetensors", "; recgap reads only safetensors weights")]
    except RecgapError:
        with suppress(RecgapError):
            shards = read_settings(fetch(source, "model.safetensors.index.json"), required=["weight_map"])["weight_map"]
            return [fetch(source, shard) for shard in sorted(set(shards.values()))]
        raise


def _open_bridge(bridge: Any) -> LanguageModel:
    if not hasattr(bridge, "tl_parameters") or not hasattr(getattr(bridge, "original_model", None), "config"):
        raise RecgapError(f"a model is a name, a folder or a TransformerBridge, not a {type(bridge).__name__}")
    name, settings = bridge.cfg.model_name, bridge.original_model.config.to_dict()
    config = config_of(name, settings)
    if (dtype := next(bridge.parameters()).dtype) not in (torch.float32, torch.float64):
        raise RecgapError(f"the model {name!r} is in {dtype}, too coarse to check ours against; load it in float32")
    if not hasattr(bridge.tokenizer, "backend_tokenizer"):
        raise RecgapError(f"the model {name!r} has no fast tokenizer")
    modes = {module: module.training for module in bridge.modules()}
    try:
        bridge.eval()
        model = _checked(name, config, lambda: bridge, lambda tokens: bridge(tokens.to(bridge.cfg.device)))
    finally:
        for module, training in modes.items():
            module.training = training
    # The weights may have been edited in memory, so no file identifies them.
    sums = (hashlib.sha256(weight.contiguous().numpy().data).hexdigest() for weight in model.weights().values())
    checkpoint = Checkpoint(name, digest(*sums, str(config)), config, lambda: model)
    tokenizer = plain_tokenizer(Tokenizer.from_str(bridge.tokenizer.backend_tokenizer.to_str()))
    return LanguageModel(checkpoint, tokenizer, settings.get("bos_token_id"))


def _read(name: str, folder: Path, config: Config, identity: str) -> Model:
    """Converting takes ten seconds and several copies of the weights, so it is done once and kept."""
    converted = cache_dir() / "models" / f"{digest(identity, CONVERSION)}.safetensors"
    if not converted.exists():
        save_model(_convert(name, folder, config), converted)
        gc.collect()  # the bridge holds cycles
    return load_model(converted)


def _convert(name: str, folder: Path, config: Config) -> Model:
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
    boot = partial(
        TransformerBridge.boot_transformers, str(folder), hf_model=original, tokenizer=tokenizer, device="cpu"
    )
    return _checked(name, config, boot, lambda tokens: original(tokens).logits)


@torch.no_grad()
def _checked(
    name: str,
    config: Config,
    boot: Callable[[], Any],
    own_logits: Callable[[Int[Tensor, "1 pos"]], Float[Tensor, "1 pos vocab"]],
) -> Model:
    """The converted model, if it gives the model's own logits. Those come first, since a bridge rewires the model."""
    probe = torch.tensor(random_stream("probe").randint(100, size=(1, min(PROBE_TOKENS, config.n_ctx))))
    expected = own_logits(probe).float().cpu().log_softmax(dim=2)
    model = from_bridge(config, boot())
    error = (model.logits(forward(model, probe)).log_softmax(dim=2) - expected).abs().max() / expected.std(dim=2).mean()
    if not error <= LARGEST_ERROR:
        raise RecgapError(
            f"recgap's forward pass of the model {name!r} differs from its own, by {error:.2g} standard deviations "
            "in a logit; it has a feature that the engine lacks, or hooks that change its output"
        )
    return model
