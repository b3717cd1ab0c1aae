"""One pair under one draw of restored receivers: its gap, and how far its nodes' inputs are from the intact ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import cast

import numpy as np
import pandas as pd
from IPython.display import HTML
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recgap_book.figures import figure, panels
from recgap_book.panel import label
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.paths import liveness
from recgap_core.drawing.picture import BLUE, GREY
from recgap_core.ranking.restoration import LEVELS, Case, gaps
from recgap_core.runs.runner import Progress, Runner
from recgap_core.runs.scoring import OnTask, Pass, Scoring, measurer
from recgap_core.runs.store import Record
from recgap_core.scoring.jobs import list_jobs
from recgap_core.stable import digest
from recgap_core.tasks.task import Task
lazy from recgap_book.distortion import input_distances

SHARES = (0, 10, 20, 40, 60, 80, 100)  # of the receivers, in percent
DISTANCE_PROMPTS = 5
SIDES = ("better", "worse")
GRID_KEY = (
    "A cell of a grid is a head or, last in its row, an MLP. Its colour is how far its input is from its input in the "
    "intact model, and it is white if it does not reach the logits."
)


class NodeDistances(OnTask[Pass]):
    """The mean over a node's ports, on a job's first few prompts. NaN if the node does not reach the logits."""

    kind = "distances"

    def key(self, item: Pass) -> str:
        return digest(item[0].key, item[1].key, DISTANCE_PROMPTS)

    def compute(self, items: list[Pass], progress: Progress) -> list[Record]:
        ((job, circuit),), graph, model = items, self.task.graph, self.scorer.model
        job = replace(job, prompts=job.prompts[:DISTANCE_PROMPTS])
        (distances,) = input_distances(model, [circuit], model.place(job.prompts.tokens), self.scorer.context(job))
        by_node = [distances[node.receivers].mean() for node in graph.nodes]
        return [Record({"distances": np.where(liveness(graph, circuit.kept)[0][1:], by_node, np.nan)}, {})]


@dataclass(frozen=True)
class Repair:
    """A larger share restores more of the same draw: that of the search's `attempt` at a `level`."""

    task: Task
    case: Case
    runner: Runner
    level: int = LEVELS[0]
    attempt: int = 0

    def receivers(self, share: int) -> list[str]:
        return self.case.receivers(self.level, self.attempt, share)

    def at(self, share: int) -> Case:
        return self.case.restored(self.receivers(share))

    def curve(self, shares: Sequence[int] = SHARES) -> pd.DataFrame:
        """By share: the `gap` on validation prompts, and its `sign`."""
        gap, sign = gaps(list(map(self.at, shares)), measurer(self.task, self.runner), "validation")
        return pd.DataFrame({"gap": gap, "sign": sign}, index=list(shares))

    def stored_shares(self) -> list[int]:
        work, jobs = Scoring(self.task, self.runner.device), list_jobs(self.task, self._condition)
        passes = {share: list(product(jobs, _circuits(self.at(share)))) for share in SHARES}
        known, _ = self.runner.survey(work, [each for own in passes.values() for each in own])
        return [share for share, own in passes.items() if all(work.key(each) in known for each in own)]

    def distances(self, share: int) -> Float[np.ndarray, "side before_after node"]:
        job = list_jobs(self.task, self._condition)[0]
        circuits = zip(_circuits(self.case), _circuits(self.at(share)), strict=True)
        passes = [(job, circuit) for side in circuits for circuit in side]
        records = self.runner.map(NodeDistances(self.task, self.runner.device), passes)
        return np.reshape([arrays["distances"] for arrays, _ in records], (2, 2, -1))

    def figure(self, curve: pd.DataFrame, share: int, caption: str = "") -> HTML:
        distances, metric = self.distances(share), label(self.case.metric)
        *grids, line = panels(3, sharey=False)
        for axes, side, circuit, rows in zip(grids, SIDES, _circuits(self.case), distances, strict=True):
            _draw_grids(axes, circuit, rows, share, np.nanmax(distances, initial=1e-3))
            axes.set_title(f"Distortion in the {side} circuit")
        line.axhline(0, color="black", linewidth=0.7)
        line.axvline(share, color=GREY, linestyle=":")
        line.plot(curve["gap"], color=BLUE, marker="o", markersize=4)
        line.set(xlabel="receivers restored (%)", ylabel="the worse circuit's lead", xlim=(-4, 104))
        line.set_title(f"The gap in {metric}")
        return figure([*grids, line], f"with no receiver restored and with {share}%", caption)

    @property
    def _condition(self) -> list[tuple[str, str]]:
        return [("validation", self.case.intervention)]


def _circuits(case: Case) -> tuple[Circuit, Circuit]:
    return case.better, case.worse


def _draw_grids(axes: Axes, circuit: Circuit, rows: Float[np.ndarray, "2 node"], share: int, most: float) -> None:
    """A row for each layer, with its heads and then its MLP. Before and after stand side by side."""
    before, after = rows.reshape(2, circuit.graph.n_layers, -1)
    n_layers, width = before.shape
    cells = np.hstack([before, np.full((n_layers, 1), np.nan), after])
    shades = axes.imshow(
        cells, cmap="viridis_r", vmin=0, vmax=most, origin="lower", aspect="auto", interpolation="none"
    )
    axes.axvline(width, color=GREY, linewidth=0.7)
    axes.set_xticks([(width - 1) / 2, (3 * width + 1) / 2], ["none restored", f"{share}% restored"])
    axes.set(yticks=range(0, n_layers, 1 + n_layers // 10), ylabel="layer")
    axes.tick_params(length=0)
    cast(Figure, axes.figure).colorbar(shades, label="distance from the intact input")
