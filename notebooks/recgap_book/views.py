"""Three linked views, as HTML that explains itself: a pool's misranked pairs, one pair, and its restoration."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from IPython.display import HTML

from recgap_book.discovery import discoveries, discovery_pools
from recgap_book.figures import figure, panels
from recgap_book.panel import label
from recgap_book.pictures import draw_pool, pair_figure, score_and_q
from recgap_book.pools import edit_pool, ranking_scores
from recgap_book.repair import GRID_KEY, Repair
from recgap_book.settings import Settings
from recgap_book.tables import show
from recgap_core.circuits.circuit import Circuit
from recgap_core.errors import RecgapError
from recgap_core.ranking.pairs import pairs
from recgap_core.ranking.restoration import Case
from recgap_core.tasks.task import Task

LISTED_PAIRS = 5


@dataclass(frozen=True)
class View:
    """One score on one pool. Pairs are numbered from the largest loss in Q."""

    task: Task
    settings: Settings
    source: str = "edits"
    intervention: str = "resample"
    metric: str = "kl"

    @cached_property
    def pool(self) -> dict[str, Circuit]:
        if self.source == "edits":
            circuits = edit_pool(self.task, self.settings)
        else:
            found = discovery_pools(self.task, discoveries(self.task, self.settings, [self.source]))
            if self.source not in found:
                raise RecgapError(f"this profile does not run {label(self.source)} on {label(self.task.name)}")
            circuits = found[self.source]
        return {circuit.name: circuit for circuit in circuits}

    @cached_property
    def scores(self) -> pd.DataFrame:
        return ranking_scores(list(self.pool.values()), self.task, self.settings)

    @cached_property
    def points(self) -> pd.DataFrame:
        return score_and_q(self.scores, self.metric, self.intervention)

    @cached_property
    def misranked(self) -> pd.DataFrame:
        rows = pairs(self.scores)
        rows = rows[rows["misranked"] & (rows["metric"] == self.metric) & (rows["intervention"] == self.intervention)]
        return rows.sort_values("delta_q", ascending=False, kind="stable", ignore_index=True)

    def case(self, pair: int) -> Case:
        better, worse = (self.pool[name] for name in self.misranked[["better", "worse"]].iloc[pair])
        return Case(better, worse, self.intervention, self.metric)

    def pair_names(self) -> list[str]:
        rows = self.misranked[["better", "worse", "delta_q"]].to_numpy()
        return [f"{better} / {worse}: {lost:.1f} points" for better, worse, lost in rows]

    def repair(self, pair: int) -> Repair:
        return Repair(self.task, self.case(pair), self.settings.runner)

    def pool_html(self) -> str:
        (axes,), metric = panels(), label(self.metric)
        draw_pool(axes, self.points, self.metric, self.misranked)
        n_pairs = len(self.pool) * (len(self.pool) - 1) // 2
        caption = (
            f"{label(self.task.name)}, {label(self.source)}, under {label(self.intervention).lower()}: {metric} "
            f"misranks {len(self.misranked):,} of {n_pairs:,} pairs. Each dot is a circuit, and each line such a pair."
        )
        rows = self.misranked.head(LISTED_PAIRS)
        columns = {"Better": rows["better"], "Worse": rows["worse"], "Q lost": rows["delta_q"]}
        table = pd.DataFrame(columns | {f"{metric} gap": rows["gap"].map("{:.3g}".format)})
        listed = show(table, caption="The misrankings that cost most:").data if len(rows) else ""
        return figure([axes], f"Q against {metric}, for each circuit of the pool", caption).data + listed

    def pair_figure(self, pair: int, caption: str = "") -> HTML:
        return pair_figure(self.task, self.case(pair), self.points, self.settings.runner, caption)

    def pair_html(self, pair: int) -> str:
        case, row = self.case(pair), self.misranked.iloc[pair]
        caption = (
            f"A, {case.better.name}, has {row['delta_q']:.1f} points more Q, yet {label(self.metric)} prefers B, "
            f"{case.worse.name}, by {row['gap']:.3g}. The drawing has in colour what only one of them keeps."
        )
        return self.pair_figure(pair, caption).data

    def repair_html(self, pair: int, share: int) -> str:
        """The curve has every share that is stored, and this one."""
        if not share:
            return "<p>Restore a share of the receivers, to see whether intact context repairs this pair.</p>"
        repair = self.repair(pair)
        curve = repair.curve(sorted({share, *repair.stored_shares()}))
        caption = (
            f"With {share}% restored, {verdict(self.metric, *curve.loc[share])}. {GRID_KEY} This is one draw of "
            "receivers and no search, so it need not repair the pair."
        )
        return repair.figure(curve, share, caption).data

    def html(self, share: int = 40) -> str:
        """All three, for a page with no controls."""
        return self.pool_html() + (self.pair_html(0) + self.repair_html(0, share) if len(self.misranked) else "")


def verdict(metric: str, gap: float, sign: float) -> str:
    preferred = "the worse circuit" if sign > 0 else "the better circuit"
    return f"{label(metric)} {f'prefers {preferred} by {abs(gap):.3g}' if sign else 'ties'}"
