"""The pairs of all tasks as one table, for the chapter and the first page."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from IPython.display import HTML

from recgap_book.figures import figure, panels
from recgap_book.grouped import Interval
from recgap_book.panel import PAPER_METHODS, label, scope
from recgap_book.study.estimates import mean_of, regret
from recgap_book.study.ledger import Ledger
from recgap_book.study.pools import method_of
from recgap_book.study.states import Differences
from recgap_book.study.subjects import MODELS, Subject
from recgap_core.circuits.circuit import Circuit
from recgap_core.drawing.picture import BLUE, ORANGE
from recgap_core.drawing.verb import attribution, draw_on_task
from recgap_core.runs.runner import Runner


@dataclass(frozen=True)
class Reversal:
    """A confirmed misranking."""

    subject: Subject
    better: Circuit
    worse: Circuit
    points: pd.DataFrame  # its pool's KL, as `score`, and `q` at the first look, by circuit

    def __str__(self) -> str:
        a, b = (self.points.loc[circuit.name] for circuit in (self.better, self.worse))
        return (
            f"A and B are {label(method_of(self.better))} circuits of {self.better.size:,} {self.better.unit}s for "
            f"{self.subject.name}. On {self.subject.looks[0]:,} prompts KL prefers B ({b.score:.2f} against "
            f"{a.score:.2f}), yet A has a Q of {a.q:.1f} and B of {b.q:.1f}."
        )


@dataclass(frozen=True)
class Study:
    ledgers: list[Ledger]

    @property
    def leading(self) -> list[Subject]:
        """The tasks that the headline pools: those on the first model, or all if that is a replica."""
        first, *_ = subjects = [ledger.subject for ledger in self.ledgers]
        return [each for each in subjects if first.task.is_replica or each.task.checkpoint == first.task.checkpoint]

    @property
    def scope(self) -> str:
        first, *others = self.leading
        if others and first.task.is_replica:
            return scope(each.task.name for each in self.leading)
        return MODELS.get(model := first.task.checkpoint.name, model) if others else first.name

    @property
    def has_replicas(self) -> bool:
        return self.leading[0].task.is_replica

    @property
    def counts(self) -> list[int]:
        """Numbers of prompts, up to half of the first look, so that as many others are left."""
        plan = self.ledgers[0].subject.plan
        return sorted({plan.block * max(1, plan.looks[0] // plan.block // n_folds) for n_folds in (20, 10, 4, 2)})

    def judged(self, metric: str, intervention: str, every_pair: bool = False) -> pd.DataFrame:
        """A pair `leads` if it is on the first model, and is `within` if one discovery method made both circuits.

        With `every_pair`, all are judged at the first look, and not only those that are followed.
        """
        tables = [
            ledger.judged(metric, intervention, ledger.subject.looks[0] * every_pair, every_pair).assign(
                ledger=index, leads=ledger.subject in self.leading
            )
            for index, ledger in enumerate(self.ledgers)
        ]
        rows = pd.concat(tables, ignore_index=True)
        return rows.assign(within=rows["source"].isin(PAPER_METHODS))

    def differences(self, rows: pd.DataFrame, metric: str, intervention: str) -> Differences:
        """For some rows of `judged`, in its order."""
        most = max(ledger.subject.looks[-1] for ledger in self.ledgers)
        parts = [
            ledger.differences(list(rows["pair"][rows["ledger"] == index]), metric, intervention, most)
            for index, ledger in enumerate(self.ledgers)
        ]
        return np.concatenate(parts)

    def regret(self, rows: pd.DataFrame, rule: str, n_prompts: int, intervention: str = "resample") -> Interval:
        """A rule is a metric, or "random"."""
        plan, q = self.ledgers[0].subject.plan, self.differences(rows, "q", "resample")
        score, first = (
            0 * q if rule == "random" else self.differences(rows, rule, intervention),
            plan.looks[0] // plan.block,
        )
        by_pair = partial(regret, n_blocks=n_prompts // plan.block, first_look=first)
        return mean_of(by_pair, score, q, rows["couple"].to_numpy(), first)

    def clearest(self, rows: pd.DataFrame) -> Reversal | None:
        """Among some rows that KL under resampling has judged."""
        if (wrong := rows[rows["state"] == "misranked"]).empty:
            return None
        row = wrong.iloc[wrong["delta_q"].abs().argmax()]
        ledger, (better, worse) = self.ledgers[row["ledger"]], row["pair"][:: 1 if row["delta_q"] > 0 else -1]
        pool = next(pool for pool in ledger.pools if (pool.source, pool.level) == (row["source"], row["level"]))
        means = pd.DataFrame({"score": -ledger.first_means(pool, "kl"), "q": ledger.first_means(pool, "q")})
        return Reversal(ledger.subject, better, worse, means)


def points(interval: Interval) -> str:
    return f"{interval.rate:.2f} ({interval.low:.2f} to {interval.high:.2f})"


def clearest_figure(pair: Reversal, by_prompt: pd.DataFrame, runner: Runner) -> HTML:
    """Each circuit's KL and LD over some prompts, and the edges in which they differ."""
    drawn, task = panels(2, height=2.1, sharey=False), pair.subject.task
    circuits = {"A": pair.better, "B": pair.worse}
    for axes, metric in zip(drawn, ("kl", "ld"), strict=True):
        bins = np.histogram_bin_edges(by_prompt[metric], 30).tolist()
        for (letter, circuit), color in zip(circuits.items(), (BLUE, ORANGE), strict=True):
            axes.hist(
                by_prompt[metric][by_prompt["circuit"] == circuit.name], bins, color=color, alpha=0.55, label=letter
            )
        axes.set(xlabel=f"{label(metric)} of a prompt", ylabel="prompts")
        axes.legend()
    drawn[1].axvline(0, color="black", linewidth=0.6)
    drawing = draw_on_task(task, attribution(task, runner), *(each.named(name) for name, each in circuits.items()))
    return figure([*drawn, drawing], "how the two circuits' scores spread over prompts", str(pair))
