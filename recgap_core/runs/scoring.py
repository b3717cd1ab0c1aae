"""Scoring as work for the runner."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched, groupby, product
from typing import Any

import numpy as np
import pandas as pd

from recgap_core.circuits.circuit import Circuit
from recgap_core.errors import RecgapError
from recgap_core.ranking.restoration import Measure
from recgap_core.runs.runner import Progress, Runner, Work
from recgap_core.runs.store import Record, Store
from recgap_core.scoring.jobs import PROTOCOL, Conditions, Job, list_jobs
from recgap_core.scoring.metrics import KL, METRICS, Metric, all_metrics
from recgap_core.scoring.tables import Results, summary_table
from recgap_core.stable import digest
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task
lazy from recgap_core.scoring.scorer import Scorer

GROUP_CIRCUITS = 64  # circuits that share their work, and are stored together
type Pass = tuple[Job, Circuit]


@dataclass
class OnTask[Item](Work[Item]):
    """Work that loads the model only if a result is missing, in the process that computes it."""

    task: Task
    device: str

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.task, self.device)

    def __getstate__(self) -> dict[str, Any]:
        """One worker may pass this to another after using it."""
        return {name: value for name, value in vars(self).items() if name != "scorer"}


@dataclass
class Scoring(OnTask[Pass]):
    kind = "scores"
    metrics: Mapping[str, Metric] = field(default_factory=lambda: METRICS, kw_only=True)  # and then any others
    is_stored: bool = field(default=True, kw_only=True)

    def key(self, item: Pass) -> tuple[str, str]:
        return item[0].key, item[1].key

    def compute(self, items: list[Pass], progress: Progress) -> Any:
        return self.scorer(
            items[0][0], [circuit for _, circuit in items], progress, partial(all_metrics, metrics=self.metrics)
        )

    def batches(self, items: list[Pass]) -> Iterable[list[Pass]]:
        for _, passes in groupby(items, lambda item: item[0].key):
            yield from map(list, batched(passes, GROUP_CIRCUITS, strict=False))

    def steps(self, items: list[Pass]) -> int:
        return sum(len(job.prompts) for job, _ in items)

    def read(self, store: Store, keys: Collection[tuple[str, str]]) -> dict[Any, Any]:
        """A run that gave NaN is no result, although an earlier release stored it."""
        stored = ((job, store.read(job, self.metrics)) for job in {job for job, _ in keys})
        return {(job, key): row for job, rows in stored for key, row in rows.items() if np.isfinite(row[KL]).all()}

    def write(self, store: Store, keys: list[tuple[str, str]], results: Any, cpu_seconds: float) -> None:
        store.write(keys[0][0], [circuit for _, circuit in keys], results, cpu_seconds, self.metrics)


@dataclass
class IntactAnswers(Work[Prompts]):
    kind = "intact"
    scoring: Scoring  # its scorer has often seen the prompts already

    def key(self, item: Prompts) -> str:
        return digest(PROTOCOL, self.scoring.task.checkpoint.identity, item.key)

    def compute(self, items: list[Prompts], progress: Progress) -> list[Record]:
        return [Record({"right": self.scoring.scorer.is_right(prompts)}, {}) for prompts in items]


def gather(task: Task, circuits: Sequence[Circuit], conditions: Conditions, runner: Runner) -> Results:
    """Every circuit's per-prompt values of the `METRICS` under each condition."""
    require_scorable(task, circuits, conditions)
    return obtain_scores(Scoring(task, runner.device), circuits, conditions, runner)


def require_scorable(task: Task, circuits: Sequence[Circuit], conditions: Conditions) -> None:
    task.require_prompts(*(split for split, _ in conditions))
    if not circuits:
        raise RecgapError("there are no circuits to score")
    name, times = Counter(circuit.name for circuit in circuits).most_common(1)[0]
    if times > 1:
        raise RecgapError(f"{times} circuits are called {name!r}; give each once, or name them in a dict")


def obtain_scores(work: Scoring, circuits: Sequence[Circuit], conditions: Conditions, runner: Runner) -> Results:
    jobs = list_jobs(work.task, conditions)
    rows = runner.map(runner.reusing(work), list(product(jobs, circuits)))
    return list(zip(jobs, map(np.stack, batched(rows, len(circuits), strict=True)), strict=True))


def mean_scores(task: Task, circuits: Sequence[Circuit], conditions: Conditions, runner: Runner) -> pd.DataFrame:
    return summary_table(circuits, gather(task, circuits, conditions, runner))


def measurer(task: Task, runner: Runner) -> Measure:
    return lambda circuits, split, intervention: mean_scores(task, circuits, [(split, intervention)], runner)
