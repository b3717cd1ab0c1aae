"""A model that is identified, but not loaded until some result is missing from the store."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
lazy import huggingface_hub
lazy import torch

from recgap_core.errors import RecgapError, reason, require_known
from recgap_core.models.config import Config
lazy from recgap_core.models.devices import exact_float32
lazy from recgap_core.models.model import Model

type Read = Callable[[], Model]  # an alias, or the dataclass would import torch


@dataclass(frozen=True)
class Checkpoint:
    name: str
    identity: str  # a digest of the files, so equal on every machine
    config: Config
    read: Read = field(compare=False)

    def load(self, device: str = "cpu") -> Model:
        return _load(self, ("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)

    def in_dtype(self, dtype: str) -> Checkpoint:
        """Its results get keys of their own."""
        require_known("dtype", dtype, ("float32", "bfloat16", "float64"))
        converted = replace(
            self, identity=f"{self.identity} in {dtype}", read=lambda: self.read().to(getattr(torch, dtype))
        )
        return self if dtype == "float32" else converted


@lru_cache(maxsize=2)
def _load(checkpoint: Checkpoint, device: str) -> Model:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # torch raises either
        raise RecgapError(f"cannot use the device {device!r}: {reason(error)}") from error
    with exact_float32():
        model = checkpoint.read()
    return model if model.W_E.dtype == torch.float64 and device.startswith("mps") else model.to(device)


def fetch(
    source: str | Path, filename: str, advice: str = "", *, is_optional: bool = False, revision: str | None = None
) -> Any:
    """The path of a model's file, from a folder if `source` is one, and else from the Hugging Face hub.

    An optional file is None only if the model is known to have none, and never because the hub could not be asked.
    """
    if isinstance(source, Path) or Path(source).is_dir():
        if not (path := Path(source, filename)).is_file() and not is_optional:
            raise RecgapError(f"the folder {source} has no {filename}{advice}")
        return path if path.is_file() else None
    try:
        return Path(huggingface_hub.hf_hub_download(source, filename, revision=revision))
    except Exception as error:  # the hub's client raises from three libraries, with no common base
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        is_absent = getattr(response, "status_code", 0) == 404
        if is_optional and (is_absent or huggingface_hub.try_to_load_from_cache(source, filename, revision=revision)):
            return None
        model = f"the model {source!r}" + (f" at the revision {revision!r}" if revision else "")
        raise RecgapError(f"cannot download {filename} of {model} ({reason(error)}){advice}") from error


def read_settings(path: Path, required: Sequence[str]) -> dict[str, Any]:
    try:
        settings = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise RecgapError(f"{path} is not a JSON object: {error}") from error
    if missing := [key for key in required if key not in settings]:
        raise RecgapError(f"{path} lacks {missing[0]!r}, so it is not a model of the expected architecture")
    return settings


def read_tokenizer(path: Path) -> Tokenizer:
    try:
        return plain_tokenizer(Tokenizer.from_file(str(path)))
    except Exception as error:  # the only type that the library raises
        raise RecgapError(f"{path} is not a tokenizer: {reason(error)}") from error


def plain_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.no_padding()  # a saved tokenizer remembers both, and either would change prompts silently
    tokenizer.no_truncation()
    return tokenizer


def decoder(tokenizer: Tokenizer) -> Callable[[list[int]], str]:
    return partial(tokenizer.decode, skip_special_tokens=False)
