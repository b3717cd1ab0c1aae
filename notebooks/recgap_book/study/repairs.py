"""Restoration against its null: the same search, on misranked pairs and on rightly ranked pairs of a like margin."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import batched
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from recgap_book.grouped import Interval, grouped_lead
from recgap_book.study.ledger import Ledger
from recgap_book.study.plan import FIXED_CONTEXT, SCHEDULES
from recgap_core.circuits.circuit import Circuit
from recgap_core.ranking.restoration import Case, gaps, search
from recgap_core.runs.runner import Progress, Runner
from recgap_core.runs.scoring import OnTask, measurer
from recgap_core.runs.store import Record
from recgap_core.scoring.jobs import list_jobs
from recgap_core.stable import digest, random_stream

LIKE_MARGIN = 2  # the most by which a couple's margins in KL differ, as a factor
CASES_TOGETHER = 4
FIXED, PAPERS_SEARCH, LONGER_SEARCH = "Fixed context", "Search, version 1", "Search, version 2"


class Lead(NamedTuple):
    repaired: float  # in percent of the misranked pairs
    broken: float  # and of the right ones
    points: Interval

    def __str__(self) -> str:
        return f"repairs {self.repaired:.0f}% and breaks {self.broken:.0f}%, a lead of {self.points} points"


def couples_of(ledger: Ledger) -> list[Case]:
    """A misranked pair, then a right one from the same pool, and so on. They are drawn among all pairs that the first
    look confirms, and share no circuit. The `worse` of a case is the one that KL prefers, so a "repair" is a flip.
    """
    pools = [pool for pool in ledger.pools if pool.source in ledger.subject.plan.seeds]
    pairs = replace(ledger, pools=pools).judged(n_prompts=ledger.subject.looks[0], every_pair=True)
    wrong, right = (pairs[pairs["state"] == state] for state in ("misranked", "right"))
    taken, cases = set[Circuit](), list[Case]()
    for _, row in wrong.iloc[random_stream("couples").permutation(len(wrong))].iterrows():
        if len(cases) == 2 * ledger.subject.plan.couples:
            break
        rivals = right[(right["source"] == row["source"]) & (right["level"] == row["level"])]
        rivals = rivals.loc[[(taken | set(row["pair"])).isdisjoint(pair) for pair in rivals["pair"]]]
        distance = (np.log(rivals["delta_score"].abs()) - np.log(abs(row["delta_score"]))).abs()
        if taken.isdisjoint(row["pair"]) and distance.min() <= np.log(LIKE_MARGIN):
            seed = 1 + len(cases) // 2
            for each in (row, rivals.iloc[distance.argmin()]):
                better, worse = each["pair"][:: 1 if each["delta_score"] < 0 else -1]
                cases.append(Case(better, worse, "resample", seed=seed))
                taken.update(each["pair"])
    return cases


class Searches(OnTask[Case]):
    """The longer schedule, and the fixed context. Only the outcomes are kept."""

    kind = "study-restorations"

    def key(self, item: Case) -> str:
        return digest(*self._job_keys, item.better.key, item.worse.key, item.seed, str((SCHEDULES[2], FIXED_CONTEXT)))

    def batches(self, items: list[Case]) -> Iterable[list[Case]]:
        return map(list, batched(items, CASES_TOGETHER, strict=False))

    def compute(self, items: list[Case], progress: Progress) -> list[Record]:
        with TemporaryDirectory() as scratch:
            measure = measurer(self.task, Runner.of(scratch, self.device))
            found = search(items, measure, *SCHEDULES[2]).groupby("case")
            fixed_gaps, _ = gaps(list(map(in_fixed_context, items)), measure, "test")
        return [
            Record({name: rows[name].to_numpy() for name in ("level", "attempts", "confirmed")}, {"fixed_gap": gap})
            for (_, rows), gap in zip(found, fixed_gaps.tolist(), strict=True)
        ]

    @cached_property
    def _job_keys(self) -> list[str]:
        return [job.key for job in list_jobs(self.task, [("validation", "resample"), ("test", "resample")])]


def in_fixed_context(case: Case) -> Case:
    drawn = replace(case, seed=FIXED_CONTEXT["seed"]).receivers(FIXED_CONTEXT["level"], FIXED_CONTEXT["attempt"])
    return case.restored(drawn)


def flips(ledger: Ledger, runner: Runner) -> pd.DataFrame:
    """A row for each case, the misranked and the right in turn: whether each way of restoring flips KL's choice."""
    rows = []
    for found, details in runner.map(Searches(ledger.subject.task, runner.device), couples_of(ledger)):
        within = (np.isin(found["level"], at) & (found["attempts"] <= n) for at, n in SCHEDULES.values())
        rows.append([details["fixed_gap"] < 0, *(found["confirmed"][each].any() for each in within)])
    return pd.DataFrame(rows, columns=[FIXED, PAPERS_SEARCH, LONGER_SEARCH], dtype=bool)


def lead_of(flipped: pd.Series) -> Lead:
    """From a column of `flips`. No two couples share a circuit or a search's contexts."""
    repaired, broken = flipped.to_numpy().reshape(-1, 2).T
    return Lead(100 * repaired.mean(), 100 * broken.mean(), grouped_lead(repaired, broken, np.arange(len(broken))))
