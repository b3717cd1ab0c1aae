"""Language models by name, by folder or already loaded."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
lazy import torch

from recgap_core.errors import RecgapError, reason
from recgap_core.files import remembered_sha256, resolved
from recgap_core.models.architectures import config_of
from recgap_core.models.checkpoint import Checkpoint, fetch, plain_tokenizer, read_settings, read_tokenizer
from recgap_core.models.config import Config
from recgap_core.stable import digest
lazy from recgap_core.models.conversion import checked_model, read_converted
lazy from recgap_core.models.layouts import from_bridge
lazy from recgap_core.models.model import Model

CONVERSION = 3  # raise it whenever `Model`'s layout or the processing changes
ALIASES = {"gpt2": "openai-community/gpt2"}
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
type Fetch = Callable[..., Any]  # `fetch`, for one model and revision


@dataclass(frozen=True)
class LanguageModel:
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    bos: Callable[[], tuple[int] | None]  # may need a download, which the built-in tasks do without


def open_model(model: str | Path | Any, revision: str | None = None) -> LanguageModel:
    """From a folder, a `TransformerBridge`, or a hub name, which may have a branch, tag or commit as `revision`."""
    if isinstance(model, str | Path):
        return _open_files(str(model), revision)
    if revision is not None:
        raise RecgapError(f"a loaded model has no revision {revision!r}; give its name on the hub instead")
    return _open_bridge(model)


def _open_files(name: str, revision: str | None) -> LanguageModel:
    source: str | Path = ALIASES.get(name) or (resolved(name) if resolved(name).is_dir() or name[:1] in "~/." else name)
    if revision is not None and isinstance(source, Path):
        raise RecgapError(f"the folder {name} has no revision {revision!r}; only a model on the hub has revisions")
    get = partial(fetch, source, revision=revision)
    settings = read_settings(path := get("config.json"), required=["model_type"])
    # The hub has just said that this folder is current, so it need not be asked about the files that are there.
    is_whole = all((path.parent / file).exists() for file in ("model.safetensors", "tokenizer.json"))
    local = partial(fetch, path.parent) if is_whole else get
    config, weights, spelled = (
        config_of(name, settings),
        _weight_files(source, local),
        json.dumps(settings, sort_keys=True),
    )
    is_gpt2 = settings["model_type"] == "gpt2" and weights[0].suffix == ".safetensors"
    meaning = _gpt2_meaning(config, settings, weights) if is_gpt2 else [spelled]
    tokenizer = read_tokenizer(local("tokenizer.json"))
    identity = digest(*map(remembered_sha256, weights), *meaning)
    read = partial(_read, name, weights[0], config, digest(identity, spelled, CONVERSION))
    return LanguageModel(
        Checkpoint(name, identity, config, read), tokenizer, partial(_bos, source, get, tokenizer, settings)
    )


def _read(*arguments: Any) -> Model:
    return read_converted(*arguments)  # naming it sooner would load torch for a job that is fully stored


def _gpt2_meaning(config: Config, settings: Mapping[str, Any], weights: list[Path]) -> list[Any]:
    """The settings that change what these weights compute. Any other either matches their shapes, or fails to load."""
    try:
        layers = {name for path in weights for name in safe_open(path, "numpy").keys() if name.endswith("ln_1.weight")}  # noqa: SIM118
    except SafetensorError as error:
        raise RecgapError(f"cannot read the model in {weights[0].parent}: {reason(error)}") from error
    meaning = [config.n_heads, config.activation, str(config.norm_eps)]
    meaning += [config.n_layers] * (config.n_layers != len(layers))
    return meaning + ["untied"] * (not settings.get("tie_word_embeddings", True))


def _weight_files(source: str | Path, get: Fetch) -> list[Path]:
    for name in WEIGHT_FILES:
        if whole := get(name, is_optional=True):
            return [whole]
        if index := get(f"{name}.index.json", is_optional=True):
            shards = sorted(set(read_settings(index, required=["weight_map"])["weight_map"].values()))
            return [get(shard, f", a shard that {index.name} lists") for shard in shards]
    raise RecgapError(
        f"{source} has no {' or '.join(WEIGHT_FILES)}; merge an adapter into its model before you save it"
    )


def _bos(source: str | Path, get: Fetch, tokenizer: Tokenizer, settings: Mapping[str, Any]) -> tuple[int] | None:
    """The tokenizer's own: what it prepends, or else what its files name. A config.json often has a stale default."""
    encoded = tokenizer.encode("a")
    # GPT-2's files name none, so the hub is not asked for them.
    names = () if source in ALIASES.values() else ("tokenizer_config.json", "special_tokens_map.json")
    if encoded.special_tokens_mask[:1] == [1]:
        return (encoded.ids[0],)
    for path in filter(None, (get(name, is_optional=True) for name in names)):
        if token := read_settings(path, required=[]).get("bos_token"):
            found = tokenizer.token_to_id(token["content"] if isinstance(token, dict) else token)
            return None if found is None else (found,)
    found = tokenizer.token_to_id("<|endoftext|>") if settings["model_type"] == "gpt2" else None
    found = settings.get("bos_token_id") if found is None else found
    return None if found is None else (found,)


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
        model = checked_model(
            name,
            config,
            lambda: from_bridge(config, bridge),
            lambda tokens: bridge(tokens.to(bridge.cfg.device)),
        )
    finally:
        for module, training in modes.items():
            module.training = training
    # The weights may have been edited in memory, so no file identifies them.
    sums = (hashlib.sha256(weight.contiguous().numpy().data).hexdigest() for weight in model.weights().values())
    checkpoint = Checkpoint(name, digest(*sums, str(config)), config, lambda: model)
    tokenizer = plain_tokenizer(Tokenizer.from_str(bridge.tokenizer.backend_tokenizer.to_str()))
    bos = settings.get("bos_token_id") if bridge.tokenizer.bos_token_id is None else bridge.tokenizer.bos_token_id
    return LanguageModel(checkpoint, tokenizer, lambda: None if bos is None else (bos,))
