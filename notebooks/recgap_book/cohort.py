"""Section 5's experiment: a cohort of persistent misrankings, their repair, and the controls."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from recgap_book.discovery import discoveries, discovery_pools, discovery_scores, is_large, members
from recgap_book.grouped import Interval, grouped_lead, grouped_share
from recgap_book.panel import PANEL, PAPER_INTERVENTIONS, suite
from recgap_book.restoration import COLUMNS, Restorations, outcomes
from recgap_book.settings import Settings
from recgap_core.ranking.pairs import pairs, preference
from recgap_core.ranking.restoration import LEVELS, Case, restoring_from_donors
from recgap_core.stable import digest
from recgap_core.tasks.task import Task

LEAST_DELTA_Q = 0.5
SHARES = {"resample": 0.5, "mean": 0.26, "zero": 0.24}  # of a suite's cases
ALL_CONDITIONS = list(product(("validation", "test"), PAPER_INTERVENTIONS))
PAIR = ["task", "method", "intervention", "better", "worse"]


def persistent_pairs(task: Task, settings: Settings) -> pd.DataFrame:
    """The discovery pairs with a clear ΔQ that KL ranks alike on both splits, wrongly or rightly, with their `case`."""
    found = discoveries(task, settings)
    scores, tables = discovery_scores(task, found, settings, ALL_CONDITIONS), []
    for method, pool in scores.groupby("method", sort=False):
        table, signs = pairs(pool).query("metric == 'kl'").assign(task=task.name, method=method), 0
        for _, rows in pool.groupby("split"):
            kl = rows.set_index(["intervention", "circuit"])["kl"]
            sides = (kl.reindex([table["intervention"], table[side]]).to_numpy() for side in ("better", "worse"))
            signs += preference("kl", *sides)[1]
        tables.append(table[(np.abs(signs) == 2) & (table["delta_q"] >= LEAST_DELTA_Q)])
    table, circuits = pd.concat(tables, ignore_index=True), members(discovery_pools(task, found))
    seeds = {name: int(digest(task.name, name)[:8], 16) for name in PAPER_INTERVENTIONS}
    cases = [
        Case(circuits[better], circuits[worse], name, seed=seeds[name])
        for better, worse, name in table[["better", "worse", "intervention"]].to_numpy()
    ]
    return table.assign(suite=suite(task.name), case=pd.Series(cases, dtype=object))


def quotas(task_names: Sequence[str], n_cases: int) -> pd.Series:
    """The cases wanted, by suite and intervention. Fewer tasks than the panel's get fewer in proportion."""
    suites = pd.Series(map(suite, task_names)).value_counts(sort=False)
    wanted = n_cases / 2 * (suites / pd.Series(map(suite, PANEL)).value_counts()).dropna().clip(upper=1)
    strata = {(name, each): math.ceil(n * share - 1e-9) for name, n in wanted.items() for each, share in SHARES.items()}
    return pd.Series(strata).rename_axis(["suite", "intervention"])


def select(persistent: pd.DataFrame, wanted: pd.Series) -> pd.DataFrame:
    """The cohort. Tasks and pair types take turns within a stratum, each in the order of a hash of its pairs' names.

    The places that a short stratum leaves go to the suite's other strata, in turns again.
    """
    table = persistent[persistent["misranked"]]
    table = table.assign(lot=[digest("cohort", *names) for names in table[PAIR].to_numpy()]).sort_values("lot")
    table = table.assign(turn=table.groupby(["task", "intervention", "kind"]).cumcount()).sort_values(["turn", "lot"])
    strata = [table["suite"], table["intervention"]]
    table = table.assign(beyond=table.groupby(strata).cumcount() - wanted.reindex(strata).to_numpy())
    table = table.sort_values(["beyond", "lot"])
    places = wanted.groupby("suite").sum().reindex(table["suite"]).to_numpy()
    return persistent.loc[table.index[table.groupby("suite").cumcount() < places].sort_values()]


def matched(cohort: pd.DataFrame, persistent: pd.DataFrame) -> pd.DataFrame:
    """For each case, the rightly ranked pair of its task and intervention whose gap is nearest in size, used once.

    Its circuits change places in its `case`, so that a repair breaks the ranking.
    """
    left, chosen = persistent[~persistent["misranked"]], {}
    for index, row in cohort.iterrows():
        rivals = left[(left["task"] == row["task"]) & (left["intervention"] == row["intervention"])]
        if len(rivals):
            chosen[index] = np.log(-rivals["gap"] / row["gap"]).abs().idxmin()
            left = left.drop(index=chosen[index])
    table = persistent.loc[list(chosen.values())].set_axis(list(chosen))
    turned = [Case(case.worse, case.better, case.intervention, seed=case.seed) for case in table["case"]]
    return table.assign(case=pd.Series(turned, table.index, dtype=object))


def cohort_of(tasks: Sequence[Task], settings: Settings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cohort, and the persistent pairs that it is drawn from."""
    persistent = pd.concat([persistent_pairs(task, settings) for task in tasks], ignore_index=True)
    return select(persistent, quotas([task.name for task in tasks], settings.profile.n_cases)), persistent


def arms(cohort: pd.DataFrame, persistent: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The pairs that the paper's search and each control run on, under the index of the cohort's cases."""
    shared = [
        Case(case.better, case.worse, case.intervention, seed=case.seed, shared_only=True) for case in cohort["case"]
    ]
    return {
        "intact": cohort,
        "other-donor": cohort,
        "shared-edges": cohort.assign(case=pd.Series(shared, cohort.index, dtype=object)),
        "rightly-ranked": matched(cohort, persistent),
    }


def repairs(tasks: Sequence[Task], cases: pd.DataFrame, settings: Settings, arm: str = "intact") -> pd.DataFrame:
    """A row for each of the cases and each level, with the case's index as its `number`."""
    tables = []
    for task in tasks:
        own = cases[cases["task"] == task.name].reset_index(names="number")
        if len(own):
            source, levels = search_of(task, arm, settings)
            found = outcomes(source, list(own["case"]), settings.runner, levels)
            tables.append(own.join(found.set_index("case")))
    none = pd.DataFrame(columns=["number", *cases.columns, *COLUMNS, "cpu_seconds"])
    return (pd.concat(tables, ignore_index=True) if tables else none).assign(arm=arm)


def controlled(tasks: Sequence[Task], searches: Mapping[str, pd.DataFrame], settings: Settings) -> pd.DataFrame:
    """Some of the `arms`, all cut to the controls' levels so that they have equally many attempts, and "Any" level."""
    found = pd.concat([repairs(tasks, cases, settings, arm) for arm, cases in searches.items()], ignore_index=True)
    wanted = [(task.name, level) for task in tasks for level in control_levels(task, settings)]
    return with_any_level(found[pd.MultiIndex.from_frame(found[["task", "level"]]).isin(wanted)])


def control_levels(task: Task, settings: Settings) -> Sequence[int]:
    return settings.profile.control_levels if is_large(task) else LEVELS


def with_any_level(found: pd.DataFrame) -> pd.DataFrame:
    """The levels as text, and for each case a further row, "Any", that is confirmed if one of its levels is."""
    best = found.sort_values("confirmed", ascending=False, kind="stable").drop_duplicates(["arm", "number"])
    rows = pd.concat([found.assign(level=found["level"].astype(str) + "%"), best.sort_index().assign(level="Any")])
    return rows.astype({"confirmed": bool}).reset_index(drop=True)


def repair_rate(rows: pd.DataFrame) -> Interval:
    return grouped_share(rows["confirmed"].to_numpy(bool), _groups(rows))


def repair_rates(rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    parts = rows.groupby(list(by), sort=False)
    table = parts["confirmed"].agg(confirmed="sum", cases="size").reset_index()
    return table.join(pd.DataFrame([repair_rate(part) for _, part in parts], columns=list(Interval._fields)))


def advantage(rows: pd.DataFrame, control: str) -> Interval:
    """How many more cases, in points, the paper's search repairs than a control does, paired by case and level."""
    intact, other = (rows[rows["arm"] == arm].set_index(["number", "level"]) for arm in ("intact", control))
    first, second = (side["confirmed"].to_numpy(bool) for side in (intact.loc[other.index], other))
    return grouped_lead(first, second, _groups(other))


def cases_left(tasks: Sequence[Task], cases: pd.DataFrame, settings: Settings, arm: str = "intact") -> str:
    total = left = 0
    for task in tasks:
        (source, levels), own = search_of(task, arm, settings), cases.loc[cases["task"] == task.name, "case"]
        missing = settings.runner.survey(Restorations(source, settings.runner), list(product(own, levels)))[1]
        total, left = total + len(own), left + len({case for case, _ in missing})
    return f"Restoration, {arm}: {total - left:,} cases are stored, and {left:,} are left."


def search_of(task: Task, arm: str, settings: Settings) -> tuple[Task, Sequence[int]]:
    """The task as an arm restores it, and the levels that it searches."""
    source = restoring_from_donors(task) if arm == "other-donor" else task
    return source, LEVELS if arm == "intact" else control_levels(task, settings)


def _groups(rows: pd.DataFrame) -> np.ndarray:
    """The cases of one task and intervention share their circuits, prompts and draws of receivers."""
    return rows.groupby(["task", "intervention"]).ngroup().to_numpy()
