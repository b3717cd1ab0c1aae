"""The study's machinery on a small replica, against plain scoring."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recgap_core as recgap
from recgap_book.study.blocks import Round, block_means
from recgap_book.study.plan import QUICK
from recgap_book.study.repairs import LIKE_MARGIN, PAPERS_SEARCH, couples_of, flips
from recgap_book.study.run import run_study
from recgap_book.study.subjects import Subject
from recgap_book.study.verification import verify_blocks, verify_circuits
from recgap_book.verification import stored_only
from recgap_core.runs.runner import Runner
from recgap_core.scoring.metrics import METRICS

PLAN = replace(QUICK, seeds={"eap-ig": 12, "edge-sp": 2}, ladder=(0.01, 0.05, 0.2, 0.6), block=10, couples=2)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    task, runner = recgap.load_task("docstring-replica", n_prompts=200), Runner.of(tmp_path_factory.mktemp("store"))
    task = replace(task, splits=task.splits | {"validation": [task.splits["validation"][0][:10]]})
    return *run_study([Subject.of(task, PLAN)], runner), runner


@pytest.mark.parametrize("intervention", ["resample", "mean", "zero"])
def test_blocks_are_means_of_plain_scores_in_the_order_of_ids(tiny_gpt2, prompt_rows, tmp_path, intervention):
    task = recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(prompt_rows))
    circuit = recgap.load_circuit(task.graph.edges[::2], task)
    rows = recgap.score(circuit, task, interventions=intervention, splits="test", per_prompt=True, store=tmp_path)
    rounds = [Round.of(task, task.splits["test"][::-1], intervention, 2)]
    (means,) = block_means(task, [circuit], rounds, Runner.of(tmp_path))
    expected = rows.groupby("prompt")[list(METRICS)].mean().to_numpy().reshape(-1, 2, len(METRICS)).mean(axis=1).T
    n_metrics = len(METRICS) - (intervention != "resample")
    np.testing.assert_allclose(means[:n_metrics], expected[:n_metrics], rtol=1e-4, atol=1e-6)


def test_no_prompt_is_used_for_two_purposes():
    subject = Subject.of(recgap.load_task("greater-than"), QUICK)
    groups = [*subject.fresh, *(prompts for (prompts,) in subject.task.splits.values())]
    tokens = np.concatenate([prompts.tokens for prompts in groups])
    assert len(np.unique(tokens, axis=0)) == len(tokens) == QUICK.looks[-1] + sum(QUICK.aside.values())


def test_a_second_run_computes_nothing(studied):
    ledger, runner = studied
    (again,) = run_study([ledger.subject], stored_only(runner))
    assert list(again.judged()["state"]) == list(ledger.judged()["state"])
    assert all(len({circuit.size for circuit in pool.circuits}) == 1 for pool in ledger.pools)


def test_verification_passes_and_notices_a_changed_result(studied):
    ledger, runner = studied
    assert len(verify_blocks(ledger, runner)) == 3
    with pytest.raises(recgap.RecgapError, match="disagree"):
        verify_blocks(replace(ledger, means={key: 1.01 * values for key, values in ledger.means.items()}), runner)
    pools = [replace(pool, source="eap") for pool in ledger.pools if pool.source == "edge-sp"]
    with pytest.raises(recgap.RecgapError, match="the edges of"):
        verify_circuits(replace(ledger, pools=pools), runner)


def test_a_couple_is_a_misranked_and_a_right_pair_of_a_like_margin(studied):
    ledger, runner = studied
    pool, rng = next(pool for pool in ledger.pools if pool.source == "eap-ig"), np.random.default_rng(0)
    truth = {each.key: rng.uniform([1, 0, 0, 10], [2, 1, 1, 90]) for each in pool.circuits}
    means = {("resample", key): own[:, None] + rng.normal(0, 1e-4, (4, 20)) for key, own in truth.items()}
    made_up = replace(ledger, pools=[pool], means=means)
    cases = couples_of(made_up)
    assert len({each.key for case in cases for each in (case.better, case.worse)}) == 2 * len(cases) > 0
    kl, _, _, q = np.array([truth[case.better.key] - truth[case.worse.key] for case in cases]).T
    assert (kl > 0).all() and (q[::2] > 0).all() and (q[1::2] < 0).all()
    assert (abs(np.log(kl[::2] / kl[1::2])) <= np.log(LIKE_MARGIN)).all()
    task, first = ledger.subject.task, cases[0]
    expected = recgap.restore(first.better, first.worse, task, seed=first.seed, store=runner.store)["confirmed"].any()
    assert flips(made_up, runner)[PAPERS_SEARCH][0] == expected
