"""Converts a language model, and checks the result against the model's own forward pass."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError

import torch
import xxhash
from jaxtyping import Float, Int
from torch import Tensor
lazy from transformers import AutoModelForCausalLM
lazy from transformers.utils import logging

from recgap_core.errors import RecgapError, reason
from recgap_core.files import atomic, cache_dir
from recgap_core.models.config import Config
from recgap_core.models.devices import exact_float32
from recgap_core.models.layouts import from_transformers
from recgap_core.models.model import Model
from recgap_core.models.saved import load_model, save_model
from recgap_core.stable import random_stream

PROBE_TOKENS = 16
LARGEST_ERROR = 0.01  # in a logit on the probe, as a share of the logits' standard deviation


def read_converted(name: str, weights: Path, config: Config, key: str) -> Model:
    """Converting is slow, so it is done once and kept. A file that has changed since is made again."""
    converted = cache_dir() / "models" / f"{key}.safetensors"
    checksum = converted.with_suffix(".xxh3")
    if not (converted.exists() and checksum.exists() and checksum.read_bytes() == _checksum(converted)):
        save_model(_convert(name, weights, config), converted)
        with atomic(checksum) as scratch:
            scratch.write_bytes(_checksum(converted))
    return load_model(converted)


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest().encode()


def _convert(name: str, weights: Path, config: Config) -> Model:
    """From the file of weights, or one of its shards."""
    folder, is_safetensors = weights.parent, weights.suffix == ".safetensors"
    logging.disable_progress_bar()
    try:
        original, report = AutoModelForCausalLM.from_pretrained(
            folder,
            use_safetensors=is_safetensors,
            weights_only=True,
            dtype="float32",
            attn_implementation="eager",
            output_loading_info=True,
        )
    except UnpicklingError as error:  # torch's own message advises running the file's code
        raise RecgapError(f"the weights in {folder} are damaged, or hold more than tensors") from error
    except Exception as error:  # a damaged archive can raise almost anything
        raise RecgapError(f"cannot read the model in {folder}: {reason(error)}") from error
    if report["missing_keys"]:  # transformers would fill them at random
        raise RecgapError(f"the model in {folder} lacks the weight {min(report['missing_keys'])}")
    return checked_model(
        name, config, lambda: from_transformers(config, original), lambda tokens: original(tokens).logits
    )


@exact_float32()
def checked_model(
    name: str,
    config: Config,
    convert: Callable[[], Model],
    own_logits: Callable[[Int[Tensor, "1 pos"]], Float[Tensor, "1 pos vocab"]],
) -> Model:
    """The converted model, if it gives the model's own logits."""
    probe = torch.tensor(random_stream("probe").randint(100, size=(1, min(PROBE_TOKENS, config.n_ctx))))
    expected = own_logits(probe).float().cpu().log_softmax(dim=2)
    model = convert()
    error = (model.logits(model.forward(probe)).log_softmax(dim=2) - expected).abs().max() / expected.std(dim=2).mean()
    if not error <= LARGEST_ERROR:
        raise RecgapError(
            f"recgap's forward pass of the model {name!r} differs from its own, by {error:.2g} standard deviations "
            "in a logit; it has a feature that the engine lacks, or hooks that change its output"
        )
    return model
