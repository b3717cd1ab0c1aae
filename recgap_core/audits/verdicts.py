"""The rule of an audit: Q on held-out prompts, by a paired interval, decides which of two circuits is better.

A faithfulness score never does. It is named only as what separates two circuits that Q cannot.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from recgap_core.circuits.circuit import Circuit
from recgap_core.ranking.pairs import preference
from recgap_core.ranking.uncertainty import CONFIDENCE, Difference, Samples

TOO_CLOSE = "too close to call"
SCORE_NAMES = {"kl": "KL", "ld": "LD", "pd": "PD", "faithfulness": "faithfulness"}


def verdict_table(circuits: Sequence[Circuit], samples: Samples) -> pd.DataFrame:
    """A row for each pair, in the order given."""
    return pd.DataFrame(_verdict(first, second, samples) for first, second in combinations(circuits, 2))


def against(name: str, verdicts: pd.DataFrame) -> pd.DataFrame:
    """One circuit's lead in Q over each other, by that one's name."""
    first = verdicts[verdicts["first"] == name].set_index("second")[["delta_q", "low", "high"]]
    second = -verdicts[verdicts["second"] == name].set_index("first")[["delta_q", "high", "low"]]
    return pd.concat([first, second.set_axis(first.columns, axis=1)]).sort_values("delta_q", kind="stable")


def headline(q: pd.Series, verdicts: pd.DataFrame) -> str:
    """Names the winner: the circuit that is better than each other, if there is one."""
    leads = against(best := str(q.idxmax()), verdicts)
    close, beaten = (leads.index[is_beaten] for is_beaten in (leads["low"] <= 0, leads["low"] > 0))
    if close.empty:
        rank = "the better circuit" if len(q) == 2 else f"the best of the {len(q)} circuits"
        return f"{best} is {rank}: its Q is {q[best]:.1f}%, against {q[beaten[0]]:.1f}% for {beaten[0]}."
    span = " to ".join(dict.fromkeys(f"{value:.1f}%" for value in (q[close].min(), q[best])))
    others = f" {best} is better than {listed(beaten)}." * bool(len(beaten))
    return f"There is no clear winner: {listed([best, *close])} are {TOO_CLOSE}, with a Q of {span}.{others}"


def listed(names: Iterable[str]) -> str:
    *others, last = list(names) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _verdict(first: Circuit, second: Circuit, samples: Samples) -> dict[str, object]:
    names, q = (first.name, second.name), samples.difference("q", first.name, second.name)
    verdict = "better" if q.low > 0 else "worse" if q.high < 0 else TOO_CLOSE
    relation = f"and {second.name} are {verdict}" if verdict == TOO_CLOSE else f"is {verdict} than {second.name}"
    interval = f"{CONFIDENCE:.0%} interval {q.low:+.1f} to {q.high:+.1f}"
    sentences = [f"{first.name} {relation}: the difference in Q is {q.estimate:+.1f} points ({interval})."]
    scores = {metric: samples.difference(metric, *names) for metric in SCORE_NAMES}
    needed, separating = math.nan, {}
    if verdict == TOO_CLOSE:
        needed = _rounded_up(max(q.prompts_needed, len(samples) + 1))
        separating = {metric: each for metric, each in scores.items() if _separates(metric, each, names, samples)}
        sentences += [_on_prompts(q, needed, len(samples)), _on_scores(separating, *names)]
    sentences += [
        f"{each.name} has no path from the input to the logits." for each in (first, second) if each.has_no_path
    ]
    if (first.size, first.unit) != (second.size, second.unit):
        sizes = " and ".join(f"{each.name} has {each.size:,} {each.unit}s" for each in (first, second))
        sentences.append(f"Their sizes are unequal: {sizes}.")
    if first.key == second.key:
        sentences = [f"{first.name} and {second.name} are the same circuit."]
    row: dict[str, object] = {"first": first.name, "second": second.name, "verdict": verdict}
    row |= {"delta_q": q.estimate, "low": q.low, "high": q.high, "test_prompts": len(samples), "prompts_needed": needed}
    row |= {"statement": " ".join(sentences), "separated_by": " ".join(separating)}
    for metric, each in scores.items():
        row |= zip((f"delta_{metric}", f"{metric}_low", f"{metric}_high"), each.bounds, strict=True)
    return row


def _separates(metric: str, difference: Difference, names: tuple[str, str], samples: Samples) -> bool:
    """Rounding is alike on all prompts, so an interval alone could take it for a difference."""
    measured = "ld" if metric == "faithfulness" else metric
    _, sign = preference(measured, *(np.mean(samples.of(measured, name)) for name in names))
    return bool(sign and (difference.low > 0 or difference.high < 0))


def _on_prompts(q: Difference, needed: float, n: int) -> str:
    if math.isfinite(needed):
        return f"If that difference is real, about {needed:,.0f} test prompts would settle it; there are {n:,}."
    enough = f"about {_rounded_up(q.prompts_for_a_point):,.0f} test prompts would show one of a point; there are {n:,}"
    return f"With no difference to go on, more prompts may never settle it: {enough}."


def _on_scores(separating: dict[str, Difference], first: str, second: str) -> str:
    if not separating:
        return "No faithfulness score separates them either."
    by_favourite: dict[str, list[str]] = {}
    for metric, each in separating.items():
        is_first = (each.estimate > 0) != (metric == "kl")
        by_favourite.setdefault(first if is_first else second, []).append(SCORE_NAMES[metric])
    parts = (f"{listed(scores)} favour{'s' * (len(scores) == 1)} {name}" for name, scores in by_favourite.items())
    return f"Other scores do separate them: {', while '.join(parts)}. That does not show which is better."


def _rounded_up(number: float) -> float:
    """To two digits."""
    step = 10 ** max(0, math.floor(math.log10(number)) - 1) if math.isfinite(number) else 0
    return math.ceil(number / step) * step if step else number
