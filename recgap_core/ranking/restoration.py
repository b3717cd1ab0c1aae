"""Context restoration: does giving two circuits some intact context make a score rank them rightly?

1. An *attempt* draws a share, the *level*, of the receivers that have excluded edges, and restores them in both
   circuits.
2. At each level, the first attempt under which the score prefers the better circuit on validation prompts is chosen.
3. The repair is *confirmed* if the score then prefers that circuit on test prompts too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recgap_core.circuits.circuit import Circuit
from recgap_core.errors import RecgapError
from recgap_core.ranking.pairs import preference
from recgap_core.stable import random_stream
from recgap_core.tasks.prompts import Prompts, Tokens
from recgap_core.tasks.task import Task

LEVELS = (80, 40, 20, 10)  # in percent
ATTEMPTS = 5
CONTROLS = ("other-donor", "shared-edges")
# Mean scores of some circuits on a split under an intervention: a row for each, in order.
type Measure = Callable[[Sequence[Circuit], str, str], pd.DataFrame]


@dataclass(frozen=True)
class Case:
    better: Circuit
    worse: Circuit
    intervention: str
    metric: str = "kl"
    seed: int = 0
    shared_only: bool = False  # restore only the edges that both circuits exclude

    def receivers(self, level: int, attempt: int, share: int | None = None) -> list[str]:
        """An attempt's receivers. With a `share`, fewer or more of the same draw.

        The draw is over the whole graph, so cases with one seed restore a circuit alike, and share that work.
        """
        excludes, share = self.better.excludes | self.worse.excludes, level if share is None else share
        order = random_stream("restoration", self.seed, level, attempt).permutation(len(excludes))
        n_drawn = excludes[order[: round(share / 100 * len(order))]].sum()
        drawn = order[excludes[order]][: max(n_drawn, share > 0)]
        return [self.better.graph.receivers[receiver] for receiver in sorted(drawn)]

    def restored(self, receivers: Sequence[str]) -> Case:
        def restore(circuit: Circuit, other: Circuit) -> Circuit:
            excludes = circuit.excludes
            changed = (name for name in receivers if excludes[circuit.graph.receiver_index(name)])
            return replace(circuit, spared=other if self.shared_only else None).restoring(changed)

        return replace(self, better=restore(self.better, self.worse), worse=restore(self.worse, self.better))


def restoring_from_donors(task: Task) -> Task:
    """The task with restored edges reading, in place of the intact run, the first donor of the prompt before."""
    scored = {split: task.splits[split] for split in ("validation", "test")}
    shifted = {
        split: [replace(each, restorers=_strangers(task, each)) for each in groups] for split, groups in scored.items()
    }
    return replace(task, splits=task.splits | shifted)


def _strangers(task: Task, prompts: Prompts) -> Tokens:
    """A prompt's own run would be the intact one, and its donor's would restore nothing, so the search goes further."""
    others = [
        prompts.donors[:, 0],
        prompts.tokens,
        *(each.tokens for each in task.splits["bank"] if each.length == prompts.length),
    ]

    def stranger(row: int) -> np.ndarray:
        own = {tokens.tobytes() for tokens in (prompts.tokens[row], *prompts.donors[row])}
        nearest = (rows[(row - back) % len(rows)] for rows in others for back in range(1, len(rows) + 1))
        if (found := next((tokens for tokens in nearest if tokens.tobytes() not in own), None)) is None:
            raise RecgapError(f"{task.quote(prompts[row:])} has no unrelated prompt of its length to be restored from")
        return found

    return np.stack([stranger(row) for row in range(len(prompts))])


def search(
    cases: Sequence[Case], measure: Measure, levels: Sequence[int] = LEVELS, attempts: int = ATTEMPTS
) -> pd.DataFrame:
    """A row for each case and level. A gap is how far the score favours the worse circuit, so a repair is negative."""
    rows = pd.DataFrame([(case, level) for case in range(len(cases)) for level in levels], columns=["case", "level"])
    rows = rows.assign(attempts=0, chosen=False, validation_gap=np.nan, test_gap=np.nan, confirmed=False)
    receivers: dict[int, list[str]] = {}

    def judge(indices: pd.Index, split: str, verdict: str) -> None:
        tried = [
            cases[case].restored(receivers[index]) for index, case in zip(indices, rows["case"][indices], strict=True)
        ]
        rows.loc[indices, f"{split}_gap"], signs = gaps(tried, measure, split)
        rows.loc[indices, verdict] = signs < 0

    for attempt in range(attempts):
        waiting = rows[~rows["chosen"]]
        for index, case, level in zip(waiting.index, waiting["case"], waiting["level"], strict=True):
            receivers[index] = cases[case].receivers(level, attempt)
        rows.loc[waiting.index, "attempts"] += 1
        judge(waiting.index, "validation", "chosen")
    judge(rows.index[rows["chosen"]], "test", "confirmed")
    return rows.assign(receivers=pd.Series(receivers, dtype=object))


def gaps(cases: Sequence[Case], measure: Measure, split: str) -> tuple[np.ndarray, np.ndarray]:
    """How far each case's score favours its worse circuit, and the sign of that, which is 0 for a tie."""
    gap, sign = np.zeros((2, len(cases)))
    for intervention in dict.fromkeys(case.intervention for case in cases):
        chosen = {index: case for index, case in enumerate(cases) if case.intervention == intervention}
        circuits = {circuit.key: circuit for case in chosen.values() for circuit in (case.better, case.worse)}
        named = [replace(circuit, name=key) for key, circuit in circuits.items()]
        scores = measure(named, split, intervention).set_index("circuit")
        for index, case in chosen.items():
            values = scores[case.metric]
            gap[index], sign[index] = preference(case.metric, values[case.better.key], values[case.worse.key])
    return gap, sign
