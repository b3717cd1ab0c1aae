from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import recgap_core as recgap
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.discovery import likeness, pace, top_k
from recgap_core.discovery.connecting import connected_top, path_strengths
from recgap_core.discovery.mask import Mask
from recgap_core.scoring.judge import Judge, Readout
from tests.core.discovery.oracles import problems
from tests.core.discovery.test_run import planted_task
from tests.strategies import seeds

TASK = recgap.load_task("interpbench-45-replica", n_prompts=20)
graphs = st.builds(Graph, st.integers(1, 3), st.integers(1, 2), st.booleans())


def connected(graph, members):
    return Circuit("some", "tiny", graph, "edge", members).pruned().members


def on_test(circuits, task=TASK):
    return recgap.score(circuits, task, interventions="resample", splits="test").set_index("circuit")


@settings(max_examples=15)
@given(graphs, seeds)
def test_an_edges_path_strength_is_the_highest_cut_that_leaves_it_connected(graph, seed):
    scores = np.random.default_rng(seed).normal(size=len(graph.edges))
    expected = np.max([np.where(connected(graph, scores >= cut), cut, -np.inf) for cut in scores], axis=0)
    np.testing.assert_array_equal(path_strengths(graph, scores), expected)


@given(graphs, seeds, st.floats(0, 1))
def test_the_connected_top_has_the_size_and_wastes_none_once_a_head_has_paths(graph, seed, share):
    scores, size = np.random.default_rng(seed).normal(size=len(graph.edges)), max(1, round(share * len(graph.edges)))
    kept, plain = connected_top(graph, scores, size), scores >= np.sort(scores)[-size]
    assert kept.sum() == size and (kept >= connected(graph, plain)).all()
    for spare in np.flatnonzero(~kept) if connected(graph, kept).sum() < size else ():
        whole_paths = path_strengths(graph, scores) > np.sort(path_strengths(graph, scores))[-size - 1]
        whole_paths[spare] = True
        assert not connected(graph, whole_paths)[spare]


@pytest.mark.parametrize("seed", range(3))
def test_the_mask_finds_what_trying_every_set_finds(seed):
    """A tangent at closed gates would take the two components that do the same job."""
    vectors = np.vstack([np.diag([3.0, 2, 1.5, 0.5, 0.2]), [2.9, 0, 0, 0, 0]])
    target = np.array([3.0, 2, 1.5, 0.5, 0.2])
    best = min(combinations(range(6), 3), key=lambda some: np.square(vectors[list(some)].sum(0) - target).sum())
    mask = Mask(vectors @ target, seed)
    for _ in range(300):
        gates = mask.draw(3)
        mask.learn(gates, vectors @ (gates @ vectors - target), 0.3)
    assert {index % 5 for index in np.argsort(-mask.scores)[:3]} == set(best) == {0, 1, 2}


@settings(max_examples=15)
@given(problems(), st.booleans())
def test_the_margins_loss_is_that_of_two_coins_and_costs_on_both_sides(problem, has_answers):
    prompts = problem.prompts[0] if has_answers else replace(problem.prompts[0], answers=None)
    judge = Judge(problem.model, prompts)
    run = Readout(judge, judge.stream.roll(1, dims=2)[None])
    options = judge.answer_tokens if has_answers else torch.arange(13).expand(run.rows.shape[1], -1)
    rows = zip(*(each.logits[0].gather(1, options).tolist() for each in (run, judge.intact)), strict=True)
    for loss, (ours, theirs) in zip(likeness.margin_loss(run, 4.0)[0], rows, strict=True):
        side = [0, 1] if has_answers and prompts.answers.pooled else [np.argmax(theirs)]
        a, b = ((max(np.take(each, side)) - max(np.delete(each, side))) / 2 for each in (ours, theirs))
        coins = (torch.distributions.Bernoulli(logits=torch.tensor(each)) for each in (b, a))
        distance = (a - b) ** 2 / 2 if abs(a - b) < 1 else abs(a - b) - 0.5
        assert loss.item() == pytest.approx(torch.distributions.kl_divergence(*coins).item() + distance / 10)


def test_it_is_the_default_and_beats_its_own_shortlist():
    found = recgap.discover(TASK, size=12, steps=100)
    scores = on_test([found, recgap.discover(TASK, size=12, steps=1).circuit.named("shortlist")])
    assert found.settings["method"] == "top-k" and found.connected_size == 12
    assert scores["kl"].iloc[0] < scores["kl"]["shortlist"] and scores["q"].iloc[0] >= scores["q"]["shortlist"]


def test_both_rankings_cut_to_the_circuit_and_serve_a_curve():
    found = recgap.discover(TASK, size=20, steps=30)
    for ranking in ("absolute", "signed"):
        assert recgap.load_circuit(found, TASK, size=20, ranking=ranking).key == found.circuit.key
    areas = recgap.curve(found, TASK).areas.set_index("circuit")["cmd"]
    assert areas.iloc[0] < areas["random"] / 2


def test_a_run_repeats_to_the_bit_with_or_without_kept_batches(tmp_path, monkeypatch):
    first = recgap.discover(TASK, size=12, steps=20, store=tmp_path / "first")
    monkeypatch.setattr(top_k, "KEPT_BLOCKS", 0)
    assert recgap.discover(TASK, size=12, steps=20, store=tmp_path / "second").scores.equals(first.scores)
    assert not first.details["hurried"]


@pytest.mark.parametrize("seconds", [1, 60])
def test_the_clock_hurries_a_run_that_would_be_late(seconds, monkeypatch):
    """On a clock by which each step takes a second."""
    taken, step = [], top_k._Training.step
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=taken.__len__))

    def timed(*arguments):
        step(*arguments)
        taken.append(arguments[-1])

    monkeypatch.setattr(top_k._Training, "step", timed)
    found = recgap.discover(TASK, size=12, steps=200, seconds=seconds)
    assert found.details["hurried"] and found.circuit.size == 12
    assert 0.9 * seconds <= len(taken) <= max(seconds, 3)
    assert max(taken) == pytest.approx(top_k.RATE / max(seconds, 30) ** 0.5, rel=0.15)  # as for so many steps


def test_a_circuit_that_agrees_less_than_the_empty_one_gives_way(monkeypatch, tmp_path):
    """The mask's choice is replaced by the worst of some random circuits."""
    task, rng = planted_task(noise=1), np.random.default_rng(0)
    (own,) = task.splits["discovery"]
    own = [replace(own, donors=np.where(np.arange(4) == 0, own.donors[:, :1], own.tokens[:, None]))]
    task = replace(task, splits=task.splits | {"discovery": own, "test": own})
    drawn = [Circuit(str(at), "planted", task.graph, "edge", rng.permutation(46) < 23) for at in range(20)]
    q = on_test([*drawn, "empty"], task)["q"]
    monkeypatch.setattr(top_k, "connected_top", lambda *_: drawn[q.argmin()].members.copy())
    found = recgap.discover(task, size=23, steps=4, store=tmp_path)
    assert q.min() < q["empty"] == on_test(found, task)["q"].item()
    assert found.details["inert"] and found.circuit.size == 23


@pytest.mark.parametrize("unit", ["edge", "node", "head"])
@pytest.mark.parametrize("answers", ["long", "none"])
def test_own_prompts_of_two_lengths(tiny_gpt2, prompt_rows, unit, answers):
    rows = pd.DataFrame(prompt_rows).assign(incorrect=" Buenos Aires")
    task = recgap.task_from_prompts(tiny_gpt2, rows if answers == "long" else rows[["clean"]])
    found = recgap.discover(task, size=3, unit=unit, steps=8)
    assert (found.circuit.size, found.circuit.unit) == (3, unit) and found.scores["score"].is_unique


@pytest.mark.parametrize(("unit", "size"), [("edge", 1), ("edge", 46), ("node", 6), ("head", 4), ("head", 1)])
def test_the_smallest_and_largest_sizes(unit, size):
    assert recgap.discover(planted_task(noise=0), size=size, unit=unit, steps=10).circuit.size == size
