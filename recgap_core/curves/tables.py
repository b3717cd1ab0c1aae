"""Scores the points of some curves, and makes their tables."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from recgap_core.circuits.baselines import empty, full
from recgap_core.curves.areas import AREAS, trapezoid_weights
from recgap_core.curves.nested import Point
from recgap_core.ranking.uncertainty import Difference, Samples
from recgap_core.runs.evaluation import Evaluation, evaluate
from recgap_core.runs.runner import Runner
from recgap_core.tasks.task import Task

BANDED = ("kl", "ld", "pd", "q", "accuracy", "faithfulness")


def evaluate_points(task: Task, points: Sequence[Point], condition: tuple[str, str], runner: Runner) -> Evaluation:
    """Each distinct circuit is named by its key. Neighbours share their work, so the small ones stand together."""
    distinct = {point.circuit.key: point.circuit for point in sorted(points, key=lambda point: point.circuit.size)}
    ends = [end(task.checkpoint.name, task.graph) for end in (full, empty)]
    return evaluate(task, [*(each.named(key) for key, each in distinct.items()), *ends], [condition], runner)


def curve_table(points: Sequence[Point], summary: pd.DataFrame, samples: Samples) -> pd.DataFrame:
    rows = [
        {
            "circuit": point.name,
            "size": point.size,
            "connected_size": point.circuit.connected_size,
            "share": point.share,
        }
        for point in points
    ]
    keys = [point.circuit.key for point in points]
    scores = summary.drop(columns="size").set_index("circuit").loc[keys].reset_index(drop=True)
    bands = [
        {name: end for metric in BANDED for name, end in _ends(metric, samples.level(metric, key)).items()}
        for key in keys
    ]
    return pd.concat([pd.DataFrame(rows), scores, pd.DataFrame(bands)], axis=1)


def area_tables(points: Sequence[Point], samples: Samples) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each ranking, and one for the difference of each pair of them."""
    curves: dict[str, list[Point]] = {}
    for point in (point for point in points if not np.isnan(point.share)):
        curves.setdefault(point.name, []).append(point)
    gains = {name: np.stack([samples.gain(point.circuit.key) for point in own], axis=1) for name, own in curves.items()}
    shares = np.array([point.share for point in next(iter(curves.values()))])
    weights = trapezoid_weights(shares) if len(shares) > 1 else np.full(1, np.nan)

    def areas(*names: str) -> dict[str, float]:
        both = (
            np.hstack([gains[name] for name in names]),
            samples.scale,
            np.outer([1, -1][: len(names)], weights).ravel(),
        )
        found = {name: area(*both) for name, area in AREAS.items()}
        return {
            key: x for name, each in found.items() for key, x in ({name: each.estimate} | _ends(name, each)).items()
        }

    own = pd.DataFrame([{"circuit": name, "ranking": curves[name][0].ranking} | areas(name) for name in curves])
    pairs = [{"first": first, "second": second} | areas(first, second) for first, second in combinations(curves, 2)]
    return own, pd.DataFrame(pairs, columns=["first", "second", *own.columns[2:]])


def _ends(name: str, interval: Difference) -> dict[str, float]:
    return {f"{name}_low": interval.low, f"{name}_high": interval.high}
