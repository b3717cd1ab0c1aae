from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import recgap_core as recgap
from recgap_core.ranking.restoration import CONTROLS, Case, restoring_from_donors, search
from recgap_core.stable import random_stream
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


def test_the_other_donor_is_never_the_prompt_or_its_donor():
    (test,) = TASK.splits["test"]
    chained = replace(test, donors=np.roll(test.tokens, -1, axis=0)[:, None])  # each donor is the next row's prompt
    (restored,) = restoring_from_donors(replace(TASK, splits=TASK.splits | {"test": [chained]})).splits["test"]
    assert (restored.restorers != test.tokens).any(axis=1).all()
    assert (restored.restorers != chained.donors[:, 0]).any(axis=1).all()
