"""Restoration cases as work for the runner. A case's record is far smaller than its scores, so the book ships that."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import pandas as pd

from recgap_book.panel import PAPER_INTERVENTIONS
from recgap_core.circuits.circuit import Circuit
from recgap_core.ranking.restoration import ATTEMPTS, LEVELS, Case, search
from recgap_core.runs.runner import Progress, Runner, Work
from recgap_core.runs.scoring import measurer
from recgap_core.runs.store import Record
from recgap_core.scoring.jobs import list_jobs
from recgap_core.stable import digest
from recgap_core.tasks.task import Task

PROTOCOL = 1  # raise it whenever the search changes. The first version is not in the key, which predates it
COLUMNS = {"level": int, "attempts": int, "chosen": bool, "validation_gap": float, "test_gap": float, "confirmed": bool}
type Level = tuple[Case, int]  # a record for each, so that a run at more levels adds to one at fewer


@dataclass
class Restorations(Work[Level]):
    kind, is_local = "restorations", True
    task: Task
    runner: Runner

    def key(self, item: Level) -> str:
        case, level = item
        inputs = case.better.key, case.worse.key, case.metric, case.seed, case.shared_only, ATTEMPTS
        return f"{digest(*self._job_keys[case.intervention], *inputs, *[PROTOCOL] * (PROTOCOL > 1))}-{level}"

    def batches(self, items: list[Level]) -> list[list[Level]]:
        return [items] if items else []  # together they share restored circuits

    def compute(self, items: list[Level], progress: Progress) -> list[Record]:
        """The cost counts every pass that the search reads, so it is the same after a resumed run."""
        cases, levels = (list(dict.fromkeys(part)) for part in zip(*items, strict=True))
        measure, passes = measurer(self.task, self.runner), defaultdict[str, set[str]](set)

        def noting(circuits: Sequence[Circuit], split: str, intervention: str) -> pd.DataFrame:
            for job in list_jobs(self.task, [(split, intervention)]):
                passes[job.key].update(circuit.key for circuit in circuits)
            return measure(circuits, split, intervention)

        found = dict(
            zip(product(cases, levels), search(cases, noting, levels)[list(COLUMNS)].to_numpy(float), strict=True)
        )
        cost = sum(self.runner.store.cpu_seconds(job, keys) for job, keys in passes.items()) / len(found)
        return [Record({"outcome": found[item]}, {"cpu_seconds": round(cost, 3)}) for item in items]

    @cached_property
    def _job_keys(self) -> dict[str, list[str]]:
        conditions = {name: [("validation", name), ("test", name)] for name in PAPER_INTERVENTIONS}
        return {name: [job.key for job in list_jobs(self.task, each)] for name, each in conditions.items()}


def outcomes(task: Task, cases: Sequence[Case], runner: Runner, levels: Sequence[int] = LEVELS) -> pd.DataFrame:
    """As `search`, with each row's part of the `cpu_seconds`."""
    records = runner.map(Restorations(task, runner), list(product(cases, levels)))
    rows = [
        (index // len(levels), *arrays["outcome"], details["cpu_seconds"])
        for index, (arrays, details) in enumerate(records)
    ]
    return pd.DataFrame(rows, columns=["case", *COLUMNS, "cpu_seconds"]).astype(COLUMNS)
