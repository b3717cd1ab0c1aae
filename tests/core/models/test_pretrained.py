import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoTokenizer, GPT2LMHeadModel

import recgap_core as recgap
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.edits import edit
from recgap_core.circuits.graph import Graph
from recgap_core.models.model import Model
from recgap_core.models.pretrained import open_model
from recgap_core.scoring.interventions import INTERVENTIONS
from tests.oracles import random_model, slow_logits
from tests.strategies import Scene, random_circuit
from tests.tiny_models import FAMILIES, save_tiny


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


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_each_family_matches_hugging_face_and_the_slow_evaluator(family, tmp_path):
    original = save_tiny(family, tmp_path, max_shard_size="2MB")
    model, rng = open_model(tmp_path).checkpoint.load(), np.random.default_rng(0)
    tokens, donors, bank = torch.tensor(rng.integers(50257, size=(3, 2, 9)))
    circuit = random_circuit(Graph.of(model.config), rng, 0.6)
    scene = Scene(model.to(torch.float64), tokens, donors, [bank], 4, [circuit])
    expected = original(tokens).logits[:, -4:].log_softmax(-1).double()
    assert_close(scene.logits([scene.uniform(True)], "zero")[0].log_softmax(-1), expected, atol=2e-4, rtol=0)
    assert_close(scene.plain(tokens).log_softmax(-1), expected, atol=2e-4, rtol=0)
    for intervention in INTERVENTIONS:
        assert_close(scene.logits([circuit], intervention)[0], scene.slow(circuit, intervention))


@pytest.mark.parametrize("family", ["pythia", "llama", "qwen3", "gemma2"])
@torch.no_grad()
def test_ablating_a_head_is_patching_it_in_hugging_faces_model(family, tmp_path):
    """Under grouped-query attention the head's partner stays live, and a parallel block's MLP does not notice."""
    original, model = save_tiny(family, tmp_path), open_model(tmp_path).checkpoint.load()
    both, graph = torch.tensor([[5, 6, 7, 8], [9, 10, 11, 12]]), Graph.of(model.config)

    def patch(module, inputs):
        heads = inputs[0].unflatten(2, (4, -1))
        heads[0, :, 1] = heads[1, :, 1]

    output = next(module for name, module in original.named_modules() if name.endswith(("dense", "o_proj")))
    output.register_forward_pre_hook(patch)
    circuit = Circuit.of("c", "tiny", graph, set(graph.heads) - {"a0.h1"}, "head")
    ours = Scene(model, both[:1], both[1:], [], 4, [circuit]).logits([circuit], "resample")[0, 0]
    assert_close(ours.log_softmax(-1), original(both).logits[0].log_softmax(-1), atol=2e-4, rtol=0)
    assert ("a0.h1->m0" in graph.edges) == (family != "pythia")


@pytest.mark.parametrize(
    ("family", "processed"),
    [("gpt2", False), ("gpt2", True), ("pythia", True), ("qwen2", False), ("qwen3", True), ("gemma2", False)],
)
def test_a_loaded_bridge_gives_the_folders_scores_and_is_left_alone(family, processed, tmp_path, prompt_rows):
    save_tiny(family, tmp_path)
    bridge = boot(tmp_path).train()
    if processed:
        bridge.enable_compatibility_mode(disable_warnings=True)
    before = {name: weight.clone() for name, weight in bridge.tl_parameters().items()}
    tasks = [recgap.task_from_prompts(model, pd.DataFrame(prompt_rows)) for model in (bridge, tmp_path)]
    edges = random_circuit(tasks[0].graph, np.random.default_rng(0), 0.5).edges
    # Faithfulness is a ratio of LDs, and a random model's denominator is near 0.
    assert_frame_equal(*(recgap.score({"c": edges}, task).drop(columns="faithfulness") for task in tasks), atol=1e-4)
    assert_close(bridge.tl_parameters(), before, atol=0, rtol=0)
    assert bridge.training


def test_a_model_that_we_would_get_wrong_is_refused(tiny_gpt2, tmp_path):
    bridge = boot(shutil.copytree(tiny_gpt2, tmp_path / "copy"))
    bridge.add_hook("blocks.0.hook_mlp_out", lambda output, hook: 1.2 * output)
    with pytest.raises(recgap.RecgapError, match="differs from its own"):
        open_model(bridge)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"model_type": "gemma3"}, "model_type 'gemma3'"),
        ({"model_type": "gemma2", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"model_type": "llama", "rope_scaling": {"rope_type": "yarn"}}, "rope_type 'yarn'"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window"),
        ({"activation_function": "mish"}, "'mish'"),
    ],
)
def test_other_architectures_are_refused(tiny_gpt2, tmp_path, setting, cause):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tiny_gpt2 / "config.json").read_text()) | setting))
    with pytest.raises(recgap.RecgapError, match=cause):
        open_model(tmp_path)


def boot(folder):
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    return TransformerBridge.boot_transformers(
        str(folder), tokenizer=AutoTokenizer.from_pretrained(folder), device="cpu"
    )


def test_changed_weights_change_the_identity_and_missing_ones_are_refused(tiny_gpt2, tmp_path):
    path = shutil.copytree(tiny_gpt2, tmp_path / "copy") / "model.safetensors"
    original = open_model(tiny_gpt2).checkpoint.identity
    assert open_model(path.parent).checkpoint.identity == original
    weights = {name: weight.clone() for name, weight in load_file(path).items() if "h.1.mlp.c_fc.weight" not in name}
    save_file(weights, path, metadata={"format": "pt"})
    checkpoint = open_model(path.parent).checkpoint
    assert checkpoint.identity != original
    with pytest.raises(recgap.RecgapError, match="lacks the weight .*c_fc"):
        checkpoint.load()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_damaged_file_gets_one_line(tiny_gpt2, tmp_path, name):
    folder = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(recgap.RecgapError, match="^.*copy.*$"):
        open_model(folder).checkpoint.load()


def changed(folder, tmp_path, **settings):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | settings))
    return copy


def test_a_setting_that_changes_the_numbers_changes_the_keys_and_the_converted_model(tiny_gpt2, tmp_path):
    whole, cut = (open_model(folder).checkpoint for folder in (tiny_gpt2, changed(tiny_gpt2, tmp_path, n_layer=1)))
    assert whole.identity != cut.identity and [len(each.read().W_O) for each in (whole, cut)] == [2, 1]


@pytest.mark.parametrize("damage", [lambda data: data[:1000], lambda data: data[:-40] + bytes(range(40))])
def test_a_damaged_converted_model_is_made_again(tiny_gpt2, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("RECGAP_CACHE", str(tmp_path))
    read = open_model(tiny_gpt2).checkpoint.read
    expected = {name: weight.clone() for name, weight in read().weights().items()}
    (path,) = tmp_path.glob("models/*.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    assert_close(read().weights(), expected, atol=0, rtol=0)


@pytest.mark.parametrize("token", ["The", {"content": "The"}])
def test_the_bos_is_the_tokenizers(tiny_gpt2, tmp_path, token):
    folder = changed(tiny_gpt2, tmp_path, bos_token_id=1)
    assert open_model(folder).bos() == (50256,)
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": token}))
    assert open_model(folder).bos() == (464,)


def test_pickled_weights_are_read_and_their_code_is_never_run(tiny_gpt2, tmp_path):
    class Code:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    folder = shutil.copytree(tiny_gpt2, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(recgap.RecgapError, match="has no model.safetensors or pytorch_model.bin"):
        open_model(folder)
    torch.save(state := load_file(tiny_gpt2 / "model.safetensors"), folder / "pytorch_model.bin")
    assert_close(*(open_model(each).checkpoint.load().weights() for each in (folder, tiny_gpt2)))
    torch.save(state | {"extra": Code()}, folder / "pytorch_model.bin")
    with pytest.raises(recgap.RecgapError, match="hold more than tensors"):
        open_model(folder).checkpoint.load()
    assert not (tmp_path / "ran").exists()


def test_a_missing_shard_is_named(tmp_path):
    save_tiny("llama", tmp_path, max_shard_size="2MB")
    (shard := max(tmp_path.glob("*.safetensors"))).unlink()
    with pytest.raises(recgap.RecgapError, match=f"has no {shard.name}, a shard"):
        open_model(tmp_path)


def test_a_hub_error_keeps_its_reason(monkeypatch):
    def gated(*file, revision):
        raise OSError("401 Client Error.\n\nAccess to this model is restricted.") from TimeoutError("proxy")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", gated)
    with pytest.raises(recgap.RecgapError, match=r"^.*Access to this model is restricted.*proxy\)$"):
        open_model("some/model")


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu", torch.bfloat16), torch.inference_mode])
def test_the_callers_mode_changes_nothing(tiny_gpt2, prompt_rows, tmp_path, monkeypatch, mode):
    def work(name):
        monkeypatch.setenv("RECGAP_CACHE", str(tmp_path / name))
        task = recgap.task_from_prompts(shutil.copytree(tiny_gpt2, tmp_path / name / "tiny"), pd.DataFrame(prompt_rows))
        return recgap.score(recgap.discover(task, "eap", size=9), task)

    with mode():
        within = work("within")
    assert_frame_equal(within, work("plain"), check_exact=True)


def test_a_device_without_float64_is_never_asked_for_it(monkeypatch):
    model, asked = random_model(0).to(torch.float32), []
    monkeypatch.setattr(Model, "device", property(lambda self: torch.device("mps" if self is model else "cpu")))
    monkeypatch.setattr(torch.Tensor, "to", lambda self, target: asked.append(target) or self)
    model.to(torch.float64)
    assert list(dict.fromkeys(asked)) == ["cpu", torch.float64]
