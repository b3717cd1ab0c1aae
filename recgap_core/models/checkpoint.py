"""A model that is identified, but not loaded until some result is missing from the store."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from recgap_core.errors import RecgapError, first_line
from recgap_core.models.model import Config, Model


@dataclass(frozen=True)
class Checkpoint:
    name: str
    identity: str  # a digest of the files, so equal on every machine
    config: Config
    read: Callable[[], Model] = field(compare=False)

    def load(self, device: str = "cpu") -> Model:
        return _load(self, ("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)

    def in_float64(self) -> Checkpoint:
        return replace(self, identity=f"{self.identity} in float64", read=lambda: self.read().to(torch.float64))


@lru_cache(maxsize=2)
def _load(checkpoint: Checkpoint, device: str) -> Model:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # torch raises either
        raise RecgapError(f"cannot use the device {device!r}: {first_line(error)}") from error
    return checkpoint.read().to(device)


def fetch(source: str | Path, filename: str, advice: str = "") -> Path:
    """A file of a model, from a folder if `source` is one, and from the Hugging Face hub otherwise."""
    if isinstance(source, Path) or Path(source).is_dir():
        if not Path(source, filename).is_file():
            raise RecgapError(f"the folder {source} has no {filename}{advice}")
        return Path(source, filename)
    try:
        return Path(hf_hub_download(source, filename))
    except Exception as error:  # the hub's client raises from three libraries, with no common base
        raise RecgapError(
            f"cannot download {filename} of the model {source!r} ({first_line(error)}){advice}"
        ) from error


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
        raise RecgapError(f"{path} is not a tokenizer: {first_line(error)}") from error


def plain_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.no_padding()  # a saved tokenizer remembers both, and either would change prompts silently
    tokenizer.no_truncation()
    return tokenizer


def decoder(tokenizer: Tokenizer) -> Callable[[list[int]], str]:
    return partial(tokenizer.decode, skip_special_tokens=False)
