from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

import recgap_core as recgap
from recgap_core.discovery import edge_sp
from recgap_core.discovery.methods import METHODS, OBJECTIVES
from recgap_core.discovery.sweep import Sweep
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.models.model import Model
from recgap_core.runs import discovery
from recgap_core.tasks.sampling import Design, one_of
from recgap_core.tasks.task import Task
from tests.oracles import random_model

PLANTED = {"input->m0", "m0->a1.h1<v>", "input->a1.h1<k>", "a1.h1->logits"}
QUICK = {"top-k": {"steps": 60}, "acdc": {"n_prompts": 8}, "edge-sp": {"steps": 60, "batch_size": 20, "penalty": 0.1}}
REPLICA = recgap.load_task("interpbench-93-replica", n_prompts=4)


def planted_task(noise=0.001, scale=1.0):
    """The input writes dimensions 0-3; m0 maps those to 4-7; a1.h1 moves those to 8-11, which the logits read."""
    strong = random_model(0, norm=False, d_model=12).weights()
    weights = {name: noise * weight for name, weight in strong.items()}
    for name, place in [
        ("W_E", np.s_[:, :4]),
        ("W_in", np.s_[0, :, :4]),
        ("W_out", np.s_[0, 4:8]),
        ("b_QKV", np.s_[1, 0, 1]),
        ("W_QKV", np.s_[1, 1, 1, :, :4]),
        ("W_QKV", np.s_[1, 2, 1, :, 4:8]),
        ("W_O", np.s_[1, 1, :, 8:]),
        ("W_U", np.s_[:, 8:]),
    ]:
        weights[name][place] = 2 * scale * strong[name][place]
    model = Model(random_model(0, norm=False, d_model=12).config, **weights)

    def sample(stream, n):
        tokens = stream.randint(13, size=(n, 4))
        return tokens, one_of(
            np.arange(13), model.logits(model.forward(torch.tensor(tokens))[:, -1:]).argmax(2).numpy()
        )

    checkpoint = Checkpoint("planted", f"planted {noise} {scale}", model.config, lambda: model)
    return Task("planted", checkpoint, Design(sample).splits("planted", 40), None, str, str)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_a_planted_circuit(method):
    found = recgap.discover(planted_task(), method, size=len(PLANTED), **QUICK.get(method, {}))
    assert set(found.circuit.edges) == PLANTED
    assert found.connected_size == len(PLANTED)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"top-k"}))  # whose scores are ranks
@pytest.mark.parametrize("size", [1, 20, 46])
def test_the_size_is_exact_although_most_edges_tie(method, size):
    found = recgap.discover(planted_task(noise=0), method, size=size, **{"edge-sp": {"steps": 3}}.get(method, {}))
    assert found.scores["score"].value_counts(dropna=False).max() > 1
    assert found.circuit.size == found.scores["kept"].sum() == found.settings["size"] == size


@pytest.mark.parametrize("method", METHODS)
def test_heads_are_the_unit_where_the_reference_has_them(method):
    task = planted_task()
    task = replace(task, reference=recgap.load_circuit(["a0.h0"], task))
    assert recgap.discover(task, method, **QUICK.get(method, {})).circuit.components == ["a1.h1"]


@pytest.mark.parametrize("method", METHODS)
def test_nodes_are_heads_and_mlps(method):
    found = recgap.discover(planted_task(), method, size=2, unit="node", **QUICK.get(method, {})).circuit
    assert (found.unit, found.components) == ("node", ["m0", "a1.h1"])


@pytest.mark.parametrize("method", METHODS)
def test_an_objective_that_nothing_changes_is_refused(method):
    with pytest.raises(recgap.RecgapError, match="no gradient"):
        recgap.discover(planted_task(noise=0, scale=0), method, size=3, **{"edge-sp": {"steps": 2}}.get(method, {}))


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("eap", {"size": 263}, "beyond the graph's 262 edges"),
        ("acdc", {"size": 0}, "at least 1"),
        ("eap", {"objective": "kl"}, "KL has no gradient"),
        ("edge-sp", {"objective": "q"}, "no gradient"),
        ("eap", {"steps": 3}, "unknown eap setting 'steps'"),
        ("acdc", {"threshold": -1}, "positive"),
        ("eap", {"n_prompts": 5}, "has 4 discovery prompts"),
        ("eap", {"unit": "neuron"}, "unknown unit 'neuron'"),
        ("eap", {"unit": "node"}, "no reference circuit of nodes"),
        ("edge-sp", {"objective": "likeness"}, "unknown objective 'likeness'"),
        ("top-k", {"seconds": 0}, "positive"),
        ("sp", {}, "unknown method"),
    ],
)
def test_bad_request_is_refused(method, options, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        recgap.discover(REPLICA, method, **options)


def test_a_seed_or_setting_changes_the_result_and_a_repeat_is_read(tmp_path, monkeypatch):
    changes = [{}, {"seed": 1}, {"steps": 2}, {"n_prompts": 3}, {"objective": "kl"}]
    found = [recgap.discover(REPLICA, "eap-ig", store=tmp_path, **change) for change in changes]
    assert len({each.scores["score"][0] for each in found}) == len(changes)
    monkeypatch.delattr(Checkpoint, "load")
    again = recgap.discover(REPLICA, "eap-ig", size=5, store=tmp_path)
    assert set(again.circuit.edges) == set(found[0].scores["component"][:5])


def test_interrupted_acdc_resumes_to_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "SAVE_EVERY_SECONDS", 0)
    prune, calls, dies_at = Sweep.prune, [], []

    def counted(self, *arguments):
        calls.append(arguments[0])
        if len(calls) in dies_at:
            raise KeyboardInterrupt
        return prune(self, *arguments)

    monkeypatch.setattr(Sweep, "prune", counted)
    expected = recgap.discover(REPLICA, "acdc", size=30, store=tmp_path / "undisturbed")
    n_stages, calls[:], dies_at[:] = len(calls), [], [4, 12]
    for _ in dies_at:
        with pytest.raises(KeyboardInterrupt):
            recgap.discover(REPLICA, "acdc", size=30, store=tmp_path / "store")
    assert recgap.discover(REPLICA, "acdc", size=30, store=tmp_path / "store").scores.equals(expected.scores)
    assert len(calls) == n_stages + len(dies_at)
    assert not list((tmp_path / "store" / "checkpoints").iterdir())


def test_expected_open_is_how_often_a_sampled_gate_is_open():
    theta, uniform = torch.tensor([-3.0, 0.0, 2.0]), torch.linspace(0, 1, 100_000)[:, None]
    gates = edge_sp.sample_gates(theta, uniform)
    assert (gates > 0).float().mean(dim=0).sum().item() == pytest.approx(edge_sp.expected_open(theta).item(), abs=1e-3)
    assert gates.min() == 0 and gates.max() == 1


@pytest.mark.parametrize(
    ("method", "objective"), [each for each in product(METHODS, OBJECTIVES) if each != ("eap", "kl")]
)
def test_every_method_and_objective_clearly_beats_chance_on_that_objective(method, objective):
    task = recgap.load_task("interpbench-45-replica", n_prompts=40)
    found = recgap.discover(task, method, size=30, objective=objective, **{"top-k": {"steps": 30}}.get(method, {}))
    found = found.circuit
    chance = [
        replace(found, name=str(seed), members=np.random.default_rng(seed).permutation(found.members))
        for seed in range(10)
    ]
    whole = replace(found, name="whole", members=np.ones_like(found.members))
    ours, best, *others = recgap.score([found, whole, *chance], task, interventions="resample", splits="test")[
        objective
    ]
    assert (ours - np.mean(others)) / (best - np.mean(others)) > 0.5


def test_edge_sp_on_ld_reaches_its_size_although_more_edges_would_widen_the_margin():
    task = planted_task(noise=1, scale=3)
    assert recgap.discover(task, "edge-sp", size=5, objective="ld").details["expected_size"] < 10


def poisoned_task():
    task = planted_task()
    weights = {name: weight.clone() for name, weight in task.checkpoint.load().weights().items()}
    weights["W_E"][3] = torch.nan
    return replace(
        task, checkpoint=replace(task.checkpoint, identity="NaN", read=lambda: Model(task.checkpoint.config, **weights))
    )


@pytest.mark.parametrize("method", [*METHODS, None])
def test_nan_in_a_run_is_an_error_and_is_not_stored(method, tmp_path):
    with pytest.raises(recgap.RecgapError, match="NaN"):
        if method:
            recgap.discover(poisoned_task(), method, size=3, store=tmp_path, **QUICK.get(method, {}))
        else:
            recgap.audit({"a": list(PLANTED), "b": []}, poisoned_task(), store=tmp_path)
    assert not list(tmp_path.rglob("*.parquet"))


def test_edge_sp_in_parts_and_without_kept_donors_takes_the_same_steps(monkeypatch, tmp_path):
    def scores(name):
        found = recgap.discover(planted_task(noise=0.1), "edge-sp", size=4, steps=12, store=tmp_path / name)
        return found.scores.set_index("component")["score"].sort_index()

    expected = scores("whole")
    monkeypatch.setattr(edge_sp, "GATED_FLOATS", 1)
    monkeypatch.setattr(edge_sp, "KEPT_CONTEXTS", 0)
    np.testing.assert_allclose(scores("parts"), expected, atol=1e-5)


def test_a_prompt_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("recgap_core.discovery.run.MOST_TOKENS", 9)
    with pytest.raises(recgap.RecgapError, match="has 10 tokens, and the limit is 9"):
        recgap.discover(REPLICA, "eap")
