"""The chapters run on a user's model and prompts."""

import pandas as pd
import papermill
import pytest

import recgap_core as recgap
from recgap_book.discovery import size_of
from recgap_book.panel import label
from recgap_book.pools import edit_pool
from recgap_book.settings import OWN_TASK, Settings
from recgap_core.files import DATA
from tests.book.test_settings import DEFAULTS


@pytest.fixture
def own(tiny_gpt2, prompt_rows, tmp_path):
    pd.DataFrame(prompt_rows).to_csv(tmp_path / "名前<b>.csv", index=False)
    return {"model": str(tiny_gpt2), "prompts": str(tmp_path / "名前<b>.csv"), "store": str(tmp_path / "store")}


def run(chapter, folder, **parameters):
    parameters |= {"profile": "quick", "tables_dir": "tables"}
    notebook = papermill.execute_notebook(DATA / f"notebooks/{chapter}.ipynb", None, parameters, cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "Warning" not in str(outputs)
    return "".join(output.get("data", {}).get("text/markdown", "") for output in outputs)


def test_controlled_edits_counts_what_the_library_does(own, tmp_path):
    task = recgap.task_from_prompts(own["model"], own["prompts"])
    reference = recgap.load_circuit(task.graph.edges[1::3] + task.graph.edges[2::3], task).named("reference")
    reference.save(tmp_path / "mine.json")
    assert "**On 名前-b-.csv, KL" in run("controlled_edits", tmp_path, **own, reference="mine.json")
    pairs = recgap.pairs(recgap.score([reference, *recgap.controlled_edits(reference, range(810, 813))], task))
    expected = recgap.misranking(pairs.query("metric == 'kl'")).set_index(["intervention", "kind"])["misranked"]
    table = pd.read_csv(tmp_path / "tables/table-11.csv").set_index(["intervention", "kind"])
    assert table["misranked"].to_dict() == expected.to_dict() and expected.sum() and table["paper_pairs"].isna().all()


def test_discovery_and_restoration_need_no_reference(own, tmp_path):
    assert "**On 名前-b-.csv, KL" in run("discovery", tmp_path, **own, size=12)
    costs, counts = (pd.read_csv(tmp_path / f"tables/{name}.csv") for name in ("discovery-costs", "table-17"))
    assert list(costs["Size"]) == [12] * 4 and set(counts["kind"]) == {"C-C"}
    assert "**On 名前-b-.csv, the search repairs" in run("restoration", tmp_path, **own, size=12)


def test_without_a_reference_the_size_is_a_share_of_the_edges_and_there_are_no_edits(own):
    settings = Settings.of(DEFAULTS | own, OWN_TASK)
    (task,) = settings.tasks()
    assert (len(task.graph.edges), size_of(task, settings.profile)) == (46, 2)
    with pytest.raises(recgap.RecgapError, match="has no reference circuit; give the parameter reference"):
        edit_pool(task, settings)


def test_a_built_in_task_on_another_model_does_not_pass_for_the_papers(tiny_gpt2):
    (task,) = Settings.of(DEFAULTS | {"tasks": "ioi", "model": str(tiny_gpt2)}, OWN_TASK).tasks()
    assert label(task.name) == "IOI on tiny" and task.graph.n_layers == 2


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"prompts": "a.csv"}, "prompts needs a model"),
        ({"model": "gpt2"}, "give prompts, or name a task"),
        ({"model": "gpt2", "prompts": "a.csv", "tasks": "ioi"}, "tasks and n_prompts are for built-in tasks"),
        ({"tasks": "ioi", "bos": False}, "give prompts too"),
        ({"size": 0.5}, "size must be a whole number"),
    ],
)
def test_a_parameter_that_would_have_no_effect_is_refused(given, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        Settings.of(DEFAULTS | given, OWN_TASK)
