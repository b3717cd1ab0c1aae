import re
from contextlib import nullcontext

import pandas as pd
import papermill
import pytest

import recgap_core as recgap
from recgap_book.cohort import arms, cohort_of, controlled
from recgap_book.discovery import all_pools, discoveries, discovery_left, members, runs_of
from recgap_book.parameters import check_parameters
from recgap_book.pools import edit_pool, edit_scores, ranking_scores, scoring_left
from recgap_book.selection import answer_scores
from recgap_book.settings import RESULTS, Settings
from recgap_book.variants import fresh_scores, ioi_variant_scores
from recgap_core.discovery.run import Run
from recgap_core.files import DATA
from recgap_core.scoring.scorer import Scorer

DEFAULTS = {"tasks": "all", "profile": "paper", "weights": "replica", "weights_dir": "", "device": "cpu", "store": ""}


@pytest.mark.parametrize("tasks", ["ioi,acronym", " ioi, acronym,ioi", ["ioi", "acronym"]])
def test_tasks_as_a_string_or_a_list(tasks):
    assert Settings.of(DEFAULTS | {"tasks": tasks}).task_names == ("ioi", "acronym")


def test_weights_switches_the_panel_but_never_a_named_task():
    replicas, published = (
        Settings.of(DEFAULTS | {"weights": weights}).task_names for weights in ("replica", "published")
    )
    assert len(published) == 14 and sum(name.endswith("-replica") for name in replicas) == 11
    assert published == tuple(name.removesuffix("-replica") for name in replicas)
    assert Settings.of(DEFAULTS | {"tasks": "docstring"}).task_names == ("docstring",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tasks": "ioi,iou"}, "unknown task 'iou'; valid: all, ioi, "),
        ({"tasks": 113}, "unknown task '113'"),
        ({"profile": "fast"}, "unknown profile 'fast'; valid: paper, quick"),
        ({"n_seeds": 0}, "n_seeds must be a whole number"),
        ({"budgets": {"acdc": {"steps": 3}}}, "unknown acdc setting 'steps'"),
        ({"weights": True}, "valid: replica, published"),
    ],
)
def test_unknown_value_lists_the_valid_ones(change, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        Settings.of(DEFAULTS | change)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("controlled_edits", {"task": "ioi"}, "unknown parameter 'task'; valid: tasks, profile"),
        ("audit", {"circuits": "reference", "task": "interpbench-93-replica", "levels": [0.8]}, "whole percentages"),
    ],
)
def test_a_mistake_gets_its_message_and_no_traceback(name, parameters, message, tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match=message) as caught:
        papermill.execute_notebook(DATA / f"notebooks/{name}.ipynb", tmp_path / "out.ipynb", parameters, cwd=tmp_path)
    assert len(caught.value.traceback) == 1


def test_shipped_store_has_every_result_of_the_default_book(tmp_path, monkeypatch):
    monkeypatch.delattr(Scorer, "__call__")
    monkeypatch.delattr(Run, "find")
    settings = Settings.of(DEFAULTS | {"store": tmp_path})
    tasks = settings.tasks()
    assert controlled(tasks, arms(*cohort_of(tasks, settings)), settings)["arm"].nunique() == 4
    for task in tasks:
        circuits = list(members(all_pools(task, settings)).values())
        ranking_scores(circuits, task, settings), answer_scores(task, circuits, settings.runner)
        if task.checkpoint.name == "gpt2":
            fresh_scores(task, settings)
    assert len(list(ioi_variant_scores(tasks[0], settings))) == 5
    assert sum(path.stat().st_size for path in RESULTS.rglob("*") if path.is_file()) < 30e6


def test_overrides_reach_the_work_and_the_count_of_what_is_left(tmp_path):
    changes = {"profile": "large", "n_seeds": 2, "n_prompts": 5, "budgets": {"eap-ig": {"steps": 2}}, "store": tmp_path}
    settings = Settings.of(DEFAULTS | changes | {"tasks": "interpbench-93-replica"})
    (task,) = settings.tasks()
    assert [
        (run.settings["n_prompts"], run.settings["steps"]) for run in runs_of(task, "eap-ig", settings.profile)
    ] == [(5, 2)] * 2
    pools = {task: edit_pool(task, settings)}
    assert scoring_left(pools, settings) == "Scoring: 0 passes are stored, and 104 are left."  # 13 circuits, 8 jobs
    edit_scores(task, settings), discoveries(task, settings, ["eap"])
    assert scoring_left(pools, settings) == "Scoring: 104 passes are stored, and 0 are left."
    assert discovery_left([task], settings) == "Discovery: 2 runs are stored, and 6 are left."


@pytest.mark.parametrize(
    ("tasks", "shown", "absent"),
    [("ioi,acronym", "Acronym", "Greater-Than"), ("interpbench-93-replica", "InterpBench 93 (replica)", "IOI")],
)
def test_section_3_runs_on_some_of_the_tasks(tasks, shown, absent, tmp_path):
    source = DATA / "notebooks/controlled_edits.ipynb"
    notebook = papermill.execute_notebook(source, tmp_path / "out.ipynb", {"tasks": tasks}, cwd=tmp_path)
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = "".join(output.get("text/html", "") for output in outputs)
    assert shown in pages and absent not in pages and "table-13.csv" in pages


@pytest.mark.parametrize("name", ["discovery", "restoration", "context"])
def test_later_sections_run_on_one_task_that_has_no_case(name, tmp_path):
    parameters = {"tasks": "interpbench-93-replica", "store": str(tmp_path)}
    notebook = papermill.execute_notebook(
        DATA / f"notebooks/{name}.ipynb", tmp_path / "out.ipynb", parameters, cwd=tmp_path
    )
    expected = {"discovery": "InterpBench 93 (replica)", "restoration": "No repair", "context": "have no case"}
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    assert expected[name] in outputs and not re.search(r"<tbody>(\\n| )*</tbody>", outputs)
    assert ("<img" in outputs) == (name == "discovery")  # no plot is blank
    if name == "discovery":
        assert set(pd.read_csv(*tmp_path.glob("tables/*/table-21.csv"))["metric"]) == {"kl", "ld", "pd"}


@pytest.mark.parametrize(
    ("cells", "wrong"),
    [
        (["tasks = 1\nn_seed = 3\nstore = ''"], "n_seed"),
        (["tasks = 1\nstore = ''", "n_seed = 3"], "n_seed"),
        (["tasks = 1\nn_seed = 3\nstore = ''", "tasks = 1\nn_seeds = 3\nstore = ''"], None),
        (["oops(", "_root = 'x'\ntasks = 1\nstore = _root", "settings = f()", "CELLS = []"], None),
    ],
)
def test_a_misspelt_parameter_fails_in_a_live_kernel_until_it_is_mended(cells, wrong):
    with pytest.raises(recgap.RecgapError, match=f"unknown parameter '{wrong}'") if wrong else nullcontext():
        check_parameters({"In": ["", *cells, "check()"]}, ["tasks", "n_seeds", "store"])
