"""Three linked views: a pool's misranked pairs, one pair, and its restoration. Each also draws without widgets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import ipywidgets as widgets
import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display

from recgap_book.discovery import discoveries, discovery_pools
from recgap_book.panel import PAPER_INTERVENTIONS, PAPER_METHODS, label
from recgap_book.pictures import draw_pair, draw_pool, draw_repair, score_and_q
from recgap_book.pools import edit_pool, ranking_scores
from recgap_book.settings import Settings
from recgap_book.tables import show
from recgap_core.circuits.circuit import Circuit
from recgap_core.ranking.pairs import pairs
from recgap_core.ranking.restoration import LEVELS, Case
from recgap_core.scoring.metrics import SCORES
from recgap_core.tasks.task import Task

LISTED_PAIRS = 8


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
            circuits = found.get(self.source, edit_pool(self.task, self.settings)[:1])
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

    def show_pool(self) -> None:
        draw_pool(plt.subplots(figsize=(5.5, 3.2))[1], self.points, self.metric, self.misranked)
        plt.show()
        n_pairs = len(self.pool) * (len(self.pool) - 1) // 2
        where = f"{label(self.task.name)}, {label(self.source)}, {label(self.intervention).lower()}"
        display(Markdown(f"{where}: {label(self.metric)} misranks {len(self.misranked):,} of {n_pairs:,} pairs."))
        headings = {"better": "Better", "worse": "Worse", "delta_q": "Q lost", "gap": f"{label(self.metric)} gap"}
        if len(self.misranked):
            display(show(self.misranked[list(headings)].head(LISTED_PAIRS).rename(columns=headings), digits=3))

    def show_pair(self, pair: int) -> None:
        draw_pair(self.case(pair), self.points)

    def show_repair(self, pair: int, level: int, visited: Sequence[int] = ()) -> None:
        at = draw_repair(self.task, self.case(pair), self.settings, (LEVELS[0], 0), visited, level).loc[level]
        preferred = "the worse circuit" if at["sign"] > 0 else "the better circuit"
        verdict = f"prefers {preferred} by {abs(at['gap']):.3g}" if at["sign"] else "ties"
        display(Markdown(f"With {level}% restored, {label(self.metric)} {verdict}."))


def explorer(tasks: Sequence[Task], settings: Settings) -> widgets.Widget:
    choices = {"source": ["edits", *PAPER_METHODS], "intervention": list(PAPER_INTERVENTIONS), "metric": list(SCORES)}
    controls = {"task": widgets.Dropdown(options=[(label(task.name), task) for task in tasks], description="Task")}
    for name, values in choices.items():
        controls[name] = widgets.Dropdown(options=[(label(each), each) for each in values], description=name.title())
    pair = widgets.Dropdown(description="Pair", layout={"width": "32em"})
    level = widgets.IntSlider(step=10, description="Restored %", continuous_update=False)
    pool_output, pair_output, repair_output = (widgets.Output() for _ in range(3))
    view, visited = View(tasks[0], settings), set[int]()

    def redraw(output: widgets.Output, draw: Callable[[], None], when: bool = True) -> None:
        output.clear_output(wait=when)
        if when:
            with output:
                draw()

    def choose_pool(change: object = None) -> None:
        nonlocal view
        view = View(settings=settings, **{name: control.value for name, control in controls.items()})
        pair.options = []
        redraw(pool_output, view.show_pool)
        rows = enumerate(view.misranked[["better", "worse", "delta_q"]].to_numpy())
        pair.options = [(f"{better} / {worse}: {lost:.1f} points", index) for index, (better, worse, lost) in rows]
        pair.value = 0 if pair.options else None

    def choose_pair(change: object) -> None:
        level.value, level.disabled = 0, pair.value is None
        visited.clear()
        redraw(pair_output, lambda: view.show_pair(pair.value), when=pair.value is not None)

    def choose_level(change: object) -> None:
        visited.add(level.value)
        redraw(repair_output, lambda: view.show_repair(pair.value, level.value, list(visited)), when=level.value > 0)

    for control in controls.values():
        control.observe(choose_pool, "value")
    pair.observe(choose_pair, "value")
    level.observe(choose_level, "value")
    level.disabled = True
    choose_pool()
    top = widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"})
    return widgets.VBox([top, pool_output, pair, pair_output, level, repair_output])
