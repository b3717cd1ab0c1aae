"""Figures of a pool and of one pair of its circuits, for the chapters and the explorer."""

import numpy as np
import pandas as pd
from IPython.display import HTML
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from recgap_book.figures import figure, panels
from recgap_book.panel import label
from recgap_core.circuits.circuit import Circuit
from recgap_core.drawing.picture import BLUE, GREY, ORANGE
from recgap_core.drawing.verb import attribution, draw_on_task
from recgap_core.ranking.restoration import Case
from recgap_core.runs.runner import Runner
from recgap_core.tasks.task import Task


def score_and_q(scores: pd.DataFrame, metric: str, intervention: str) -> pd.DataFrame:
    """By circuit: the `score` on validation prompts, and `q` on test prompts."""
    rows = scores.set_index(["split", "intervention", "circuit"]).sort_index()
    return pd.DataFrame({"score": rows[metric]["validation", intervention], "q": rows["q"]["test", "resample"]})


def draw_pool(axes: Axes, points: pd.DataFrame, metric: str, misranked: pd.DataFrame) -> None:
    """A dot for each circuit, and a line for each misranked pair."""
    ends = np.stack([points.loc[misranked[side]].to_numpy() for side in ("better", "worse")])
    axes.add_collection(LineCollection(list(ends.swapaxes(0, 1)), color=ORANGE, linewidth=0.6, alpha=0.5, zorder=1))
    axes.scatter(points["score"], points["q"], s=10, color=GREY, zorder=2)
    axes.set(xlabel=f"{label(metric)} ({'lower' if metric == 'kl' else 'higher'} is better)", ylabel="Q (%)")


def circuit_figure(task: Task, circuit: Circuit, runner: Runner, caption: str = "") -> HTML:
    return figure([draw_on_task(task, attribution(task, runner), circuit)], "", caption)


def pair_figure(task: Task, case: Case, points: pd.DataFrame, runner: Runner, caption: str = "") -> HTML:
    """Where the two circuits stand in their pool, and what differs between them. A is the better one."""
    (axes,), circuits = panels(height=3), {"A": case.better, "B": case.worse}
    draw_pool(axes, points, case.metric, pd.DataFrame({"better": [case.better.name], "worse": [case.worse.name]}))
    for (letter, circuit), color in zip(circuits.items(), (BLUE, ORANGE), strict=True):
        x, y = points.loc[circuit.name].to_numpy()
        axes.scatter(x, y, s=50, color=color, zorder=3)
        axes.annotate(letter, (x, y), (7, -3), textcoords="offset points", color=color, weight="bold")
    drawing = draw_on_task(task, attribution(task, runner), *(each.named(name) for name, each in circuits.items()))
    alt = f"Q against {label(case.metric)} for a pool of circuits, in which A has the higher Q and B the better score"
    return figure([axes, drawing], alt, caption)
