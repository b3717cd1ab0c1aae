"""Files whose edges have positions, written here as their tools write them."""

import pickle
import sys
from dataclasses import make_dataclass
from types import ModuleType

import numpy as np
import pytest
import torch

import recgap_core as recgap
from recgap_core.cli import main

TASK = recgap.load_task("interpbench-45-replica", n_prompts=2)
LAYERS, HEADS = TASK.graph.n_layers, TASK.graph.n_heads
PEAP = "pos_aware_edge_attribution_patching"
# By span: the subject, an empty one, the last token, and the whole prompt. Negative scores help the task.
STRONG = {("r", 0, None, "v", 0, 1): [-5, 0, 0, -1], ("h", 0, 1, "m", 0, None): [0, -9, -4, -2]}
STRONG |= {("m", 0, None, "r", LAYERS - 1, None): [7, 0, -3, 3]}


def edges(path, **options):
    return set(recgap.load_circuit(path, TASK, **options).edges)


def test_auto_circuits_token_specific_scores(tmp_path):
    scores = {"blocks.0.hook_k_input": torch.zeros(5, HEADS, 1), "blocks.0.hook_mlp_in": torch.zeros(5, 1 + HEADS)}
    scores["blocks.0.hook_k_input"][3, 1, 0], scores["blocks.0.hook_mlp_in"][0, 2] = 2, -1
    torch.save(scores, tmp_path / "scores.pkl")
    assert edges(tmp_path / "scores.pkl", size=2, ranking="absolute") == {"input->a0.h1<k>@3", "a0.h1->m0@0"}


@pytest.fixture
def peap(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, PEAP, module := ModuleType(PEAP))
    ends = [f"{end}stream_{field}" for end in ("up", "down") for field in ("type", "layer_idx", "head_idx")]
    classes = {"Edge": [*ends, "is_crossing"], "EdgeScore": ["avg_score"], "EAPResults": ["span_names", "results"]}
    for name, fields in classes.items():
        setattr(module, name, make_dataclass(name, fields, frozen=True, module=PEAP))
    sources, pairs = [("r", 0, None)], []
    for layer in range(LAYERS):
        pairs += [(*source, port, layer, head) for source in sources for head in range(HEADS) for port in "qkv"]
        sources += [("h", layer, head) for head in range(HEADS)]
        pairs += [(*source, "m", layer, None) for source in sources]
        sources.append(("m", layer, None))
    pairs += [(*source, "r", LAYERS - 1, None) for source in sources]
    results = {module.Edge(*pair, False): module.EdgeScore(np.array(STRONG.get(pair, [0] * 4), "f4")) for pair in pairs}
    results[module.Edge("q", 0, 0, "h", 0, 0, True)] = module.EdgeScore(np.float32(-99))
    content = module.EAPResults(["subject", "none", "last", "length"], results)
    (tmp_path / "peap.pkl").write_bytes(pickle.dumps(content, pickle.HIGHEST_PROTOCOL))
    monkeypatch.delitem(sys.modules, PEAP)
    return tmp_path / "peap.pkl"


def test_peaps_scores_go_to_their_spans_or_to_the_whole_prompt(peap, tmp_path, capsys):
    assert edges(peap, size=2, ranking="signed") == {"input->a0.h1<v>", "a0.h1->m0"}
    assert "left its 1 scores of attention between spans" in capsys.readouterr().err
    options = ["--size", "4", "--ranking", "signed", "--spans", "1,3,3,4", "--out", str(tmp_path / "c.json")]
    assert main(["convert", str(peap), "--task", TASK.name, *options]) == 0
    assert edges(tmp_path / "c.json") == {"input->a0.h1<v>@1", "input->a0.h1<v>@2", "a0.h1->m0@3", "m0->logits@3"}
    found = recgap.curve(peap, TASK, ranking="signed", spans=[1, 3, 3, 4], random=False)
    assert found.curve["size"].max() == 3 * len(TASK.graph.edges)


@pytest.mark.parametrize(
    ("spans", "cause"), [("1,3", "each of subject, none"), ("3,1,4,5", "rising"), ("0,1,2,99999999", "past the limit")]
)
def test_bad_spans_are_refused(peap, spans, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        edges(peap, size=1, ranking="signed", spans=spans)


def test_an_array_of_objects_is_refused(tmp_path):
    (tmp_path / "c.pkl").write_bytes(pickle.dumps({"edges": np.array([print], object)}))
    with pytest.raises(recgap.RecgapError, match="runs no pickle's code"):
        edges(tmp_path / "c.pkl")
