"""An audit's tables, other than its verdicts."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from recgap_core.audits.verdicts import TOO_CLOSE
from recgap_core.circuits.baselines import random_like
from recgap_core.circuits.circuit import Circuit
from recgap_core.ranking.pairs import pairs
from recgap_core.ranking.uncertainty import Samples

CONTRASTS = 5  # prompts for each pair


def circuit_table(circuits: Sequence[Circuit], scores: pd.DataFrame, samples: Samples) -> pd.DataFrame:
    """Each circuit on test prompts. A random circuit of each size is among them, and has no `beats_random`."""
    names, scores = {each.key: each.name for each in circuits}, scores.set_index("circuit")
    drawn = {(each.size, each.unit): names[key] for each in circuits if (key := random_like(each).key) in names}

    def row(circuit: Circuit) -> dict[str, object]:
        own, q = scores.loc[circuit.name], samples.level("q", circuit.name)
        chance = drawn.get((circuit.size, circuit.unit), names[circuit.key])
        beats = None if chance == names[circuit.key] else samples.difference("q", circuit.name, chance).low > 0
        sizes = {"unit": circuit.unit, "size": circuit.size, "connected_size": circuit.connected_size}
        others = {name: own[name] for name in ("accuracy", "faithfulness", "kl", "ld", "pd")}
        behaviour = {"q": own["q"], "q_low": q.low, "q_high": q.high, "beats_random": beats}
        return {"circuit": circuit.name} | sizes | behaviour | others

    return pd.DataFrame(map(row, circuits)).astype({"beats_random": "boolean"})


def contrast_table(circuits: Sequence[Circuit], per_prompt: pd.DataFrame) -> pd.DataFrame:
    """For each pair, the prompts on which Q differs most, and among those LD, or without answers KL."""
    metrics, by_text = ["q", "ld", "kl"], per_prompt.groupby("text", observed=True, sort=False)["prompt"].first()
    means = per_prompt.groupby(["circuit", "text"], observed=True)[metrics].mean()
    values = {each.name: means.loc[each.name].reindex(by_text.index).to_numpy() for each in circuits}
    columns, rows = [f"{whose}_{metric}" for metric in metrics for whose in ("first", "second")], []
    for first, second in combinations(values, 2):
        both = np.stack([values[first], values[second]], axis=2)
        gaps = np.nan_to_num(abs(np.diff(both)[..., 0])).round(4)
        most = (at for at in np.lexsort(-gaps.T[::-1])[:CONTRASTS] if gaps[at].any())
        rows += [(first, second, by_text.iloc[at], by_text.index[at], *both[at].ravel()) for at in most]
    return pd.DataFrame(rows, columns=["first", "second", "prompt", "text", *columns])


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
    shared = reduce(Circuit.intersection, (each.in_edges() for each in circuits))
    rows = [(edge, each.name) for each in circuits for edge in (each - shared).components]
    rows.sort(key=lambda row: shared.graph.edge_indices[row[0].partition("@")[0]])
    return pd.DataFrame(rows, columns=["edge", "circuit"])
