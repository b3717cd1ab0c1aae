"""The published Docstring and InterpBench weights, which are state dicts under TransformerLens's old names."""

from functools import partial
from pathlib import Path

from tokenizers import Tokenizer
lazy import torch

from recgap_core.errors import RecgapError, reason
from recgap_core.models.checkpoint import Checkpoint, fetch, read_settings, read_tokenizer
from recgap_core.models.config import Config
from recgap_core.stable import digest, file_sha256
lazy from recgap_core.models.layouts import from_lens
lazy from recgap_core.models.model import Model

INTERPBENCH = "cybershiptrooper/InterpBench"
ATTN_ONLY = "NeelNanda/Attn_Only_4L512W_C4_Code"
ATTN_ONLY_TOKENIZER = "NeelNanda/gpt-neox-tokenizer-digits"


def open_interpbench(number: int, config: Config, sha256: str | None, folder: Path | None) -> Checkpoint:
    """Reads only the weights: the case's two pickles hold nothing that we do not know."""
    name = f"interpbench-{number}"
    path = fetch(folder or INTERPBENCH, f"{number}/ll_model.pth", _advice(name))
    found = file_sha256(path)
    if sha256 and found != sha256:
        raise RecgapError(f"{path} is not the published {name}: its SHA-256 is {found}, not {sha256}")
    return Checkpoint(name, digest(found), config, partial(_read, path, config))


def open_attn_only(folder: Path | None) -> tuple[Checkpoint, Tokenizer]:
    advice = _advice("docstring")
    settings = read_settings(fetch(folder or ATTN_ONLY, "config.json", advice), required=["d_model", "n_ctx"])
    expected = {"n_layers": 4, "n_heads": 8, "attn_only": True, "shortformer_pos": False, "final_rms": False}
    for key, value in expected.items():
        if settings.get(key, False) != value:
            raise RecgapError(f"config.json is not attn-only-4l's: its {key} is {settings.get(key)!r}, not {value!r}")
    config = Config(
        4, 8, settings["d_model"], settings["n_ctx"], activation=None, norm_eps=settings.get("ln_eps", 1e-5)
    )
    path = fetch(folder or ATTN_ONLY, "model_final.pth", advice)
    tokenizer = read_tokenizer(fetch(folder or ATTN_ONLY_TOKENIZER, "tokenizer.json", advice))
    identity = digest(file_sha256(path), str(config.norm_eps))
    return Checkpoint("attn-only-4l", identity, config, partial(_read, path, config)), tokenizer


def _advice(task: str) -> str:
    return f"; name a folder that has the published files, or use our replica, the task '{task}-replica'"


def _read(path: Path, config: Config) -> Model:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive can raise almost anything
        raise RecgapError(f"{path} is damaged, or holds more than tensors ({type(error).__name__})") from error
    try:
        state = {name: tensor.float() for name, tensor in state.items() if not name.endswith((".mask", ".IGNORE"))}
        n_heads, d_model, _ = state["blocks.0.attn.W_Q"].shape
        n_layers = len({name.split(".")[1] for name in state if name.startswith("blocks.")})
        if (n_layers, n_heads, d_model) != (config.n_layers, config.n_heads, config.d_model):
            raise ValueError(f"it has {n_layers} layers, {n_heads} heads and width {d_model}")
        return from_lens(config, state)
    except (AttributeError, KeyError, RuntimeError, ValueError) as error:
        raise RecgapError(f"{path} is not in the published layout: {reason(error)}") from error
