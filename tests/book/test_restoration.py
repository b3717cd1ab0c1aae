import shutil
from dataclasses import replace

import recgap_core as recgap
from recgap_book.restoration import COLUMNS, Restorations, outcomes
from recgap_core.ranking.restoration import LEVELS, Case, restoring_from_donors, search
from recgap_core.runs.runner import Runner
from recgap_core.runs.store import Store
from recgap_core.scoring.scorer import Scorer
from tests.core.ranking.test_restoration import BETTER, TASK, WORSE


def case_keys(task, case):
    return [Restorations(task, None).key((case, level)) for level in LEVELS]


def test_a_new_version_of_the_search_reads_no_old_record(monkeypatch):
    before = case_keys(TASK, Case(BETTER, WORSE, "zero"))
    monkeypatch.setattr("recgap_book.restoration.PROTOCOL", 2)
    assert not set(before) & set(case_keys(TASK, Case(BETTER, WORSE, "zero")))


def test_a_cases_record_is_its_search_and_outlives_its_scores(tmp_path, monkeypatch):
    cases = [Case(BETTER, WORSE, "zero"), Case(WORSE, BETTER, "mean", seed=1)]
    found = outcomes(TASK, cases, Runner.of(tmp_path, "cpu"))
    alone = recgap.restore(WORSE, BETTER, TASK, intervention="mean", seed=1, store=tmp_path)
    assert found.query("case == 1")[list(COLUMNS)].reset_index(drop=True).equals(alone[list(COLUMNS)])
    shutil.rmtree(tmp_path / "scores")
    monkeypatch.delattr(Scorer, "__call__")
    assert outcomes(TASK, cases, Runner.of(tmp_path, "cpu")).equals(found) and (found["cpu_seconds"] > 0).all()


def test_every_input_of_a_case_is_in_its_key():
    case = Case(BETTER, WORSE, "zero")
    changes = {"better": WORSE, "worse": BETTER, "intervention": "mean", "metric": "ld", "seed": 1, "shared_only": True}
    keys = [key for name, value in changes.items() for key in case_keys(TASK, replace(case, **{name: value}))]
    for task in (TASK, restoring_from_donors(TASK), recgap.load_task(TASK.name, n_prompts=5)):
        keys += case_keys(task, case)
    assert len(set(keys)) == 4 * (len(changes) + 3)


def test_more_levels_add_to_the_stored_ones(tmp_path, monkeypatch):
    cases, store = [Case(BETTER, WORSE, "zero"), Case(WORSE, BETTER, "mean", seed=1)], Store(tmp_path / "in steps")
    expected = outcomes(TASK, cases, Runner.of(tmp_path / "at once", "cpu"), (80, 20)).drop(columns="cpu_seconds")
    shutil.copytree(tmp_path / "at once" / "scores", store.folder / "scores")  # other company would round otherwise
    outcomes(TASK, cases, Runner.of(store, "cpu"), (20,))
    searched = []

    def noting(cases, measure, levels):
        searched.append(levels)
        return search(cases, measure, levels)

    monkeypatch.setattr("recgap_book.restoration.search", noting)
    assert outcomes(TASK, cases, Runner.of(store, "cpu"), (80, 20))[expected.columns].equals(expected)
    assert searched == [[80]]
