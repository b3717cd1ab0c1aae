import re
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.circuits.edits import edit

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
    _, folder = audited
    page = (folder / "audit.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;$x^$" in page
    assert {source[:15] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/png;"}
    for path in folder.glob("*.csv"):
        assert not pd.read_csv(path, dtype=str).stack().str.startswith("=", na=False).any()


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
