import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import recgap_core as recgap
from recgap_core.evaluation import Evaluator
from recgap_core.execution import Executor
from recgap_core.restoration import CONTROLS, Case, restoring_from_donors, search
from recgap_core.restoring import COLUMNS, case_keys, outcomes
from recgap_core.stable import random_stream
from recgap_core.store import Store
from tests.strategies import seeds

TASK = recgap.load_task("interpbench-93-replica", n_prompts=6)
BETTER, WORSE = recgap.controlled_edits(TASK.reference, seeds=[0])[2:4]


def made_up(**seed_of_split):
    def measure(circuits, split, intervention):
        scores = [random_stream(circuit.key, seed_of_split[split]).rand() for circuit in circuits]
        return pd.DataFrame({"circuit": [circuit.name for circuit in circuits], "kl": scores})

    return measure


@settings(max_examples=10)
@given(seeds)
def test_test_prompts_cannot_influence_the_choice_of_an_attempt(seed):
    cases = [Case(BETTER, WORSE, "mean", seed=seed)]
    first, second = (search(cases, made_up(validation=seed, test=test)) for test in (-1, -2))
    assert first.drop(columns=["test_gap", "confirmed"]).equals(second.drop(columns=["test_gap", "confirmed"]))
    assert not first["test_gap"].equals(second["test_gap"])
    assert first["confirmed"].tolist() == ((first["validation_gap"] < 0) & (first["test_gap"] < 0)).tolist()


def test_each_level_reports_its_first_repairing_attempt_with_the_engines_gaps():
    found = recgap.restore(BETTER, WORSE, TASK, intervention="zero", levels=[40, 10], attempts=3)

    def gap(receivers, split):
        restored = [circuit.restoring(receivers) for circuit in (BETTER, WORSE)]
        return -recgap.score(restored, TASK, interventions="zero", splits=split)["kl"].diff()[1]

    cut = {edge.partition("->")[2] for edge in set(TASK.graph.edges) - (set(BETTER.edges) & set(WORSE.edges))}
    assert found["chosen"].any()
    for row in found.itertuples():
        tried = [Case(BETTER, WORSE, "zero").receivers(row.level, attempt) for attempt in range(row.attempts)]
        assert tried[-1] == row.receivers and set(row.receivers) <= cut
        assert [gap(each, "validation") < 0 for each in tried] == [False] * (row.attempts - 1) + [row.chosen]
        np.testing.assert_allclose(row.test_gap, gap(row.receivers, "test") if row.chosen else np.nan)


def test_restoring_nothing_is_plain_evaluation():
    assert BETTER.restoring([]).key == BETTER.key


def test_sharing_only_leaves_the_other_circuits_edges_replaced():
    everything = TASK.graph.receivers
    plain, shared = (Case(BETTER, WORSE, "zero", shared_only=flag).restored(everything).worse for flag in (False, True))
    kl = recgap.score({"plain": plain, "shared": shared}, TASK, interventions="zero", splits="test")["kl"]
    assert kl[0] < 1e-5 < kl[1]


def test_restoring_everything_from_a_donor_gives_that_donors_run():
    task, whole = restoring_from_donors(TASK), recgap.load_circuit([], TASK).restoring(TASK.graph.receivers)
    (test,) = task.splits["test"]
    stand_in = replace(TASK, splits={"test": [replace(test, restorers=None, donors=test.restorers[:, None])]})
    expected = recgap.score({"empty": []}, stand_in, interventions="resample", splits="test")["kl"]
    np.testing.assert_allclose(
        recgap.score(whole, task, interventions="zero", splits="test")["kl"], expected, rtol=1e-4
    )
    assert expected[0] > 0.1 and (test.restorers[:, None] != test.donors).any(axis=2).all()
    gaps = [recgap.restore(BETTER, WORSE, TASK, levels=[20], attempts=1, control=name) for name in (None, *CONTROLS)]
    assert len({found["validation_gap"][0] for found in gaps}) == 3


def test_a_level_is_the_chance_that_a_receiver_with_excluded_edges_is_drawn():
    case = Case(BETTER, WORSE, "zero")
    cut = {edge.partition("->")[2] for edge in set(TASK.graph.edges) - (set(BETTER.edges) & set(WORSE.edges))}
    draws = [case.receivers(40, attempt) for attempt in range(600)]
    assert [np.mean([name in draw for draw in draws]) for name in cut] == pytest.approx([0.4] * len(cut), abs=0.08)
    assert case.receivers(40, 0, share=0) == [] and set(case.receivers(40, 0, share=100)) == cut
    assert set(case.receivers(40, 0, share=20)) < set(draws[0]) and len(case.receivers(1, 0)) == 1


def test_cases_with_one_seed_restore_a_circuit_alike():
    cases = [Case(BETTER, other, "zero") for other in (WORSE, recgap.load_circuit([], TASK))]
    assert len({case.restored(case.receivers(80, 0)).better.key for case in cases}) == 1


def test_a_cases_record_is_its_search_and_outlives_its_scores(tmp_path, monkeypatch):
    cases = [Case(BETTER, WORSE, "zero"), Case(WORSE, BETTER, "mean", seed=1)]
    found = outcomes(TASK, cases, Store(tmp_path), Executor("cpu"))
    alone = recgap.restore(WORSE, BETTER, TASK, intervention="mean", seed=1, store=tmp_path)
    assert found.query("case == 1")[list(COLUMNS)].reset_index(drop=True).equals(alone[list(COLUMNS)])
    shutil.rmtree(tmp_path / "scores")
    monkeypatch.delattr(Evaluator, "__call__")
    assert outcomes(TASK, cases, Store(tmp_path), Executor("cpu")).equals(found) and (found["cpu_seconds"] > 0).all()


def test_every_input_of_a_case_is_in_its_key():
    case = Case(BETTER, WORSE, "zero")
    changes = {"better": WORSE, "worse": BETTER, "intervention": "mean", "metric": "ld", "seed": 1, "shared_only": True}
    keys = [key for name, value in changes.items() for key in case_keys(TASK, replace(case, **{name: value}))]
    for task in (TASK, restoring_from_donors(TASK), recgap.load_task(TASK.name, n_prompts=5)):
        keys += case_keys(task, case)
    assert len(set(keys)) == 4 * (len(changes) + 3)


def test_more_levels_add_to_the_stored_ones(tmp_path, monkeypatch):
    cases, store = [Case(BETTER, WORSE, "zero"), Case(WORSE, BETTER, "mean", seed=1)], Store(tmp_path / "in steps")
    expected = outcomes(TASK, cases, Store(tmp_path / "at once"), Executor("cpu"), (80, 20)).drop(columns="cpu_seconds")
    outcomes(TASK, cases, store, Executor("cpu"), (20,))
    searched = []

    def noting(cases, measure, levels):
        searched.append(levels)
        return search(cases, measure, levels)

    monkeypatch.setattr("recgap_core.restoring.search", noting)
    pd.testing.assert_frame_equal(outcomes(TASK, cases, store, Executor("cpu"), (80, 20))[expected.columns], expected)
    assert searched == [[80]]
