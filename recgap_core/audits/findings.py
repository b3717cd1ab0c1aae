"""The tables of an audit, from per-prompt scores."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.paths import connected_size
from recgap_core.ranking.pairs import pairs
from recgap_core.ranking.uncertainty import CONFIDENCE, Difference, by_prompt, paired_difference
from recgap_core.tasks.task import Task

TOO_CLOSE = "too close to call"


def circuit_table(circuits: Sequence[Circuit], scores: pd.DataFrame) -> pd.DataFrame:
    q = scores[scores["split"] == "test"].set_index("circuit")["q"]
    rows = [(each.name, each.unit, each.size, connected_size(each), q[each.name]) for each in circuits]
    return pd.DataFrame(rows, columns=["circuit", "unit", "size", "connected_size", "q"])


def verdict_table(circuits: Sequence[Circuit], values: pd.DataFrame, task: Task) -> pd.DataFrame:
    """A row for each pair, in the order given. Rows that repeat one prompt are not independent, and count as one."""
    q = by_prompt(values, "q", "resample", "test")
    texts = {
        row: tokens.tobytes()
        for group in task.splits["test"]
        for row, tokens in zip(group.ids, group.tokens, strict=True)
    }
    q = q.T.groupby(q.columns.map(texts), sort=False).mean()
    rows = []
    for first, second in combinations(circuits, 2):
        difference = paired_difference(q[first.name].to_numpy(), q[second.name].to_numpy())
        verdict = "better" if difference.low > 0 else "worse" if difference.high < 0 else TOO_CLOSE
        needed = _rounded_up(max(difference.prompts_needed, len(q) + 1)) if verdict == TOO_CLOSE else np.nan
        rows.append(
            (first.name, second.name, verdict, difference.estimate, difference.low, difference.high, len(q), needed)
            + (_sentence(first, second, verdict, difference, needed, len(q)),)
        )
    columns = ["first", "second", "verdict", "delta_q", "low", "high", "test_prompts", "prompts_needed", "statement"]
    return pd.DataFrame(rows, columns=columns)


def misranking_table(scores: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """The scores that prefer a pair's circuit with the lower Q. `decided` says whether that pair has a verdict."""
    flagged = pairs(scores, equal_size=False).query("misranked").drop(columns=["kind", "misranked"])
    decided = {
        frozenset(pair) for pair in verdicts.loc[verdicts["verdict"] != TOO_CLOSE, ["first", "second"]].to_numpy()
    }
    flagged["decided"] = np.array(
        [frozenset(pair) in decided for pair in flagged[["better", "worse"]].to_numpy()], bool
    )
    return flagged.sort_values(["decided", "delta_q"], ascending=False, kind="stable", ignore_index=True)


def difference_table(circuits: Sequence[Circuit]) -> pd.DataFrame:
    """The edges that some circuits keep and others do not: a row for each circuit that keeps one."""
    graph = circuits[0].graph
    kept = np.array([circuit.kept[graph.legal] for circuit in circuits])
    edges, keepers = np.nonzero((kept & ~kept.all(axis=0)).T)
    names = np.array([circuit.name for circuit in circuits])
    return pd.DataFrame({"edge": np.array(graph.edges)[edges], "circuit": names[keepers]})


def _sentence(first: Circuit, second: Circuit, verdict: str, difference: Difference, needed: float, n: int) -> str:
    interval = f"{CONFIDENCE:.0%} interval {difference.low:+.1f} to {difference.high:+.1f}"
    evidence = f"the difference in Q is {difference.estimate:+.1f} points ({interval})"
    if first.key == second.key:
        return f"{first.name} and {second.name} are the same circuit."
    relation = f"and {second.name} are {verdict}" if verdict == TOO_CLOSE else f"is {verdict} than {second.name}"
    sentence = f"{first.name} {relation}: {evidence}."
    if math.isinf(needed):
        sentence += " With no difference to go on, more prompts may never settle it."
    elif verdict == TOO_CLOSE:
        sentence += f" If that difference is real, about {needed:,.0f} test prompts would settle it; there are {n:,}."
    if (first.size, first.unit) != (second.size, second.unit):
        sizes = " and ".join(f"{each.name} has {each.size:,} {each.unit}s" for each in (first, second))
        sentence += f" Their sizes are unequal: {sizes}."
    return sentence


def _rounded_up(number: float) -> float:
    """To two digits."""
    step = 10 ** max(0, math.floor(math.log10(number)) - 1) if math.isfinite(number) else 0
    return math.ceil(number / step) * step if step else number
