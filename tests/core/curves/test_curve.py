"""Curves against hooks, with MIB's loop written out from its description."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import recgap_core as recgap
from recgap_core.circuits.circuit import Circuit
from recgap_core.cli import main
from tests.oracles import run_hooked, slow_logits

TASK = recgap.load_task("interpbench-45-replica", n_prompts=3)
EDGES, (PROMPTS,) = TASK.graph.edges, TASK.splits["test"]
SCORES = dict(zip(EDGES, np.random.default_rng(0).normal(size=len(EDGES)).tolist(), strict=True))
SCORES |= {edge: 3 * abs(SCORES[edge]) for edge in TASK.reference.edges}
curve = recgap.curve
SHARES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]


@cache
def slow_scores(edges, intervention):
    """KL, LD and Q."""
    model, circuit, rows = TASK.checkpoint.load(), Circuit.of("c", "c", TASK.graph, edges), []
    for tokens, donors, correct in zip(PROMPTS.tokens, PROMPTS.donors, PROMPTS.answers.correct, strict=True):
        intact, correct = run_hooked(model, torch.tensor(tokens))[0][1:].double(), torch.tensor(correct)
        for donor in donors if intervention == "resample" else [None]:
            logits = slow_logits(model, circuit, tokens, intervention, donor)[1:].double()
            kl = (intact.softmax(1) * (intact.log_softmax(1) - logits.log_softmax(1))).sum(1)
            ld = logits[correct] - logits.masked_fill(correct, -np.inf).amax(1)
            rows.append([kl.mean(), ld.mean(), 100 * (logits.argmax(1) == intact.argmax(1)).double().mean()])
    return np.array(rows).mean(axis=0)


def pruned(edges):
    """Drop nodes with no edge in or none out, and their edges, until nothing changes."""
    ends = {edge: re.sub("<.>", "", edge).split("->") for edge in edges}
    writers, readers = {"logits", *(a for a, _ in ends.values())}, {"input", *(b for _, b in ends.values())}
    left = frozenset(edge for edge in edges if set(ends[edge]) <= writers & readers)
    return left if len(left) == len(edges) else pruned(left)


@pytest.mark.parametrize(
    ("convention", "ranking", "intervention"),
    [("mib", "signed", "resample"), ("mib", "absolute", "zero"), (None, "absolute", "zero")],
)
def test_curves_and_areas_equal_a_slow_evaluators(convention, ranking, intervention):
    order = sorted(EDGES, key=lambda edge: -(abs(SCORES[edge]) if ranking == "absolute" else SCORES[edge]))
    sizes = [int(share * len(EDGES)) for share in SHARES]
    sizes = sizes if convention else sorted({max(1, size) for size in sizes})
    tops = [frozenset(order[:size]) for size in sizes]
    kl, ld, q = np.array([slow_scores(pruned(top) if convention else top, intervention) for top in tops]).T
    nothing = slow_scores(frozenset(), intervention)[1]
    faithfulness, x = (ld - nothing) / (ld[-1] - nothing), SHARES if convention else np.array(sizes) / len(EDGES)

    found = curve({"mine": SCORES}, TASK, ranking=ranking, convention=convention, intervention=intervention)
    rows, areas = found.curve.query("circuit == 'mine'"), found.areas.set_index("circuit")
    assert rows["size"].tolist() == sizes and rows["connected_size"].tolist() == [len(pruned(top)) for top in tops]
    expected = {"kl": kl, "ld": ld, "faithfulness": faithfulness} | ({"q": q} if intervention == "resample" else {})
    for metric, values in expected.items():
        assert rows[metric].tolist() == pytest.approx(values, rel=1e-3, abs=1e-4)
        assert (rows[f"{metric}_low"] <= values + 1e-3).all() and (values - 1e-3 <= rows[f"{metric}_high"]).all()
    assert areas.loc["mine", "cpr"] == pytest.approx(np.trapezoid(faithfulness, x), abs=1e-4)
    assert areas.loc["mine", "cmd"] == pytest.approx(np.trapezoid(abs(1 - faithfulness), x), abs=1e-4)
    for area in ("cpr", "cmd"):
        assert found.comparisons[area].item() == pytest.approx(areas.loc["mine", area] - areas.loc["random", area])


def test_its_points_are_the_circuits_that_score_takes_at_those_sizes():
    found = curve({"mine": SCORES, "reference": "reference"}, TASK, ranking="signed", sizes="40,7").curve
    assert found["circuit"].tolist() == ["mine", "mine", "random", "random", "reference"]
    given = {"mine": SCORES, "random": "random"}
    scores = recgap.score(given, TASK, size=40, ranking="signed", interventions="resample", splits="test")
    pd.testing.assert_frame_equal(found.query("size == 40")[scores.columns].reset_index(drop=True), scores)


def test_rankings_of_nodes_and_of_positions_end_at_the_whole_model():
    rng = np.random.default_rng(0)
    for names in (TASK.graph.components("node"), [f"{edge}@{pos}" for edge in EDGES for pos in range(PROMPTS.length)]):
        last = curve(dict(zip(names, rng.random(len(names)), strict=True)), TASK, random=False).curve.iloc[-1]
        assert (last["size"], last["share"], last["faithfulness"]) == (len(names), 1, pytest.approx(1, abs=1e-4))


def test_the_folder_is_replaced_but_no_file_of_the_users(tmp_path):
    for _ in range(2):
        found = curve({"=<b>回路$x^$": SCORES}, TASK, ranking="signed", sizes=[0, 9], out=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"curve.svg", "curve.csv", "areas.csv", "comparisons.csv"}
    assert "=&lt;b&gt;回路$x^$" in (tmp_path / "curve.svg").read_text("utf-8") and "<b>" not in found._repr_html_()
    assert "cannot be compared with MIB's" in str(found)
    (tmp_path / "areas.csv").write_text("mine")
    with pytest.raises(recgap.RecgapError, match="would overwrite .*areas.csv"):
        found.save(tmp_path)


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        ("reference", {}, "needs a ranking"),
        (SCORES, {"ranking": None}, "absolute or signed"),
        (SCORES, {"sizes": "1,x"}, "list of whole numbers"),
        (SCORES, {"sizes": [0.5]}, "whole number"),
        (SCORES, {"sizes": [10**6]}, "beyond the graph"),
        (SCORES, {"sizes": [1], "convention": "mib"}, "its own sizes"),
        (SCORES | {EDGES[3]: np.nan}, {}, "is NaN"),
        (dict.fromkeys(EDGES, 1.0), {}, "all alike"),
        ({"a": SCORES, "b": {"m0": 1.0, "m1": 2.0}}, {}, "differ in their unit"),
        ({"m0": 1.0, "m1": 2.0}, {"convention": "mib"}, "rankings of edges"),
    ],
)
def test_bad_request_names_its_cause(given, options, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        curve(given, TASK, **{"ranking": "signed"} | options)


def test_the_commands_that_draw_a_curve_and_combine_circuits(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    task, upside_down = ["--task", TASK.name], {edge: -abs(score) for edge, score in SCORES.items()}
    (tmp_path / "loss.json").write_text(json.dumps(upside_down | dict.fromkeys(TASK.reference.edges, -9)))
    assert main(["curve", "loss.json", *task, "--ranking", "signed", "--convention", "mib", "--out", "out"]) == 0
    assert len(pd.read_csv("out/curve.csv")) == 20 and "loss is no better than random" in capsys.readouterr().out
    assert main(["combine", "complement", "reference", *task, "--out", "rest.json"]) == 0
    assert main(["combine", "difference", "full", "rest.json", "empty", *task, "--out", "again.json"]) == 0
    assert recgap.load_circuit("again.json", TASK).key == TASK.reference.key
    assert main(["combine", "union", "full", *task, "--out", "one.json"]) == 1
