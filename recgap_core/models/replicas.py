"""The replicas' weight files, which travel inside the package."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from recgap_core.models.checkpoint import Checkpoint
from recgap_core.models.model import Config, Model
from recgap_core.stable import digest, file_sha256

SHIPPED_WEIGHTS = Path(__file__).parent / "weights"


def open_replica(name: str, folder: Path = SHIPPED_WEIGHTS) -> Checkpoint:
    path = folder / f"{name}.safetensors"
    with safe_open(path, framework="pt") as file:
        config = Config(**json.loads(file.metadata()["config"]))
    return Checkpoint(name, digest(file_sha256(path)), config, lambda: Model(config, **load_file(path)))


def save_replica(model: Model, name: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.safetensors"
    weights = {key: weight.detach().cpu().contiguous() for key, weight in model.weights().items()}
    save_file(weights, path, metadata={"config": json.dumps(asdict(model.config))})
    return path
