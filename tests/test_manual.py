"""The manual's examples run as written."""

import re
import shlex

import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.cli import main
from recgap_core.files import DATA


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DATA / "book" / "manual" / page).read_text(), flags=re.DOTALL)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("scoring.md", {"misranked", "restored", "entropy"}),
        ("auditing.md", {"first", "level"}),
        ("curves.md", {"cpr", "random"}),
        ("circuits.md", {"knockout"}),
        ("discovering.md", {"20", "kept"}),
        ("new-task.md", {"R-C", "C-C", "heads"}),
    ],
)
def test_python_examples(page, printed, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    assert printed <= set(capsys.readouterr().out.split())


def test_example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.json").write_text(*blocks("formats.md", "json"))
    (tmp_path / "prompts.csv").write_text(*blocks("prompts.md", "text"))
    assert main(["score", "mine.json", "--model", "gpt2", "--prompts", "prompts.csv", "--out", "scores.csv"]) == 0
    scores = pd.read_csv("scores.csv")
    assert len(scores) == 6 and (scores["size"] == 3).all() and (scores["kl"] > 0).all()


def test_a_table_of_facts_goes_from_file_to_audit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book").symlink_to(DATA / "book")
    commands = blocks("prompts.md", "bash")[0].splitlines()
    assert len(commands) <= 5 and not any(main(shlex.split(command)[1:]) for command in commands)
    assert f"capitals.csv: {len(pd.read_csv('book/example/capitals.csv'))} prompts" in capsys.readouterr().err
    scores = pd.read_csv("audit/scores.csv").query("intervention == 'resample'")
    assert scores[["kl", "ld", "pd", "q"]].notna().all(axis=None) and len(pd.read_csv("audit/verdicts.csv"))


def test_the_api_reference_lists_every_public_name():
    page = (DATA / "book" / "manual" / "api.md").read_text()
    assert set(re.findall(r":: recgap_core\.(\w+)(?:\(\))?$", page, flags=re.MULTILINE)) == set(recgap.__all__)
