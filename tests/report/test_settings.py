import papermill
import pytest

import recgap_core as recgap
from recgap_core.evaluation import list_jobs
from recgap_core.report.experiments import RANKING_CONDITIONS, edit_pool
from recgap_core.report.settings import PROJECT, RESULTS, Settings
from recgap_core.store import Store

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
        ({"weights": True}, "valid: replica, published"),
    ],
)
def test_unknown_value_lists_the_valid_ones(change, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        Settings.of(DEFAULTS | change)


def test_papermill_fails_on_a_misspelt_parameter(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="unknown parameter 'task'; valid: tasks, profile"):
        papermill.execute_notebook(
            PROJECT / "notebooks/controlled_edits.ipynb", tmp_path / "out.ipynb", {"task": "ioi"}
        )


def test_shipped_store_has_every_result_of_the_default_book():
    settings, shipped = Settings.of(DEFAULTS), Store(RESULTS)
    for task in settings.tasks():
        keys = {circuit.key for circuit in edit_pool(task, settings)}
        for job in list_jobs(task, RANKING_CONDITIONS):
            assert keys <= shipped.read(job.key).keys(), (task.name, job.split, job.intervention)


@pytest.mark.parametrize(
    ("tasks", "shown", "absent"),
    [("ioi,acronym", "Acronym", "Greater-Than"), ("interpbench-93-replica", "InterpBench 93 (replica)", "IOI")],
)
def test_section_3_runs_on_some_of_the_tasks(tasks, shown, absent, tmp_path):
    source = PROJECT / "notebooks/controlled_edits.ipynb"
    notebook = papermill.execute_notebook(source, tmp_path / "out.ipynb", {"tasks": tasks})
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = "".join(output.get("text/html", "") for output in outputs)
    assert shown in pages and absent not in pages and "table-13.csv" in pages
