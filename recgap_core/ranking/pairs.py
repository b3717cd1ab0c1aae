"""Pairs of equally large circuits, and how often a faithfulness score prefers the one that behaves worse."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from recgap_core.errors import RecgapError
from recgap_core.scoring.metrics import METRICS, SCORES

RELATIVE_TIE = 1e-5  # float32's noise


def preference(metric: str, first: Any, second: Any) -> tuple[Any, Any]:
    """How far a score, or Q, favours the second values over the first, and the sign of that, which is 0 for a tie.

    This is the only rule for ties.
    """
    gap = METRICS[metric].sign * (second - first)
    relative = RELATIVE_TIE * np.maximum(abs(first), abs(second)) if metric in SCORES else 0
    return gap, np.sign(gap) * (abs(gap) > METRICS[metric].tie + relative)


def pairs(
    scores: pd.DataFrame, *, reference: str = "reference", split: str = "validation", equal_size: bool = True
) -> pd.DataFrame:
    """A row for each pair of equal size, intervention and metric, from a table that `score` returned.

    `better` is the circuit with the higher Q on test prompts, by `delta_q` points (either one, if that is 0). `gap` is
    how far the score on `split` favours `worse`. The pair is `misranked` if neither is a tie and the gap is positive.
    """
    tested = scores[(scores["intervention"] == "resample") & (scores["split"] == "test")]
    if tested.empty or not (scores["split"] == split).any():
        raise RecgapError(f"pairs needs Q, from resampling on the test split, and scores on the {split} split")
    if tested["circuit"].duplicated().any():
        raise RecgapError("pairs needs each circuit once; pass one task's scores at a time")
    tested = tested.sort_values("q", ascending=False, kind="stable")
    names, sizes, q = (tested[column].to_numpy() for column in ("circuit", "size", "q"))
    better, worse = np.nonzero(np.triu((sizes[:, None] == sizes) | (not equal_size), k=1))
    shared = {
        "better": names[better],
        "worse": names[worse],
        "kind": np.where((names[better] == reference) | (names[worse] == reference), "R-C", "C-C"),
        "delta_q": q[better] - q[worse],
    }
    tables = []
    for intervention, rows in scores[scores["split"] == split].groupby("intervention", sort=False):
        for metric in SCORES:
            values = rows.set_index("circuit")[metric].loc[names].to_numpy()
            if np.isnan(values).all():  # LD and PD, for prompts with no answer set
                continue
            if not np.isfinite(values + q).all():
                raise RecgapError(f"some circuits have no finite {metric} under {intervention}, or no finite q")
            gap, sign = preference(metric, values[better], values[worse])
            misranked = (sign > 0) & (preference("q", q[worse], q[better])[1] > 0)
            own = {"intervention": intervention, "metric": metric, "gap": gap, "misranked": misranked}
            tables.append(pd.DataFrame(shared | own))
    return pd.concat(tables, ignore_index=True)


def misranking(pairs: pd.DataFrame, by: Sequence[str] = ("metric", "intervention", "kind")) -> pd.DataFrame:
    """For each group: the pairs that are misranked, all pairs (ties too), the rate in percent, and the mean ΔQ lost."""
    groups = pairs.assign(lost=pairs["delta_q"].where(pairs["misranked"])).groupby(list(by), sort=False, observed=True)
    table = groups.agg(misranked=("misranked", "sum"), pairs=("misranked", "size"), delta_q=("lost", "mean"))
    table.insert(2, "rate", 100 * table["misranked"] / table["pairs"])
    return table.reset_index()
