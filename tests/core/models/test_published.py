"""The loaders, on replicas that are written out in the published layout."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import torch
from pandas.testing import assert_frame_equal

import recgap_core as recgap
from recgap_core.models.saved import open_replica
from recgap_core.stable import file_sha256
from recgap_core.tasks.cases import CASES
from recgap_core.tasks.docstring import word_tokenizer
from tests.oracles import lens_state


def unprocessed(name):
    """An equivalent state dict as it would be before processing: with value biases, buffers, and any norms' weights."""
    torch.manual_seed(0)
    model = open_replica(name).load()
    state, width = lens_state(model), model.config.d_model

    def add_norm(norm, readers):
        scale, shift = 0.5 + torch.rand(width), torch.randn(width)
        state.update({f"{norm}.w": scale, f"{norm}.b": shift})
        for reader in readers:
            state[reader] = state[reader] / scale[:, None]
            state[reader.replace("W_", "b_")] -= shift @ state[reader]

    for layer in range(model.config.n_layers):
        attn = f"blocks.{layer}.attn."
        state[attn + "b_V"] = torch.randn_like(state[attn + "b_V"])
        state[attn + "b_O"] -= torch.einsum("he,hed->d", state[attn + "b_V"], state[attn + "W_O"])
        state |= {attn + "mask": torch.ones(10, 10).tril().bool(), attn + "IGNORE": torch.tensor(-torch.inf)}
        if model.config.norm_eps:
            add_norm(f"blocks.{layer}.ln1", [f"{attn}W_{port}" for port in "QKV"])
    if model.config.norm_eps:
        add_norm("ln_final", ["unembed.W_U"])
        state["embed.W_E"] += torch.randn(len(model.W_E), 1)  # a layer norm removes any shift
    return state


def publish_case(folder, number, state=None):
    (folder / str(number)).mkdir(exist_ok=True)
    path = folder / str(number) / "ll_model.pth"
    torch.save(unprocessed(f"interpbench-{number}-replica") if state is None else state, path)
    return path


def assert_scores_as_its_replica(name, folder):
    tables = []
    for task in (
        recgap.load_task(name, n_prompts=8, weights_dir=folder),
        recgap.load_task(f"{name}-replica", n_prompts=8),
    ):
        tables.append(recgap.score([task.reference, *recgap.controlled_edits(task.reference, seeds=[0])], task))
    assert_frame_equal(*tables, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("number", CASES)
def test_interpbench_case_loads_from_a_folder(number, tmp_path, monkeypatch):
    path = publish_case(tmp_path, number)
    if CASES[number].sha256:
        with pytest.raises(recgap.RecgapError, match="SHA-256"):
            recgap.load_task(f"interpbench-{number}", weights_dir=tmp_path)
        monkeypatch.setitem(CASES, number, replace(CASES[number], sha256=file_sha256(path)))
    assert_scores_as_its_replica(f"interpbench-{number}", tmp_path)


@pytest.fixture
def docstring_folder(tmp_path):
    torch.save(unprocessed("docstring-replica"), tmp_path / "model_final.pth")
    settings = {"n_layers": 4, "n_heads": 8, "d_model": 64, "n_ctx": 41, "attn_only": True, "ln_eps": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    word_tokenizer().save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_docstring_loads_from_a_folder(docstring_folder):
    assert_scores_as_its_replica("docstring", docstring_folder)


def test_files_come_from_the_published_repositories(docstring_folder, monkeypatch):
    publish_case(docstring_folder, 45)
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *file, revision: asked.append(file) or docstring_folder / file[1]
    )
    assert_scores_as_its_replica("docstring", None)
    assert_scores_as_its_replica("interpbench-45", None)
    assert asked == [
        ("NeelNanda/Attn_Only_4L512W_C4_Code", "config.json"),
        ("NeelNanda/Attn_Only_4L512W_C4_Code", "model_final.pth"),
        ("NeelNanda/gpt-neox-tokenizer-digits", "tokenizer.json"),
        ("cybershiptrooper/InterpBench", "45/ll_model.pth"),
    ]


@pytest.mark.parametrize("name", ["docstring", "interpbench-45"])
def test_failed_download_names_the_replica_and_does_not_use_it(name, monkeypatch):
    def unreachable(*file, revision):
        raise ConnectionError("no route\nto the hub")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(recgap.RecgapError, match=rf"^cannot download .*no route.*'{name}-replica'$"):
        recgap.load_task(name)


def test_wrong_token_order_is_refused_even_where_always_zero_scores_ninety(tmp_path):
    state = unprocessed("interpbench-111-replica")
    state["embed.W_E"][:11] = state["embed.W_E"][:11].roll(1, dims=0)
    publish_case(tmp_path, 111, state)
    with pytest.raises(recgap.RecgapError, match="does not do its task"):
        recgap.load_task("interpbench-111", weights_dir=tmp_path).checkpoint.load()


def test_another_cases_weights_are_refused(tmp_path):
    shutil.move(publish_case(tmp_path, 82).parent, tmp_path / "45")
    with pytest.raises(recgap.RecgapError, match="it has 4 layers"):
        recgap.load_task("interpbench-45", weights_dir=tmp_path).checkpoint.load()


def test_a_pickles_code_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    publish_case(tmp_path, 45, {"embed.W_E": MakesAFolder()})
    with pytest.raises(recgap.RecgapError, match="more than tensors"):
        recgap.load_task("interpbench-45", weights_dir=tmp_path).checkpoint.load()
    assert not (tmp_path / "ran").exists()
