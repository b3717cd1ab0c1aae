"""Processed models as safetensors files: the replicas in the package, and the cache of converted checkpoints."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import safe_open
lazy from safetensors.torch import load_file, save_file

from recgap_core.files import atomic
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.models.config import Config
from recgap_core.stable import digest, file_sha256
lazy from recgap_core.models.model import Model

REPLICAS = Path(__file__).parent / "replicas"


def open_replica(name: str) -> Checkpoint:
    path = REPLICAS / f"{name}.safetensors"
    return Checkpoint(name, digest(file_sha256(path)), _config(path), partial(load_model, path))


def load_model(path: Path) -> Model:
    weights: dict[str, Any] = load_file(path)
    return Model(_config(path), **weights)


def save_model(model: Model, path: Path) -> None:
    weights = {name: weight.detach().cpu().contiguous() for name, weight in model.weights().items()}
    with atomic(path) as scratch:
        save_file(weights, scratch, metadata={"config": json.dumps(model.config.settings())})


def _config(path: Path) -> Config:
    with safe_open(path, framework="numpy") as file:
        settings = json.loads(file.metadata()["config"])
    return Config(**settings | {"windows": tuple(settings.get("windows", ()))})
