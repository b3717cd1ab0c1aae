"""The abstract's claims, each with the paper's figure, ours and a verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape

import pandas as pd

from recgap_core.discovery.methods import METHODS
from recgap_core.report.cohort import advantage, arms, cohort_of, controlled, repair_rate, repairs, with_any_level
from recgap_core.report.discovered import all_pools
from recgap_core.report.grouped import Interval
from recgap_core.report.resampling import Pool, pools_of, rate_of
from recgap_core.report.settings import Settings
from recgap_core.report.tables import label, paper_table, suite
from recgap_core.tasks.task import Task

# What must hold if context explains the repairs, by the control that tests it.
LEADS = {
    "other-donor": "Intact context repairs more than another donor's (points)",
    "rightly-ranked": "It repairs more rankings than it breaks (points)",
}


@dataclass(frozen=True)
class Estimate:
    """In percent, or in points."""

    rate: float
    low: float
    high: float
    has_replicas: bool


@dataclass(frozen=True)
class Claim:
    text: str
    chapter: str
    paper: float  # NaN if the paper gives no figure
    ours: Estimate | None
    published_only: Estimate | None

    @property
    def verdict(self) -> str:
        if self.ours is None:
            return "not run"
        if self.ours.low <= 0:
            return "not"
        return "reproduced" if math.isnan(self.paper) or self.ours.low <= self.paper <= self.ours.high else "partly"


def scorecard(tasks: Sequence[Task], settings: Settings) -> list[Claim]:
    pools = [pool for task in tasks for pool in pools_of(task, all_pools(task, settings), settings)]
    cohort, persistent = cohort_of(tasks, settings)
    results = with_any_level(repairs(tasks, cohort, settings)).query("level == 'Any'")
    searches = {arm: cases for arm, cases in arms(cohort, persistent).items() if arm in ("intact", *LEADS)}
    compared = controlled(tasks, searches, settings).query("level == 'Any'")

    def claim(
        text: str, chapter: str, paper: float, names: set[str], measure: Callable[[set[str]], Sequence[float]]
    ) -> Claim:
        published = {name for name in names if not name.endswith("-replica")}

        def estimate(chosen: set[str]) -> Estimate:
            rate, low, high = measure(chosen)
            return Estimate(rate, low, high, has_replicas=chosen != published)

        return Claim(text, chapter, paper, *(estimate(each) if each else None for each in (names, published)))

    def misranking(text: str, chapter: str, paper: float, wanted: Callable[[Pool], bool]) -> Claim:
        own = [pool for pool in pools if pool.has_candidate_pairs and wanted(pool)]

        def measure(names: set[str]) -> list[float]:
            return list(rate_of([pool for pool in own if pool.task in names]).values())

        return claim(text, chapter, paper, {pool.task for pool in own}, measure)

    def repaired(names: set[str]) -> Interval:
        return repair_rate(results[results["task"].isin(names)])

    def lead(control: str, names: set[str]) -> Interval:
        return advantage(compared[compared["task"].isin(names)], control)

    def by_method(method: str) -> Claim:
        text, paper = f"So are {label(method)}'s circuits on the human tasks (%)", _paper_rate(4, "method", method)
        return misranking(text, "discovery", paper, lambda pool: pool.source == method and suite(pool.task) == "Human")

    total, with_cases = paper_table(26).query("stratum == 'all' and level == 'Any'").iloc[0], set(cohort["task"])
    return [
        misranking(
            "Edited circuits are misranked (%)",
            "controlled_edits",
            _paper_rate(3, "metric", "kl"),
            lambda pool: pool.source == "edits",
        ),
        *map(by_method, METHODS),
        misranking(
            "So are all four's on InterpBench (%)",
            "discovery",
            _paper_rate(21, "metric", "kl"),
            lambda pool: pool.source != "edits" and suite(pool.task) == "InterpBench",
        ),
        claim(
            "Restoring context repairs them (%)",
            "restoration",
            100 * total.confirmed / total.cases,
            with_cases,
            repaired,
        ),
        *(
            claim(text, "context", math.nan, set(compared["task"][compared["arm"] == arm]), partial(lead, arm))
            for arm, text in LEADS.items()
        ),
    ]


def scorecard_html(claims: Sequence[Claim]) -> str:
    def figure(estimate: Estimate | None) -> str:
        if estimate is None:
            return "–"
        interval = f'<span class="paper">({estimate.low:.1f} to {estimate.high:.1f})</span>'
        return f"{estimate.rate:.1f}{'†' * estimate.has_replicas} {interval}"

    rows = [
        {
            "Claim": f'<a href="{claim.chapter}.html">{escape(claim.text)}</a>',
            "Paper": "–" if math.isnan(claim.paper) else f"{claim.paper:.1f}",
            "Ours": figure(claim.ours),
            "Verdict": f"<b>{claim.verdict}</b>",
            "Without replicas": figure(claim.published_only),
        }
        for claim in claims
    ]
    return f'<div class="recgap-table">{pd.DataFrame(rows).to_html(index=False, escape=False, border=0)}</div>'


def _paper_rate(number: int, column: str, value: str) -> float:
    table = paper_table(number).query("intervention == 'resample' and kind == 'C-C'")
    return float(table.set_index(column)["rate"][value])
