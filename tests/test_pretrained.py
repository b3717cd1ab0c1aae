import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import GPT2LMHeadModel

import recgap_core as recgap
from recgap_core.edits import edit
from recgap_core.evaluation import INTERVENTIONS
from recgap_core.models.gpt2 import open_gpt2
from tests.oracles import slow_logits
from tests.strategies import Scene


@pytest.fixture(scope="module")
def ioi():
    task = recgap.load_task("ioi", n_prompts=3)
    prompts, bank = task.splits["validation"][0], torch.tensor(task.splits["bank"][0].tokens[:2])
    circuits = [edit(task.reference, 96, seed=0)]
    return Scene(
        task.checkpoint.load(), torch.tensor(prompts.tokens), torch.tensor(prompts.donors[:, 0]), [bank], 1, circuits
    )


@torch.no_grad()
def test_full_circuit_is_hugging_faces_gpt2(ioi):
    expected = GPT2LMHeadModel.from_pretrained("openai-community/gpt2")(ioi.tokens).logits[:, -1:]
    assert_close(
        ioi.logits([ioi.uniform(True)], "zero")[0].log_softmax(-1), expected.log_softmax(-1), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("intervention", INTERVENTIONS)
def test_float32_on_gpt2_is_close_to_the_slow_evaluator(ioi, intervention):
    expected = slow_logits(ioi.model, ioi.circuits[0], ioi.tokens[1], intervention, ioi.donors[1], ioi.bank[0])[-1]
    assert_close(
        ioi.logits(ioi.circuits, intervention)[0, 1, 0].log_softmax(0), expected.log_softmax(0), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("setting", [{"model_type": "llama"}, {"scale_attn_by_inverse_layer_idx": True}])
def test_other_architectures_are_refused(tiny_gpt2, tmp_path, setting):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tiny_gpt2 / "config.json").read_text()) | setting))
    with pytest.raises(recgap.RecgapError, match=next(iter(setting))):
        open_gpt2(str(tmp_path))


def test_changed_weights_change_the_identity_and_missing_ones_are_refused(tiny_gpt2, tmp_path):
    path = shutil.copytree(tiny_gpt2, tmp_path / "copy") / "model.safetensors"
    original = open_gpt2(str(tiny_gpt2))[0].identity
    assert open_gpt2(str(path.parent))[0].identity == original
    weights = {name: weight.clone() for name, weight in load_file(path).items() if "h.1.mlp.c_fc.weight" not in name}
    save_file(weights, path, metadata={"format": "pt"})
    checkpoint = open_gpt2(str(path.parent))[0]
    assert checkpoint.identity != original
    with pytest.raises(recgap.RecgapError, match="lacks the weight .*c_fc"):
        checkpoint.load()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_damaged_file_gets_one_line(tiny_gpt2, tmp_path, name):
    folder = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(recgap.RecgapError, match="^.*copy.*$"):
        open_gpt2(str(folder))[0].load()
