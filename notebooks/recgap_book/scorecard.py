"""The abstract's claims, each with the paper's figure, the study's, and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from recgap_book.panel import PAPER_METHODS, label
from recgap_book.study.estimates import rate_range
from recgap_book.study.repairs import PAPERS_SEARCH, Lead
from recgap_book.tables import paper_rate, paper_repairs

EVIDENCE = "study.ipynb#finding"


@dataclass(frozen=True)
class Claim:
    text: str
    paper: float  # in percent
    chapter: str  # that has it at the paper's scale
    ours: str = ""  # empty if the study has not reached it
    low: float = 0  # the interval of what must be above zero
    high: float = 0
    on_replicas: bool = False

    @property
    def verdict(self) -> str:
        """A wider interval can only lose a verdict, and nearness to the paper's figure plays no part."""
        if not self.ours:
            return "not yet studied"
        if self.on_replicas:
            return "none, on replicas"
        return "reproduced" if self.low > 0 else "refuted" if self.high < 0 else "undecided"


def paper_rates() -> dict[str, float]:
    """By the source of the circuits."""
    return {"edits": paper_rate(3, "kl")} | {method: paper_rate(4, method) for method in PAPER_METHODS}


def paper_repair_rate() -> float:
    return 100 * paper_repairs()["confirmed"] / paper_repairs()["cases"]


def scorecard(pairs: pd.DataFrame, leads: dict[str, Lead], on_replicas: bool) -> list[Claim]:
    """From the study's pairs by KL under resampling, and what restoration flipped."""
    claims = []
    for source, paper in paper_rates().items():
        whose = "edited" if source == "edits" else f"{label(source)}'s"
        claim = Claim(f"KL misranks {whose} circuits", paper, "noise", on_replicas=on_replicas)
        if len(rows := pairs[pairs["leads"] & (pairs["source"] == source)]):
            claim = replace(claim, ours=str(rate := rate_range(rows)), low=rate.low, high=rate.high)
        claims.append(claim)
    claim = Claim("Restoring context repairs misrankings", paper_repair_rate(), "context", on_replicas=on_replicas)
    if lead := leads.get(PAPERS_SEARCH):
        claim = replace(claim, ours=str(lead), low=lead.points.low, high=lead.points.high)
    return sorted([*claims, claim], key=lambda claim: not claim.ours)


def scorecard_markdown(claims: Sequence[Claim]) -> str:
    def row(claim: Claim) -> str:
        ours = claim.ours or f"[at the paper's scale]({claim.chapter}.ipynb#finding)"
        return f"| [{claim.text}]({EVIDENCE}) | **{claim.verdict}** | {claim.paper:.1f}% | {ours} |"

    return "\n".join(["| Claim | Verdict | The paper's | Ours |", "|---|---|---|---|", *map(row, claims)])
