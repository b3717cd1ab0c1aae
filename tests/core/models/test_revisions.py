"""Revisions, on a hub cache of our own making."""

import pytest
import torch
from torch.testing import assert_close

import recgap_core as recgap
from recgap_core.models.pretrained import open_model
from tests.tiny_models import save_tiny


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Two checkpoints of `lab/tiny`. The first is sharded, and so is read file by file."""
    repository, models = tmp_path / "models--lab--tiny", {}
    (repository / "refs").mkdir(parents=True)
    for seed, (revision, shard) in enumerate({"step1": "2MB", "main": "1GB"}.items()):
        commit = str(seed) * 40
        models[revision] = save_tiny("pythia", repository / "snapshots" / commit, seed, max_shard_size=shard)
        (repository / "refs" / revision).write_text(commit)
    (absent := repository / ".no_exist" / ("0" * 40)).mkdir(parents=True)
    (absent / "model.safetensors").touch()
    (repository / "snapshots" / ("0" * 40) / "tokenizer_config.json").write_text('{"bos_token": "The"}')
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return models


@torch.no_grad()
def test_each_revision_has_its_own_weights_and_keys_under_one_name(trained):
    opened = {"step1": open_model("lab/tiny", "step1"), "main": open_model("lab/tiny")}
    tokens = torch.tensor([[5, 6, 7]])
    for revision, original in trained.items():
        model = opened[revision].checkpoint.load()
        ours = model.logits(model.forward(tokens))
        assert_close(ours.log_softmax(-1), original(tokens).logits.log_softmax(-1), atol=2e-4, rtol=0)
    early, late = (each.checkpoint for each in opened.values())
    assert early.name == late.name and early.identity != late.identity
    assert opened["step1"].bos() == (464,)
    with pytest.raises(recgap.RecgapError, match="'lab/tiny' at the revision 'step2'"):
        open_model("lab/tiny", "step2")


def test_only_a_hub_name_has_revisions(tiny_gpt2):
    for model in (tiny_gpt2, object()):
        with pytest.raises(recgap.RecgapError, match="has no revision 'step1'"):
            open_model(model, "step1")
