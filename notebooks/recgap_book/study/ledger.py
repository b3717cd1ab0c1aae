"""A subject's circuits, with all their scores so far."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float

from recgap_book.study.blocks import Round, block_means
from recgap_book.study.pools import Pool, seed_of
from recgap_book.study.states import Differences, states_of
from recgap_book.study.subjects import Subject
from recgap_core.circuits.circuit import Circuit
from recgap_core.runs.runner import Runner
from recgap_core.scoring.metrics import METRICS

type Pair = tuple[Circuit, Circuit]


@dataclass
class Ledger:
    subject: Subject
    pools: list[Pool]
    means: dict[tuple[str, str], Float[np.ndarray, "metric block"]] = field(default_factory=dict)

    def score(self, circuits: Iterable[Circuit], intervention: str, start: int, stop: int, runner: Runner) -> None:
        """On further fresh prompts."""
        task, block, distinct = self.subject.task, self.subject.plan.block, {each.key: each for each in circuits}
        rounds = [Round.of(task, prompts, intervention, block) for prompts in self.subject.rounds(start, stop)]
        by_size = sorted(distinct.values(), key=lambda circuit: circuit.size)  # large ones would split a group
        for circuit, new in zip(by_size, block_means(task, by_size, rounds, runner) if by_size else (), strict=True):
            before = self.means[intervention, circuit.key] if start else new[:, :0]
            self.means[intervention, circuit.key] = np.hstack([before, new])

    def blocks(self, circuits: Sequence[Circuit], metric: str, intervention: str, n_prompts: int) -> Differences:
        """Each circuit's values, signed so that higher is better. NaN where it was not scored."""
        values = np.full((len(circuits), n_prompts // self.subject.plan.block), np.nan)
        for row, circuit in zip(values, circuits, strict=True):
            if (own := self.means.get((intervention, circuit.key))) is not None:
                row[: own.shape[1]] = METRICS[metric].sign * own[list(METRICS).index(metric), : len(row)]
        return values

    def first_means(self, pool: Pool, metric: str) -> pd.Series:
        """By name, at the first look under resampling."""
        values = self.blocks(pool.circuits, metric, "resample", self.subject.looks[0])
        return pd.Series(values.mean(axis=1), [circuit.name for circuit in pool.circuits])

    def differences(self, pairs: Sequence[Pair], metric: str, intervention: str, n_prompts: int) -> Differences:
        sides = ([pair[side] for pair in pairs] for side in (0, 1))
        return np.subtract(*(self.blocks(circuits, metric, intervention, n_prompts) for circuits in sides))

    def judged(
        self, metric: str = "kl", intervention: str = "resample", n_prompts: int = 0, every_pair: bool = False
    ) -> pd.DataFrame:
        """A row for each followed pair that has this score, with its state after at most `n_prompts`."""
        plan, n_prompts = self.subject.plan, n_prompts or self.subject.looks[-1]
        rows = pd.DataFrame(
            [
                (self.subject.name, pool.source, pool.level, pair[0].size, seed_of(pair[0]) // 2, pair)
                for pool in self.pools
                for pair in (pool.pairs if every_pair else pool.followed)
            ],
            columns=["task", "source", "level", "size", "couple", "pair"],
        )
        score = self.differences(list(rows["pair"]), metric, intervention, n_prompts)
        rows, score = rows[has_score := ~np.isnan(score[:, 0])], score[has_score]
        q = self.differences(list(rows["pair"]), "q", "resample", n_prompts)
        return rows.assign(
            state=states_of(score, q, plan.looks, plan.block),
            delta_score=np.nanmean(score, axis=1),
            delta_q=np.nanmean(q, axis=1),
            error_q=np.nanstd(q, axis=1, ddof=1) / np.sqrt(n_blocks := np.isfinite(q).sum(axis=1)),
            prompts=n_blocks * plan.block,
        ).reset_index(drop=True)
