import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import recgap_core as recgap
from recgap_core.scoring import jobs
from recgap_core.scoring.interventions import INTERVENTIONS
from tests.oracles import run_hooked, slow_logits
from tests.strategies import random_circuit

ADDED = ["accuracy", "faithfulness"]


@pytest.mark.parametrize("intervention", INTERVENTIONS)
def test_prompts_of_mixed_lengths_score_as_each_would_alone(tiny_gpt2, prompt_rows, intervention):
    task = recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(prompt_rows))
    circuit, model = random_circuit(task.graph, np.random.default_rng(0), 0.6), task.checkpoint.load()
    scores = recgap.score(circuit, task, interventions=intervention, splits="test", per_prompt=True)
    bank = [tokens for prompts in task.splits["bank"] for tokens in prompts.tokens]
    alone = {prompts.ids[at]: prompts[at : at + 1] for prompts in task.splits["test"] for at in range(len(prompts))}
    assert len({prompt.length for prompt in alone.values()}) == 2
    assert len(scores) == len(alone) * (3 if intervention == "resample" else 1)
    for row in scores.itertuples():
        prompt = alone[row.prompt]
        ours = slow_logits(model, circuit, prompt.tokens[0], intervention, prompt.donors[0, row.donor], bank)[
            -1
        ].log_softmax(0)
        intact = run_hooked(model, torch.tensor(prompt.tokens[0]))[0][-1].log_softmax(0)
        right, wrong = prompt.answers.tokens[0, 0]
        assert row.kl == pytest.approx((intact.exp() * (intact - ours)).sum().item(), abs=1e-4)
        assert row.ld == pytest.approx((ours[right] - ours[wrong]).item(), abs=1e-4)


def test_summary_is_the_mean_of_the_prompts_whatever_the_blocks(monkeypatch):
    task = recgap.load_task("interpbench-58-replica", n_prompts=7)
    pool, labels = recgap.controlled_edits(task.reference, seeds=[1]), ["circuit", "intervention", "split"]
    means = recgap.score(pool, task, per_prompt=True).groupby(labels)[["kl", "ld", "pd", "q", *ADDED]].mean()
    monkeypatch.setattr(jobs, "BLOCK_PROMPTS", 3)
    summary = recgap.score(pool, task)
    assert list(summary.columns) == ["circuit", "size", "intervention", "split", "kl", "ld", "pd", "q", *ADDED]
    assert_frame_equal(summary.set_index(labels).drop(columns="size").sort_index(), means, atol=1e-4)
    assert summary["q"].notna().equals(summary["intervention"] == "resample")


def test_named_lists_of_edges_and_heads():
    task = recgap.load_task("interpbench-25-replica", n_prompts=4)
    scores = recgap.score(
        {"edges": task.graph.edges, "heads": task.graph.heads, "none": []}, task, interventions="resample"
    )
    assert scores.groupby("circuit")["size"].first().to_dict() == {"edges": 110, "heads": 8, "none": 0}
    whole = scores.query("circuit != 'none'")
    assert (whole["q"] == 100).all() and (whole["kl"] < 1e-4).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"circuits": ["reference", "reference"]}, "2 circuits are called 'reference'"),
        ({"circuits": []}, "no circuits"),
        (
            {"circuits": recgap.load_task("interpbench-93-replica", n_prompts=1).reference},
            "for the model 'interpbench-93-replica'",
        ),
        ({"interventions": "noise"}, "unknown intervention 'noise'; valid: resample, mean, zero"),
        ({"splits": "bank"}, "unknown split"),
        ({"device": "abacus"}, "cannot use the device 'abacus'"),
        ({"task": "iou"}, "unknown task 'iou'; valid: ioi, "),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause, tmp_path):
    with pytest.raises(recgap.RecgapError, match=cause):
        recgap.score(**{"circuits": "reference", "task": "interpbench-103-replica", "store": tmp_path} | arguments)
