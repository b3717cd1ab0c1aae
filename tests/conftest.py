import shutil

import pytest
import torch
from hypothesis import settings

from recgap_core.models.checkpoint import fetch

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or writes the user's store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECGAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    """A folder as Hugging Face saves it: GPT-2's tokenizer, and two random layers with non-trivial norms and biases."""
    from transformers import GPT2Config, GPT2LMHeadModel

    folder = tmp_path_factory.mktemp("models") / "tiny"
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_head=2, n_embd=16, n_positions=24))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    model.save_pretrained(folder)
    shutil.copyfile(fetch("openai-community/gpt2", "tokenizer.json"), folder / "tokenizer.json")
    return folder


@pytest.fixture
def prompt_rows():
    """Twelve prompts of two lengths."""
    names = ["Mary", "John", "Paul", "Anna", "Mark", "Lucy", "Adam"]
    return [
        {"clean": f"{opening} {a} and {b} met, {b} spoke to", "correct": f" {a}", "incorrect": f" {b}"}
        for opening in ("When", "And then when")
        for a, b in zip(names, names[1:], strict=False)
    ]
