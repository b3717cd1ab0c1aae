from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recgap_core as recgap
from recgap_book.cohort import (
    advantage,
    arms,
    cohort_of,
    controlled,
    matched,
    persistent_pairs,
    quotas,
    repair_rates,
    select,
    with_any_level,
)
from recgap_book.panel import PANEL, PAPER_INTERVENTIONS, REPLICA_PANEL, suite
from recgap_book.settings import PROFILES, Settings, with_shipped
from recgap_core.ranking.restoration import Case
from recgap_core.runs.runner import Runner
from recgap_core.scoring.interventions import INTERVENTIONS


def made_up(n_pairs=40):
    rows = [
        (task, suite(task), "eap", name, kind, f"{kind}{index}", "other", index % 4 > 0)
        for task in ("ioi", "acronym", "interpbench-2")
        for name in INTERVENTIONS
        for kind in ("R-C", "C-C")
        for index in range(n_pairs)
    ]
    return pd.DataFrame(
        rows, columns=["task", "suite", "method", "intervention", "kind", "better", "worse", "misranked"]
    )


def test_the_cohort_has_the_papers_strata_whatever_the_order_of_the_pairs():
    pairs = made_up()
    cohort = select(pairs, quotas(PANEL, 100))
    assert cohort["misranked"].all() and cohort["suite"].value_counts().tolist() == [50, 50]
    assert cohort["intervention"].value_counts().to_dict() == {"resample": 50, "mean": 26, "zero": 24}
    assert (
        cohort.query("suite == 'Human' and intervention == 'zero'").groupby(["task", "kind"]).size().tolist() == [3] * 4
    )
    assert select(pairs.sample(frac=1, random_state=0), quotas(PANEL, 100)).equals(cohort)


def test_a_short_stratums_places_stay_in_its_suite():
    pairs = made_up().query("suite == 'Human' or intervention != 'resample' or better == 'C-C1'")
    counts = select(pairs, quotas(PANEL, 100)).groupby(["suite", "intervention"]).size()
    assert counts["Human"].to_dict() == {"resample": 25, "mean": 13, "zero": 12}
    assert counts["InterpBench"].to_dict() == {"resample": 1, "mean": 25, "zero": 24}


def test_persistent_pairs_are_those_that_the_api_misranks_on_both_splits(tmp_path):
    task = recgap.load_task("interpbench-97-replica")
    settings = Settings((task.name,), PROFILES["paper"], "", Runner.of(with_shipped(tmp_path), "cpu"))
    table = persistent_pairs(task, settings).query("method == 'eap'")
    circuits = [
        task.reference,
        *(recgap.discover(task, "eap", seed=seed, store=settings.runner.store) for seed in range(10)),
    ]
    scores = recgap.score(circuits, task, store=settings.runner.store)
    first, second = (recgap.pairs(scores, split=split) for split in ("validation", "test"))
    expected = first[first["misranked"] & second["misranked"]].query("metric == 'kl' and delta_q >= 0.5")
    columns = ["intervention", "better", "worse"]
    assert len(expected) and table.query("misranked")[columns].values.tolist() == expected[columns].values.tolist()
    assert all((row.case.better.name, row.case.worse.name) == (row.better, row.worse) for row in table.itertuples())


def test_each_case_gets_its_own_nearest_match_turned_around():
    rows = [("a", 1.0), ("a", 1.1), ("b", 1.0), ("a", -0.9), ("a", -0.1), ("a", -3.0)]
    pairs = pd.DataFrame(rows, columns=["task", "gap"]).assign(intervention="zero")
    pairs = pairs.assign(misranked=pairs["gap"] > 0, case=[Case(f"A{n}", f"B{n}", "zero", seed=7) for n in range(6)])
    found = matched(pairs.query("misranked"), pairs)
    assert found["case"].to_dict() == {0: Case("B3", "A3", "zero", seed=7), 1: Case("B5", "A5", "zero", seed=7)}


def test_any_level_counts_a_case_once():
    confirmed = {"intact": [1, 1, 0, 1, 0, 0], "other-donor": [0, 0, 1, 0, 0, 0]}
    found = pd.concat(
        pd.DataFrame({"arm": arm, "number": np.repeat([0, 1, 2], 2), "level": [80, 40] * 3, "confirmed": marks})
        for arm, marks in confirmed.items()
    )
    results = with_any_level(found.reset_index(drop=True).assign(task="ioi", intervention="zero"))
    rates = repair_rates(results.query("arm == 'intact'"), ["level"])
    assert rates[["level", "confirmed", "cases"]].values.tolist() == [["80%", 1, 3], ["40%", 2, 3], ["Any", 2, 3]]
    assert advantage(results.query("level == 'Any'"), "other-donor").rate == pytest.approx(100 / 3)


def test_a_lead_pairs_cases_by_number_and_copies_of_a_case_add_no_certainty():
    def cohort(copies):
        flips = {"intact": [1, 1, 1, 0, 1, 1] * 2, "rightly-ranked": [0, 1, 0, 0, 1] * 2}
        rows = [
            (arm, f"{case}-{copy}", "Any", f"task {case // 3}", PAPER_INTERVENTIONS[case % 3], bool(flip))
            for arm, marks in flips.items()
            for case, flip in enumerate(marks)
            for copy in range(copies)
        ]
        table = pd.DataFrame(rows, columns=["arm", "number", "level", "task", "intervention", "confirmed"])
        return table.sample(frac=1, random_state=0)

    once, often = (advantage(cohort(copies), "rightly-ranked") for copies in (1, 100))
    assert once.rate == often.rate == pytest.approx(80 - 40)
    assert often.high - often.low > 0.8 * (once.high - once.low)


def test_every_arm_is_compared_at_the_same_levels(tmp_path):
    profile = replace(PROFILES["paper"], control_levels=(80, 20))
    settings = Settings(REPLICA_PANEL, profile, "", Runner.of(with_shipped(tmp_path), "cpu"))
    tasks = settings.tasks()
    results = controlled(tasks, arms(*cohort_of(tasks, settings)), settings)
    levels = results.groupby(["task", "arm", "number"])["level"].agg(frozenset)
    assert set(levels["ioi"]) == {frozenset({"Any", "80%", "20%"})}
    assert set(levels["docstring-replica"]) == {frozenset({"Any", "80%", "40%", "20%", "10%"})}
    assert levels["ioi", "intact"].index.equals(levels["ioi", "other-donor"].index)
