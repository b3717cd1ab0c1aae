"""Answers of several tokens score as if each were appended to the prompt, and run alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import recgap_core as recgap
from recgap_core.circuits.circuit import Circuit
from recgap_core.discovery.acdc import acdc
from recgap_core.discovery.attribution import eap
from recgap_core.discovery.problem import Problem
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.metrics import LD
from recgap_core.scoring.scorer import Scorer
from recgap_core.tasks.prompts import Answers, Prompts
from recgap_core.tasks.task import Task
from tests.oracles import STYLES, random_model, random_style, run_hooked, slow_logits
from tests.strategies import interventions, random_circuit, seeds
from tests.tiny_models import gpt2_tokenizer, save_tiny


def random_task(seed, n_right, styles=STYLES):
    """With each prompt's answers, the right ones first."""
    rng = np.random.default_rng(seed)
    model, length = random_model(seed, style=random_style(rng, styles)), int(rng.integers(1, 5))
    candidates = [
        [(first, *rng.integers(13, size=rng.integers(4)).tolist()) for first in rng.permutation(13)[:3].tolist()]
        for _ in range(2)
    ]
    tokens = rng.integers(13, size=(2, 2, length))
    answers = Answers.of(candidates, np.broadcast_to(np.arange(3) < n_right, (2, 1, 3)), n_right > 1)
    prompts = Prompts(np.arange(2), tokens[:, 0], tokens[:, 1:], answers)
    bank = Prompts(np.arange(2), rng.integers(13, size=(2, length + 3)), np.empty((2, 0, length + 3), int), None)
    checkpoint = Checkpoint("tiny", f"long answers {seed} {styles}", model.config, lambda: model)
    return Task("long", checkpoint, {"test": [prompts], "bank": [bank]}, None, str, str), candidates


def summed(logits, answer):
    return logits[-len(answer) :].log_softmax(1)[range(len(answer)), answer].sum()


def difference(values, n_right, pool):
    return pool(values[:n_right]) - (pool if n_right > 1 else torch.max)(values[n_right:])


@settings(max_examples=25)
@given(seeds, st.integers(1, 2), interventions, st.booleans())
def test_scores_equal_the_hooked_models_on_each_candidate_alone(seed, n_right, intervention, restores):
    (task, candidates), rng = random_task(seed, n_right), np.random.default_rng(seed)
    model, (prompts,), (bank,) = task.checkpoint.load(), task.splits["test"], task.splits["bank"]
    circuit = random_circuit(task.graph, rng, 0.7).restoring(task.graph.receivers[:: 3 if restores else 99][1:])
    (job,) = list_jobs(task, [("test", intervention)])
    (values,) = Scorer(task)(job, [circuit])
    for row, answers in enumerate(candidates):
        ours, intact = [], []
        for answer in answers:
            tokens, donor = ([*ids, *answer[:-1]] for ids in (prompts.tokens[row], prompts.donors[row, 0]))
            ours.append(slow_logits(model, circuit, tokens, intervention, donor, bank.tokens))
            intact.append(run_hooked(model, torch.tensor(tokens))[0])
        p, q = (runs[0][prompts.length - 1].log_softmax(0) for runs in (intact, ours))
        ours, intact = (torch.stack(list(map(summed, runs, answers, strict=True))) for runs in (ours, intact))
        choices = [int(each.argmax()) < n_right if n_right > 1 else each.argmax() for each in (ours, intact)]
        ld, pd_ = difference(ours, n_right, torch.mean), difference(ours.exp(), n_right, torch.sum)
        np.testing.assert_allclose(values[:, row], [p.exp() @ (p - q), ld, pd_, choices[0] == choices[1]], atol=1e-8)


@settings(max_examples=6)
@given(seeds, st.integers(1, 2), st.sampled_from(["ld", "pd"]))
def test_eap_is_the_gradient_of_the_hooked_models_score(seed, n_right, objective):
    task, candidates = random_task(seed, n_right, STYLES[:-1])
    model, (prompts,) = task.checkpoint.load(), task.splits["test"]
    gates, total = {edge: torch.ones((), dtype=torch.float64, requires_grad=True) for edge in task.graph.edges}, 0
    for row, answers in enumerate(candidates):
        sums = []
        for answer in answers:
            tokens, donor = (
                torch.tensor([*ids, *answer[:-1]]) for ids in (prompts.tokens[row], prompts.donors[row, 0])
            )

            def edit(receiver, stream, live, donated=run_hooked(model, donor)[1]):  # noqa: B008
                return stream + sum((1 - gates[f"{s}->{receiver}"]) * (donated[s] - out) for s, out in live.items())

            sums.append(summed(run_hooked(model, tokens, edit)[0], answer))
        sums = torch.stack(sums)
        total += (
            difference(sums, n_right, torch.mean) if objective == "ld" else difference(sums.exp(), n_right, torch.sum)
        )
    expected = torch.autograd.grad(total / len(candidates), list(gates.values()))
    np.testing.assert_allclose(eap(Problem(model, [prompts], "edge", 2, 0, objective)).scores, expected, atol=1e-9)


@settings(max_examples=5)
@given(seeds, st.integers(1, 2))
def test_acdc_measures_what_scoring_does(seed, n_right):
    """Under a huge threshold, each node goes in turn, from the last."""
    task, _ = random_task(seed, n_right)
    nodes = task.graph.components("node")
    effects = acdc(Problem(task.checkpoint.load(), task.splits["test"], "node", 1, 0, "ld"), 1e9, np.inf, False).scores
    circuits = [Circuit.of("", "tiny", task.graph, nodes[:n], "node") for n in range(len(nodes) + 1)]
    ld = Scorer(task)(*list_jobs(task, [("test", "resample")]), circuits)[:, LD].mean(axis=1)
    np.testing.assert_allclose(effects, np.diff(ld), atol=1e-8)


@pytest.mark.parametrize("family", ["gpt2", "pythia"])
def test_the_whole_model_has_the_log_probabilities_of_transformers(family, tmp_path):
    theirs, tokenizer = save_tiny(family, tmp_path), gpt2_tokenizer()
    rows = [
        ("The capital of Slovenia is", " Ljubljana", [" Oslo", " Buenos Aires"]),
        ("The capital of Iceland is", " Reykjavik", [" Ouagadougou", " Rome"]),
        ("Peru is governed from the city of", " Lima", [" Paris"]),
    ]

    def log_probability(prompt, answer):
        tokens = [50256, *tokenizer.encode(prompt + answer).ids]
        return summed(theirs(torch.tensor([tokens[:-1]])).logits[0], tokenizer.encode(answer).ids).item()

    table = pd.DataFrame(rows, columns=["clean", "correct", "incorrect"]).assign(split="test")
    task = recgap.task_from_prompts(tmp_path, table, donors=False)
    scores = recgap.score("full", task, interventions="zero", per_prompt=True).sort_values("prompt")
    expected = [
        log_probability(text, right) - max(log_probability(text, each) for each in wrong) for text, right, wrong in rows
    ]
    np.testing.assert_allclose(scores["ld"], expected, atol=1e-4)


def test_an_answers_later_tokens_are_in_the_key():
    (prompts,) = random_task(0, 1)[0].splits["test"]
    assert replace(prompts, answers=replace(prompts.answers, tails=prompts.answers.tails[::-1])).key != prompts.key
