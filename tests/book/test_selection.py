from dataclasses import replace

import numpy as np
import pytest
import torch

import recgap_core as recgap
from recgap_book.selection import answer_scores, within_answers
from recgap_core.runs.runner import Runner
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.scorer import Scorer
from recgap_core.tasks.prompts import Answers
from tests.book.notebooks import defined_in
from tests.oracles import run_hooked, slow_logits

TASK = recgap.load_task("docstring-replica", n_prompts=2)
POOL = recgap.controlled_edits(TASK.reference, seeds=[0])[-2:]


def test_terms_match_their_definitions_and_are_read_back(tmp_path, monkeypatch):
    model, (prompts,) = TASK.checkpoint.load(), TASK.splits["validation"]
    found = answer_scores(TASK, POOL, Runner.of(tmp_path, "cpu"))
    for circuit in POOL:
        kls, margins = [], []
        for tokens, donors, (options,) in zip(prompts.tokens, prompts.donors, prompts.answers.tokens, strict=True):
            intact = run_hooked(model, torch.tensor(tokens))[0][-1, options]
            for donor in donors:
                own = slow_logits(model, circuit, tokens, "resample", donor)[-1, options]
                kls.append((intact.softmax(0) * (intact.log_softmax(0) - own.log_softmax(0))).sum().item())
                margins.append(own[intact.argmax()].item() - np.delete(own.numpy(), intact.argmax()).max())
        m = np.array(margins)
        expected = [kls, (1 + np.tanh(m / 2)) / 2, (1 + np.tanh(2 * m)) / 2, np.maximum(0, 1 - m), m, m**2]
        np.testing.assert_allclose(found.loc[circuit.name], np.mean(expected, axis=1), rtol=1e-3, atol=1e-4)
    monkeypatch.delattr(Scorer, "__call__")
    assert answer_scores(TASK, POOL, Runner.of(tmp_path, "cpu")).equals(found)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_positive_margin_is_what_q_counts(pooled):
    task = recgap.load_task("docstring-replica", n_prompts=20)
    (prompts,) = task.splits["validation"]
    correct = np.roll(prompts.answers.correct, 1, axis=2) | np.roll(prompts.answers.correct, 2 if pooled else 1, axis=2)
    task = replace(task, splits={"test": [replace(prompts, answers=Answers(prompts.answers.tokens, correct, pooled))]})
    job, evaluate = list_jobs(task, [("test", "resample")])[0], Scorer(task)
    q = evaluate(job, POOL)[:, -1]
    assert 0 < q.mean() < 1 and ((evaluate(job, POOL, measure=within_answers)[:, 1] > 0) == q).all()


def test_hand_worked_pool():
    """The rule ties A and B at the top, and ranks D over C against Q. Its second column prefers A to B."""
    judge = defined_in("selection", "judge")
    values, q = np.array([[5.0, 2], [5, 1], [1, 0], [2, 0]]), np.array([90.0, 96, 98, 90])
    assert judge(values[:, :1], q) == {"loss": 5, "misranked": 3, "undecided": 1, "pairs": 6}
    assert judge(values, q) == {"loss": 8, "misranked": 4, "undecided": 0, "pairs": 6}
