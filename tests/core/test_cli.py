import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import recgap_core as recgap
from recgap_core.cli import main
from recgap_core.tasks import language

TASK = ["--task", "interpbench-93-replica"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, edges in {"=mine": ["input->m0", "m0->logits"], "backwards": ["m1->m0"]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"edges": edges}))
    return tmp_path


def test_built_in_task_gives_the_apis_table():
    assert main(["score", "reference", *TASK, "--intervention", "zero,resample", "--out", "scores.csv"]) == 0
    expected = recgap.score("reference", TASK[1], interventions=["zero", "resample"])
    assert_frame_equal(pd.read_csv("scores.csv"), expected)


def test_own_prompts_and_a_name_that_looks_like_a_formula(tiny_gpt2, prompt_rows):
    pd.DataFrame(prompt_rows).to_csv("prompts.csv", index=False)
    assert (
        main(["score", "=mine.json", "--model", str(tiny_gpt2), "--prompts", "prompts.csv", "--out", "scores.csv"]) == 0
    )
    expected = recgap.score("=mine.json", recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(prompt_rows)))
    assert_frame_equal(pd.read_csv("scores.csv"), expected.assign(circuit="'=mine"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["backwards.json", *TASK], "impossible edge 'm1->m0'"),
        (["absent.json", *TASK], "absent.json: cannot read the circuit file"),
        (["reference"], "either --task"),
        (["reference", *TASK, "--no-bos"], "either --task"),
        (
            ["reference", "--task", "ioi"],
            "cannot download config.json of the model 'openai-community/gpt2' (offline and more)",
        ),
        (["reference", *TASK, "--out", "absent/scores.csv"], "does not exist"),
        (["=mine.json", *TASK, "--out", "=mine.json"], "overwrite an input"),
    ],
)
def test_errors_are_one_line(arguments, cause, capsys, monkeypatch):
    def offline(*file, **options):
        raise OSError("offline\nand more")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    language._gpt2.cache_clear()
    assert main(["score", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_built_in_task_runs_on_another_model_and_a_folder_has_no_revision(tiny_gpt2, capsys):
    arguments = ["score", "=mine.json", "--task", "ioi", "--model", str(tiny_gpt2), "--intervention", "zero"]
    assert main([*arguments, "--per-prompt", "--out", "scores.csv"]) == 0
    assert pd.read_csv("scores.csv")["text"].str.contains("Then, ").all()
    assert "full 46 " in " ".join(capsys.readouterr().err.split())
    assert main([*arguments, "--revision", "step1000"]) == 1 and "revision" in capsys.readouterr().err


def test_help_does_not_import_torch():
    code = "import sys, recgap_core.cli; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_discover_convert_and_audit_work_together(tiny_gpt2, prompt_rows, capsys):
    pd.DataFrame(prompt_rows).to_csv("prompts.csv", index=False)
    own = ["--model", str(tiny_gpt2), "--prompts", "prompts.csv"]
    assert main(["discover", *own, "--method", "eap-ig", "--size", "9", "--steps", "3", "--out", "ours.json"]) == 0
    assert "ours.json: 9 edges" in capsys.readouterr().out
    task = recgap.task_from_prompts(tiny_gpt2, "prompts.csv")
    assert recgap.load_circuit("ours.json", task).key == recgap.discover(task, "eap-ig", size=9, steps=3).circuit.key

    cut = ["--size", "4", "--ranking", "absolute", "--format", "eap-ig"]
    assert main(["convert", "ours.json", *own, *cut, "--out", "theirs.json"]) == 0
    assert recgap.load_circuit("theirs.json", task).key == recgap.discover(task, "eap-ig", size=4, steps=3).circuit.key

    assert main(["draw", "ours.json", "theirs.json", *own, "--out", "pair.svg"]) == 0
    assert "<svg" in Path("pair.svg").read_text()

    assert main(["audit", "ours.json", "theirs.json", *own, "--out", "audit"]) == 0
    assert "ours has 9 edges and theirs has 4 edges" in capsys.readouterr().out
    assert len(pd.read_csv("audit/verdicts.csv")) == 1


def test_a_stored_job_imports_neither_torch_nor_dask(tiny_gpt2, prompt_rows):
    pd.DataFrame(prompt_rows).to_csv("prompts.csv", index=False)
    own = ["--model", str(tiny_gpt2), "--prompts", "prompts.csv"]
    jobs = [["discover", *own, "--method", "eap", "--size", "5", "--out", "a.json"], ["score", "a.json", *own]]
    assert list(map(main, jobs)) == [0, 0]
    code = f"import sys, recgap_core.cli as c; assert not any(map(c.main, {jobs})); "
    code += "assert not {'torch', 'distributed'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_edge_sp_runs_on_long_answers_in_each_unit(tiny_gpt2, prompt_rows, capsys):
    pd.DataFrame(prompt_rows).assign(incorrect=" Buenos Aires").to_csv("prompts.csv", index=False)
    options = ["--method", "edge-sp", "--objective", "pd", "--steps", "3", "--size", "3", "--out", "a.json"]
    for unit in ("node", "edge"):
        assert main(["discover", "--model", str(tiny_gpt2), "--prompts", "prompts.csv", "--unit", unit, *options]) == 0
        assert f"a.json: 3 {unit}s" in capsys.readouterr().out


def test_bfloat16_is_close_and_has_keys_of_its_own(tiny_gpt2, prompt_rows):
    pd.DataFrame(prompt_rows).to_csv("prompts.csv", index=False)
    own = ["--model", str(tiny_gpt2), "--prompts", "prompts.csv", "--store", "store"]
    for method in (["eap-ig"], ["acdc"], ["edge-sp", "--steps", "3"]):
        assert (
            main(["discover", *own, "--dtype", "bfloat16", "--size", "20", "--out", "a.json", "--method", *method]) == 0
        )
    for name, dtype in {"narrow": ["--dtype", "bfloat16"], "default": []}.items():
        assert main(["score", "a.json", *own, *dtype, "--out", f"{name}.csv"]) == 0
    assert 1e-6 < (pd.read_csv("narrow.csv")["kl"] - pd.read_csv("default.csv")["kl"]).abs().max() < 0.05
