"""An audit's pictures, each as wide as a phone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
lazy from matplotlib.figure import Figure

from recgap_core.circuits.circuit import Circuit
from recgap_core.drawing.links import Strengths
from recgap_core.drawing.picture import BLUE, GREY, PHONE_INCHES, Picture, shortened
from recgap_core.drawing.verb import draw_on_task
from recgap_core.tasks.task import Task

MOST_DRAWINGS = 4


@dataclass(frozen=True, eq=False)
class Drawings:
    """The first circuit against each of the next. They are drawn once, and only if a page is wanted."""

    task: Task
    circuits: Sequence[Circuit]
    strengths: Strengths | None

    @cached_property
    def pictures(self) -> list[Picture]:
        best, *others = self.circuits
        return [draw_on_task(self.task, self.strengths, best, other) for other in others[:MOST_DRAWINGS]]


def levels(circuits: pd.DataFrame, baselines: pd.DataFrame) -> Picture:
    rows = pd.concat([circuits.sort_values("q", ascending=False, kind="stable"), baselines]).set_index("circuit")
    colors = [BLUE] * len(circuits) + [GREY] * len(baselines)
    figure = _intervals(rows[["q", "q_low", "q_high"]], colors, "Q (%); grey is a baseline")
    return Picture(figure, "Each circuit's Q with its interval, beside the baselines.")


def leads(best: str, rows: pd.DataFrame) -> Picture:
    colors = [BLUE if low > 0 else GREY for low in rows["low"]]
    figure = _intervals(rows, colors, f"lead of {shortened(best, 24)} in Q (points);\ngrey is too close to call")
    figure.axes[0].axvline(0, color="black", linewidth=0.6)
    return Picture(figure, f"The lead in Q of {best} over each other circuit, with its interval.")


def _intervals(rows: pd.DataFrame, colors: Sequence[str], label: str) -> Figure:
    """From a name, an estimate and its two bounds in each row."""
    figure = Figure(figsize=(PHONE_INCHES, 0.85 + 0.27 * len(rows)), layout="constrained")
    axes, places, (estimate, low, high) = figure.subplots(), range(len(rows)), rows.to_numpy().T
    axes.hlines(places, low, high, colors=colors)
    axes.scatter(estimate, places, c=colors, zorder=2)
    axes.set_yticks(places, [shortened(name, 24) for name in rows.index], parse_math=False)
    axes.set_xlabel(label, size=10, parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(labelsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
