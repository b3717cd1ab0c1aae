import numpy as np
import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import gather
from tests.oracles import slow_logits
from tests.strategies import random_circuit


@pytest.fixture(params=["one right", "several right", "several positions"])
def task(request, tiny_gpt2, prompt_rows):
    if request.param == "several positions":
        return recgap.load_task("interpbench-58-replica", n_prompts=4)
    extra = [" them"] * (request.param == "several right")
    rows = [row | {"correct": [row["correct"], *extra]} for row in prompt_rows]
    return recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(rows))


def test_accuracy_and_faithfulness_match_their_definitions(task):
    circuit, model = (
        random_circuit(task.graph, np.random.default_rng(0), 0.7, model=task.checkpoint.name),
        task.checkpoint.load(),
    )
    options = {"interventions": "zero", "splits": "test"}
    rows, right = recgap.score(circuit, task, per_prompt=True, **options).set_index("prompt"), {}
    for prompts in task.splits["test"]:
        for row, tokens, answers, correct in zip(
            prompts.ids, prompts.tokens, prompts.answers.tokens, prompts.answers.correct, strict=True
        ):
            logits = slow_logits(model, circuit, tokens, "zero")[-prompts.n_scored :].numpy()
            right[row] = correct[range(len(logits)), np.take_along_axis(logits, answers, 1).argmax(1)].mean()
            assert rows.loc[row, "text"] == task.decode(tokens.tolist())
    assert (rows["accuracy"] / 100).to_dict() == pytest.approx(right)
    scores = recgap.score([circuit, "full", "empty"], task, **options)
    own, whole, nothing = scores["ld"]
    assert scores["faithfulness"].tolist() == [pytest.approx((own - nothing) / (whole - nothing)), 1, 0]
    assert rows["faithfulness"].mean() == pytest.approx(scores["faithfulness"][0])


def test_scores_stored_without_accuracy_serve_where_it_follows(tiny_gpt2, prompt_rows, tmp_path, monkeypatch):
    task = recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(prompt_rows))
    ends = [recgap.load_circuit(word, task) for word in ("full", "empty")]
    gather(task, ends, [("test", "zero")], Runner.of(tmp_path))
    monkeypatch.delattr(Checkpoint, "load")
    assert recgap.score(ends, task, interventions="zero", splits="test", store=tmp_path)["accuracy"].notna().all()


def test_without_answers_there_is_no_accuracy_or_faithfulness(tiny_gpt2, prompt_rows, capsys):
    task = recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(prompt_rows)[["clean"]])
    assert recgap.score("empty", task, summary=True)[["accuracy", "faithfulness"]].isna().all(axis=None)
    assert "accuracy" not in capsys.readouterr().err


def test_a_summary_shows_the_baselines_and_the_table_keeps_its_rows(capsys):
    scores = recgap.score("reference", recgap.load_task("interpbench-93-replica", n_prompts=4), summary=True)
    title, _, *rows = capsys.readouterr().err.splitlines()
    assert title == "On test prompts, under resample:" and set(scores["circuit"]) == {"reference"}
    sizes = dict(row.split()[:2] for row in rows)
    assert sizes == {"reference": str(scores["size"][0]), "full": "262", "empty": "0", "random": sizes["reference"]}
