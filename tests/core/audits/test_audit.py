import re
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.circuits.edits import edit
from recgap_core.drawing.verb import draw_on_task

TASK = recgap.load_task("interpbench-93-replica", n_prompts=40)
HOSTILE = "=<script>$x^$</script>"


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder, reference = tmp_path_factory.mktemp("audit"), TASK.reference
    smaller = [edge for edge in reference.edges if edge != "input->a2.h3<q>"]
    circuits = {"good": reference, "twin": smaller, HOSTILE: edit(reference, 56, 0), "poor": edit(reference, 83, 1)}
    circuits |= {f"fair{seed}": edit(reference, 22, seed) for seed in range(3)}
    return recgap.audit(circuits, TASK, out=folder), folder


def test_verdicts_follow_the_held_out_scores(audited):
    result, _ = audited
    q, verdicts = result.circuits.set_index("circuit")["q"], result.verdicts.set_index(["first", "second"])
    assert verdicts["delta_q"].tolist() == pytest.approx([q[first] - q[second] for first, second in verdicts.index])
    assert verdicts.loc[("good", "poor"), "verdict"] == "better"
    assert verdicts.loc[("good", "twin"), "verdict"] == "too close to call"
    assert "good has 111 edges and twin has 110 edges" in verdicts.loc[("good", "twin"), "statement"]
    assert "unequal" not in verdicts.loc[("good", "poor"), "statement"]
    assert recgap.audit(result.audited[3::-3], TASK, attempts=0).verdicts["verdict"].tolist() == ["worse"]


def test_flags_are_the_scores_that_prefer_the_lower_q_and_decided_ones_are_restored(audited):
    result, _ = audited
    q, rows = result.circuits.set_index("circuit")["q"], result.scores.query("split == 'validation'")
    expected = {
        (a.circuit, b.circuit, a.intervention, metric)
        for a in rows.itertuples()
        for b in rows[rows["intervention"] == a.intervention].itertuples()
        for metric, sign in {"kl": -1, "ld": 1, "pd": 1}.items()
        if q[a.circuit] > q[b.circuit] and sign * (getattr(b, metric) - getattr(a, metric)) > 1e-4
    }
    key = ["better", "worse", "intervention", "metric"]
    assert set(map(tuple, result.misranked[key].to_numpy())) == expected
    assert result.repairs[key].to_numpy().tolist() == result.misranked.query("decided")[key].to_numpy().tolist() != []


def test_the_page_stands_alone_and_names_stay_text(audited):
    result, folder = audited
    page = (folder / "audit.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;$x^$" in page
    assert {source.partition(";")[0] for source in re.findall(r'src="([^"]*)', page)} == {"data:image/svg+xml"}
    assert sorted(re.findall(r'href="([^"]*)', page)) == sorted(path.name for path in folder.glob("*.csv"))
    assert "href" not in result._repr_html_()  # a notebook has no files beside it
    for path in folder.glob("*.csv"):
        assert not pd.read_csv(path, dtype=str).stack().str.startswith("=", na=False).any()


def test_the_page_opens_with_the_winner_and_draws_names_in_any_script(audited):
    good, poor = audited[0].audited[::3][:2]
    result = recgap.audit({"悪い回路": poor, "好的电路": good}, TASK, attempts=0)
    page, q = result._repr_html_(), result.q
    opening = f"好的电路 is the better circuit: its Q is {q.max():.1f}%, against {q.min():.1f}% for 悪い回路."
    assert re.search("<p.*?>(?:<b>)?(.*?)<", page)[1] == str(result).splitlines()[0] == opening
    shared = draw_on_task(TASK, result.drawings.strengths, *result.audited[::-1])
    assert shared._repr_html_() in page and "only 悪い回路" in shared.svg
    assert audited[0].headline.startswith("There is no clear winner: good, twin")


def test_baselines_stand_beside_the_circuits_and_leave_the_released_rows_alone(audited):
    result, _ = audited
    names = [circuit.name for circuit in result.audited]
    assert result.circuits["circuit"].tolist() == result.scores["circuit"].unique().tolist() == names
    assert list(result.circuits)[:5] == ["circuit", "unit", "size", "connected_size", "q"]
    assert list(result.verdicts)[:9] == (
        ["first", "second", "verdict", "delta_q", "low", "high", "test_prompts", "prompts_needed", "statement"]
    )
    ends = recgap.score(["full", "empty", "random"], TASK, interventions="resample", splits="test")
    columns = ["size", "q", "accuracy", "faithfulness", "kl"]
    assert result.baselines["size"].tolist() == [len(TASK.graph.edges), 0, 111, 110]
    assert result.baselines[columns][:3].to_numpy() == pytest.approx(ends[columns].to_numpy(), abs=1e-4)
    assert all(name in text for name in result.baselines["circuit"] for text in (str(result), result._repr_html_()))
    assert "fails" not in str(result)


def test_baselines_may_be_audited_too():
    result = recgap.audit({"all": "full", "mine": TASK.reference.pruned(), "random": "random"}, TASK, attempts=0)
    assert result.circuits["beats_random"].tolist() == [pd.NA, True, pd.NA]
    assert result.circuits["faithfulness"][0] == pytest.approx(1)


def test_differences_and_contrasts_are_those_of_the_prompts(audited):
    result, _ = audited
    rows = recgap.score(result.audited, TASK, interventions="resample", splits="test", per_prompt=True)
    means = rows.groupby(["circuit", "prompt"])[["q", "kl", "ld", "pd", "faithfulness"]].mean()
    gaps, pair = means.loc["good"] - means.loc["poor"], "first == 'good' and second == 'poor'"
    verdict, found = result.verdicts.query(pair).iloc[0], result.contrasts.query(pair)
    for metric in ("kl", "ld", "pd", "faithfulness"):
        assert verdict[f"delta_{metric}"] == pytest.approx(gaps[metric].mean())
        assert verdict[f"{metric}_low"] < gaps[metric].mean() < verdict[f"{metric}_high"]
    most = gaps.abs().round(4).sort_values(["q", "ld"], ascending=False)[:5]
    assert found["prompt"].tolist() == most.index.tolist()
    assert (found["first_ld"] - found["second_ld"]).tolist() == pytest.approx(gaps["ld"][most.index].tolist())
    assert found["text"].tolist() == [TASK.decode(TASK.splits["test"][0].tokens[at].tolist()) for at in most.index]
    own = [table.query("circuit == 'good'").reset_index(drop=True) for table in (result.per_prompt, rows)]
    pd.testing.assert_frame_equal(*own)


def test_it_says_when_the_model_fails_or_a_circuit_has_no_path():
    def swapped(prompts):
        return replace(prompts, answers=replace(prompts.answers, correct=np.roll(prompts.answers.correct, 1, axis=2)))

    task = replace(TASK, splits={split: list(map(swapped, groups)) for split, groups in TASK.splits.items()})
    result = recgap.audit({"mine": TASK.reference.pruned(), "cut": ["input->m0", "m1->logits"]}, task, attempts=0)
    for text in (str(result), result._repr_html_()):
        assert "it fails this task" in text and "cut has no path from the input to the logits" in text
        assert "random circuit of the same size: cut." in text


def test_circuits_that_differ_only_in_positions_have_differences():
    shared = ["input->m0", "m0->logits@3"]
    result = recgap.audit({"a": [*shared, "m0->logits@4"], "b": [*shared, "m0->logits@5"]}, TASK, attempts=0)
    assert result.differences.to_numpy().tolist() == [["m0->logits@4", "a"], ["m0->logits@5", "b"]]


def test_repeating_the_test_prompts_does_not_narrow_an_interval(audited):
    (test,) = TASK.splits["test"]
    repeated = replace(TASK, splits=TASK.splits | {"test": [test, replace(test, ids=test.ids + len(test))]})
    pd.testing.assert_frame_equal(recgap.audit(audited[0].audited, repeated, attempts=0).verdicts, audited[0].verdicts)


def test_it_overwrites_no_file_of_the_users(audited, tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(recgap.RecgapError, match="would overwrite"):
        recgap.audit(audited[0].audited, TASK, out=tmp_path)
    assert (tmp_path / "scores.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"task": TASK}, "compares 2 to 30"),
        ({"model": "gpt2"}, "either a task"),
        ({"task": TASK, "levels": [0.8]}, "whole percentages"),
    ],
)
def test_bad_request_is_refused(arguments, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        recgap.audit(["reference"], **arguments)


def test_the_verdicts_are_on_disk_before_the_rest_is_computed(audited, tmp_path):
    early = []
    recgap.audit(
        audited[0].audited[::3],
        TASK,
        out=tmp_path,
        on_verdicts=lambda _: early.append((tmp_path / "audit.html").read_bytes()),
    )
    assert b"good is better than poor" in early[0] and b"Not computed yet" in early[0]
    assert b"Not computed yet" not in (tmp_path / "audit.html").read_bytes()


@pytest.fixture
def home(tmp_path, monkeypatch, audited):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for folder, circuit in zip(("results", "other"), audited[0].audited[::3], strict=False):
        (tmp_path / folder).mkdir()
        circuit.save(f"~/{folder}/circuit.json")
    return tmp_path


@pytest.mark.parametrize("name", ["scores.csv", "audit.html"])
@pytest.mark.parametrize("after_an_audit", [False, True])
def test_a_file_of_the_users_is_safe_under_a_tilde_and_beside_an_earlier_audit(home, name, after_an_audit):
    audit = partial(recgap.audit, ["~/results/circuit.json", "~/other/circuit.json"], TASK, out="~/results", attempts=0)
    for _ in range(2 * after_an_audit):
        assert audit().circuits["circuit"].tolist() == ["results/circuit", "other/circuit"]
    (home / "results" / name).write_text("mine")
    with pytest.raises(recgap.RecgapError, match="would overwrite"):
        audit()
    assert (home / "results" / name).read_text() == "mine" and not (home / "~").exists()


def test_an_input_is_safe_even_if_an_audit_wrote_it(home):
    options = {"out": "out", "attempts": 0, "columns": "kept=none"}
    recgap.audit(["results/circuit.json", "other/circuit.json"], TASK, **options)
    before = (home / "out" / "differences.csv").read_bytes()
    with pytest.raises(recgap.RecgapError, match="would overwrite an input"):
        recgap.audit(["reference", "~/out/differences.csv"], TASK, **options)
    assert (home / "out" / "differences.csv").read_bytes() == before


def test_prompts_without_answers_and_circuits_of_nodes(tmp_path):
    task = replace(
        TASK, splits={name: [replace(each, answers=None) for each in own] for name, own in TASK.splits.items()}
    )
    result = recgap.audit({"nodes": ["a2.h3", "m0"], "edges": "reference"}, task, out=tmp_path)
    assert result.verdicts[["delta_ld", "delta_faithfulness"]].isna().all(axis=None) and len(result.contrasts) == 5
    assert result.baselines["unit"].tolist() == ["edge", "edge", "node", "edge"]
    text = re.sub("<.*?>", " ", result._repr_html_())
    assert "KL\xa0(A)" in text and not re.search(r"\bnan\b", text + str(result), flags=re.IGNORECASE)
