"""Sections 3 and 4's pools under a bootstrap over prompts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from jaxtyping import Float

from recgap_book.discovery import members
from recgap_book.grouped import Interval
from recgap_book.intervals import errors, misranked_counts, rate_interval, resampled_means, supported
from recgap_book.pools import RANKING_CONDITIONS, rows_of
from recgap_book.settings import Settings
from recgap_core.circuits.circuit import Circuit
from recgap_core.ranking.pairs import pairs
from recgap_core.ranking.uncertainty import by_prompt
from recgap_core.runs.scoring import gather
from recgap_core.scoring.tables import prompt_table, summary_table
from recgap_core.tasks.task import Task

BOOK_REPLICATES = 2000


@dataclass(frozen=True)
class Pool:
    """The reference, and the circuits of one `source`: "edits" or a discovery method."""

    task: str
    source: str
    scores: pd.DataFrame
    means: Callable[[str, str, str], pd.DataFrame]  # circuits by replicates, for a metric, intervention and split

    @property
    def has_candidate_pairs(self) -> bool:
        return len(set(self.scores["circuit"]) - {"reference"}) > 1

    def pairs(self) -> pd.DataFrame:
        """As `recgap.pairs`, with whether the score's and Q's own intervals support each misranking."""
        table = pairs(self.scores).assign(task=self.task, source=self.source, score_supported=False, q_supported=False)
        q = self.means("q", "resample", "test")
        for (metric, intervention), rows in table[table["misranked"]].groupby(["metric", "intervention"]):
            scores = self.means(str(metric), str(intervention), "validation").to_numpy()
            better, worse = (q.index.get_indexer(pd.Index(rows[side])) for side in ("better", "worse"))
            table.loc[rows.index, "score_supported"] = supported(str(metric), scores, worse, better)
            table.loc[rows.index, "q_supported"] = supported("q", q.to_numpy(), better, worse)
        return table

    def errors(self, metric: str, intervention: str) -> Float[np.ndarray, " pair"]:
        """Among the C-C pairs."""
        rows = self.scores.query("circuit != 'reference'").pivot(index="circuit", columns=["split", "intervention"])
        return errors(
            metric, rows[metric, "validation", intervention].to_numpy(), rows["q", "test", "resample"].to_numpy()
        )

    def replicated_counts(self, metric: str, intervention: str) -> Float[np.ndarray, "2 replicate"]:
        """Misranked and all C-C pairs, with prompts and candidates resampled."""
        names = [name for name in self.scores["circuit"].unique() if name != "reference"]
        scores, q = self.means(metric, intervention, "validation"), self.means("q", "resample", "test")
        label = f"{self.task} {self.source}"
        return np.stack(misranked_counts(metric, scores.loc[names].to_numpy(), q.loc[names].to_numpy(), label))


def rate_of(pools: Sequence[Pool], metric: str = "kl", intervention: str = "resample") -> Interval:
    """The pooled C-C misranking rate. That of the metric "q" is the *floor*: what a second sample of Q misranks."""
    rate, counts = _pooled(pools, metric, intervention)
    return Interval(rate, *rate_interval(rate, counts[0], counts[1]))


def excess_of(pools: Sequence[Pool], metric: str = "kl", intervention: str = "resample") -> Interval:
    """The rate less its floor, paired: each replicate has both from the same prompts and circuits."""
    (rate, counts), (floor, floor_counts) = _pooled(pools, metric, intervention), _pooled(pools, "q", "resample")
    return Interval(rate - floor, *rate_interval(rate - floor, counts[0] - floor_counts[0], counts[1], least=-100))


def _pooled(pools: Sequence[Pool], metric: str, intervention: str) -> tuple[float, Float[np.ndarray, "2 replicate"]]:
    rate = 100 * float(np.concatenate([pool.errors(metric, intervention) for pool in pools]).mean())
    return rate, np.sum([pool.replicated_counts(metric, intervention) for pool in pools], axis=0)


def pools_of(
    task: Task, pools: Mapping[str, Sequence[Circuit]], settings: Settings, replicates: int = BOOK_REPLICATES
) -> Iterator[Pool]:
    circuits = list(members(pools).values())
    results = gather(task, circuits, RANKING_CONDITIONS, settings.runner)
    scores, values = summary_table(circuits, results), prompt_table(circuits, results)

    @cache
    def means(metric: str, intervention: str, split: str) -> pd.DataFrame:
        table = by_prompt(values, metric, intervention, split)
        return pd.DataFrame(resampled_means(table.to_numpy(), f"{task.name} {split}", replicates), index=table.index)

    for source, pool in pools.items():
        yield Pool(task.name, source, rows_of(pool, scores), means)
