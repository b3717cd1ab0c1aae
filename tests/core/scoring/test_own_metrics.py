import numpy as np
import pandas as pd
import pytest
import torch

import recgap_core as recgap
from tests.oracles import slow_logits
from tests.strategies import random_circuit

REPLICA = recgap.load_task("interpbench-93-replica", n_prompts=4)


def margin(logits, batch):
    """LD, as a user would write it."""
    chosen = logits.gather(2, batch.answers)
    return (chosen[batch.correct].view(chosen.shape[:2]) - chosen.masked_fill(batch.correct, -1e9).amax(2)).mean(1)


def divergence(logits, batch):
    p, q = batch.intact_logits.log_softmax(2), logits.log_softmax(2)
    batch.intact_logits.zero_()  # harms nothing else
    return (p.exp() * (p - q)).sum(2).mean(1)


def test_logits_are_the_hooked_models_in_the_order_of_their_table(tiny_gpt2, prompt_rows):
    task = recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(prompt_rows))
    circuit = random_circuit(task.graph, np.random.default_rng(0), 0.6)
    logits, rows = recgap.logits(circuit, task)
    assert logits.shape == (12, 1, 50257) and rows["prompt"].is_monotonic_increasing
    alone = {prompts.ids[at]: prompts[at : at + 1] for prompts in task.splits["test"] for at in range(len(prompts))}
    for ours, row in zip(logits, rows.itertuples(), strict=True):
        prompt = alone[row.prompt]
        expected = slow_logits(
            task.checkpoint.load(), circuit, prompt.tokens[0], "resample", prompt.donors[0, row.donor]
        )
        torch.testing.assert_close(ours, expected[-1:], atol=1e-4, rtol=0)
        assert row.text.endswith(prompt_rows[row.prompt]["clean"])


def test_own_metrics_can_rebuild_ours():
    pool = recgap.controlled_edits(REPLICA.reference, seeds=[0])
    scores = recgap.score(pool, REPLICA, metrics={"margin": margin, "divergence": divergence})
    np.testing.assert_allclose(scores[["margin", "divergence"]], scores[["ld", "kl"]], atol=1e-4)


@pytest.mark.parametrize("method", ["eap", "eap-ig", "acdc"])
def test_own_objective_finds_what_ours_does(method, tmp_path):
    ours, own = (recgap.discover(REPLICA, method, size=20, objective=each) for each in ("ld", margin))
    assert own.circuit.key == ours.circuit.key
    own.save(tmp_path / "own.json")
    assert "the function margin" in (tmp_path / "own.json").read_text()


def test_a_function_that_reads_something_else_now_is_never_served_an_old_result(tmp_path):
    scale = [1]

    def scaled(logits, batch):
        return scale[0] * margin(logits, batch)

    def results():
        scores = recgap.score("reference", REPLICA, interventions="zero", metrics={"own": scaled}, store=tmp_path)
        return np.array(
            [scores["own"][0], recgap.discover(REPLICA, "eap-ig", objective=scaled, store=tmp_path).scores["score"][0]]
        )

    first, scale[0] = results(), 2
    np.testing.assert_allclose(results(), 2 * first, rtol=1e-5)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({"kl": margin}, "has a column 'kl' already"),
        ({"own": 3}, "must be a function"),
        ({"own": lambda logits, batch: logits.mean()}, r"shape \(4,\), by prompt, not the shape \(\)"),
    ],
)
def test_a_bad_metric_is_refused(metrics, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        recgap.score("reference", REPLICA, metrics=metrics)


def test_an_objective_without_a_gradient_is_refused():
    with pytest.raises(recgap.RecgapError, match="has no gradient"):
        recgap.discover(REPLICA, objective=lambda logits, batch: logits[:, -1].argmax(1))
