"""Figures of one pair of circuits, for the chapters and the explorers."""

from collections.abc import Sequence
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from recgap_book.distortion import input_distances
from recgap_book.panel import label
from recgap_book.settings import Settings
from recgap_core.audits.drawing import BLUE, GREY, ORANGE, draw_circuit
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.paths import liveness
from recgap_core.ranking.restoration import Case, gaps
from recgap_core.runs.scoring import measurer
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.scorer import Scorer
from recgap_core.tasks.task import Task

DISTANCE_PROMPTS = 5


def score_and_q(scores: pd.DataFrame, metric: str, intervention: str) -> pd.DataFrame:
    """By circuit: the `score` on validation prompts, and `q` on test prompts."""
    rows = scores.set_index(["split", "intervention", "circuit"]).sort_index()
    return pd.DataFrame({"score": rows[metric]["validation", intervention], "q": rows["q"]["test", "resample"]})


def draw_pool(axes: Axes, points: pd.DataFrame, metric: str, misranked: pd.DataFrame) -> None:
    """A dot for each circuit, and a line for each misranked pair."""
    ends = np.stack([points.loc[misranked[side]].to_numpy() for side in ("better", "worse")])
    axes.plot(ends[..., 0], ends[..., 1], color=ORANGE, linewidth=0.6, alpha=0.5, zorder=1)
    axes.scatter(points["score"], points["q"], s=10, color=GREY, zorder=2)
    axes.set(xlabel=f"{label(metric)} ({'lower' if metric == 'kl' else 'higher'} is better)", ylabel="Q (%)")


def draw_pair(case: Case, points: pd.DataFrame) -> None:
    """The two circuits, and where they stand in their pool."""
    _, (left, middle, right) = plt.subplots(1, 3, figsize=(8.5, 3.4), width_ratios=[1, 1, 1.2])
    draw_pool(right, points, case.metric, pd.DataFrame({"better": [case.better.name], "worse": [case.worse.name]}))
    sides = (left, "A", case.better, case.worse, BLUE), (middle, "B", case.worse, case.better, ORANGE)
    for axes, letter, circuit, other, color in sides:
        draw_circuit(axes, circuit, color, against=other)
        axes.set_title(f"{letter}: {circuit.name}", color=color)
        x, y = points.loc[circuit.name].to_numpy()
        right.scatter(x, y, s=50, color=color, zorder=3)
        right.annotate(letter, (x, y), (6, 5), textcoords="offset points", color=color)
    plt.show()


def draw_repair(
    task: Task, case: Case, settings: Settings, attempt: tuple[int, int], shares: Sequence[int], at: int
) -> pd.DataFrame:
    """A pair without restoration and with the share `at` of an `attempt`'s draw, and its gap at each of the `shares`.

    Returns the gaps and their signs by share, and for those two shares the mean distance of each circuit's nodes.
    """
    restored = {share: case.restored(case.receivers(*attempt, share)) for share in sorted({0, at, *shares})}
    measure = measurer(task, settings.runner)
    table = pd.DataFrame(
        dict(zip(("gap", "sign"), gaps(list(restored.values()), measure, "validation"), strict=True)),
        index=list(restored),
    )
    shown = [(share, side, getattr(restored[share], side)) for share in (0, at) for side in ("better", "worse")]
    distances = _node_distances(task, [circuit for *_, circuit in shown], case.intervention, settings)
    colors = ScalarMappable(Normalize(0, np.nanmax(distances, initial=1e-3)), "viridis_r")

    figure, grid = plt.subplot_mosaic("01g;23g", figsize=(8.5, 5.6), width_ratios=[1, 1, 1.1])
    for index, ((share, side, circuit), row) in enumerate(zip(shown, distances, strict=True)):
        live = pd.Series(row, [node.name for node in task.graph.nodes]).dropna()
        draw_circuit(
            grid[str(index)], circuit, GREY, fills=dict(zip(live.index, colors.to_rgba(live.to_numpy()), strict=True))
        )
        grid[str(index)].set_title(f"{side}: {circuit.name}, {share}% restored", fontsize=9)
        table.loc[share, side] = live.mean()
    below = [grid["2"], grid["3"]]
    figure.colorbar(colors, ax=below, location="bottom", shrink=0.6, label="distance from the intact input")
    grid["g"].axhline(0, color="black", linewidth=0.7)
    grid["g"].axvline(at, color=GREY, linestyle=":")
    grid["g"].plot(table["gap"], color=BLUE, marker="o", markersize=4)
    grid["g"].annotate(f"{table['gap'][at]:+.2g}", (at, table["gap"][at]), (4, 8), textcoords="offset points")
    grid["g"].margins(y=0.08)
    favour = f"{label(case.metric)} gap (above 0: prefers the worse circuit)"
    grid["g"].set(xlabel="receivers restored (%)", ylabel=favour, xlim=(-4, 104), title=label(task.name))
    plt.show()
    return table


def _node_distances(
    task: Task, circuits: list[Circuit], intervention: str, settings: Settings
) -> Float[np.ndarray, "circuit node"]:
    """The mean over a node's ports, on the first few validation prompts. NaN if it does not reach the logits."""
    job = list_jobs(task, [("validation", intervention)])[0]
    job, model = replace(job, prompts=job.prompts[:DISTANCE_PROMPTS]), task.checkpoint.load(settings.runner.device)
    tokens = torch.as_tensor(job.prompts.tokens, device=model.device)
    distances = input_distances(model, circuits, tokens, Scorer(task, settings.runner.device).context(job))
    by_node = np.stack([distances[:, node.receivers].mean(axis=1) for node in task.graph.nodes], axis=1)
    return np.where([liveness(task.graph, circuit.kept)[0][1:] for circuit in circuits], by_node, np.nan)
