"""The abstract's claims, each with the paper's figure, ours on published models, and a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from recgap_book.bootstrap import excess_of, pools_of, rate_of
from recgap_book.cohort import advantage, arms, cohort_of, controlled, repair_rate
from recgap_book.discovery import all_pools
from recgap_book.grouped import Interval
from recgap_book.panel import PAPER_METHODS, label, suite
from recgap_book.settings import Settings
from recgap_book.tables import paper_table
from recgap_core.tasks.task import Task

# What restoration must beat, by the control that measures it.
LEADS = {
    "rightly-ranked": "Restoring context repairs them; the floor is right rankings broken",
    "other-donor": "The context must be the prompt's own; the floor is another donor's",
}


@dataclass(frozen=True)
class Claim:
    text: str
    chapter: str
    paper: float  # NaN if the paper gives no figure
    ours: Interval | None = None  # None if no published model was run
    floor: float = math.nan
    excess: Interval | None = None

    @property
    def verdict(self) -> str:
        """A wider interval can only lose a verdict, and nearness to the paper's figure plays no part."""
        return "reproduced" if self.excess and self.excess.low > 0 else "undecided"


def scorecard(tasks: Sequence[Task], settings: Settings) -> list[Claim]:
    real = [task for task in tasks if not task.is_replica]
    pools = [pool for task in real for pool in pools_of(task, all_pools(task, settings), settings)]
    searches = {arm: cases for arm, cases in arms(*cohort_of(tasks, settings)).items() if arm in ("intact", *LEADS)}
    searched = controlled(real, searches, settings).query("level == 'Any'")

    def misranking(text: str, paper: float, sources: Sequence[str], of_suite: str | None = None) -> Claim:
        own = [each for each in pools if each.source in sources and of_suite in (None, suite(each.task))]
        own = [each for each in own if each.has_candidate_pairs]
        figures = (rate_of(own), rate_of(own, "q").rate, excess_of(own)) if own else ()
        return Claim(text, "noise", paper, *figures)

    def repairing(control: str, paper: float) -> Claim:
        intact, other = (searched[searched["arm"] == arm] for arm in ("intact", control))
        figures = (repair_rate(intact), repair_rate(other).rate, advantage(searched, control)) if len(other) else ()
        return Claim(LEADS[control], "context", paper, *figures)

    total = paper_table(26).query("stratum == 'all' and level == 'Any'").iloc[0]
    return [
        misranking("Edited circuits are misranked", _paper_rate(3, "metric", "kl"), ["edits"]),
        *(
            misranking(f"So are {label(name)}'s on the human tasks", _paper_rate(4, "method", name), [name], "Human")
            for name in PAPER_METHODS
        ),
        misranking("So are all four's on InterpBench", _paper_rate(21, "metric", "kl"), PAPER_METHODS, "InterpBench"),
        repairing("rightly-ranked", 100 * total.confirmed / total.cases),
        repairing("other-donor", math.nan),
    ]


def scorecard_html(claims: Sequence[Claim]) -> str:
    def figure(interval: Interval | None) -> str:
        return (
            str(interval).replace(" (", '<br><span class="paper" style="white-space: nowrap">(') + "</span>"
            if interval
            else "–"
        )

    rows = [
        {
            "Claim": f'<a href="{claim.chapter}.html">{escape(claim.text)}</a>',
            "Verdict": f"<b>{claim.verdict}</b>",
            "Paper (%)": claim.paper,
            "Ours (%)": figure(claim.ours),
            "Floor (%)": claim.floor,
            "Above the floor": figure(claim.excess),
        }
        for claim in claims
    ]
    page = pd.DataFrame(rows).to_html(index=False, escape=False, border=0, na_rep="–", float_format="{:.1f}".format)
    return f'<div class="recgap-table">{page}</div>'


def _paper_rate(number: int, column: str, value: str) -> float:
    table = paper_table(number).query("intervention == 'resample' and kind == 'C-C'")
    return float(table.set_index(column)["rate"][value])
