"""Searches restoration cases through the store: a finished case is read, and the rest run together."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from recgap_core.circuits import Circuit
from recgap_core.evaluation import list_jobs
from recgap_core.execution import Executor
from recgap_core.restoration import ATTEMPTS, LEVELS, Case, search
from recgap_core.scoring import measurer
from recgap_core.stable import digest
from recgap_core.store import Store
from recgap_core.tasks.task import Task

KIND = "restorations"
COLUMNS = {"level": int, "attempts": int, "chosen": bool, "validation_gap": float, "test_gap": float, "confirmed": bool}


def case_keys(task: Task, case: Case, levels: Sequence[int] = LEVELS) -> list[str]:
    """A record for each level, so that a run at more levels adds to one at fewer."""
    jobs = list_jobs(task, [(split, case.intervention) for split in ("validation", "test")])
    pair = case.better.key, case.worse.key
    key = digest(*(job.key for job in jobs), *pair, case.metric, case.seed, case.shared_only, ATTEMPTS)
    return [f"{key}-{level}" for level in levels]


def outcomes(
    task: Task, cases: Sequence[Case], store: Store, executor: Executor, levels: Sequence[int] = LEVELS
) -> pd.DataFrame:
    """As `search`, with each row's part of the `cpu_seconds`. Its record is far smaller than its scores."""
    keys = [dict(zip(levels, case_keys(task, case, levels), strict=True)) for case in cases]
    records = {key: record for own in keys for key in own.values() if (record := store.read_record(KIND, key))}
    if left := [index for index, own in enumerate(keys) if any(key not in records for key in own.values())]:
        levels_left = [level for level in levels if any(own[level] not in records for own in keys)]
        found, cpu_seconds = _costed_search(task, [cases[index] for index in left], levels_left, store, executor)
        for case, level, row in zip(found["case"], found["level"], found[list(COLUMNS)].to_numpy(float), strict=True):
            if (key := keys[left[case]][level]) not in records:
                records[key] = {"outcome": row}, {"cpu_seconds": round(cpu_seconds / len(found), 3)}
                store.write_record(KIND, key, *records[key])
    rows = [
        (index, *arrays["outcome"], details["cpu_seconds"])
        for index, own in enumerate(keys)
        for arrays, details in map(records.__getitem__, own.values())
    ]
    return pd.DataFrame(rows, columns=["case", *COLUMNS, "cpu_seconds"]).astype(COLUMNS)


def _costed_search(
    task: Task, cases: list[Case], levels: Sequence[int], store: Store, executor: Executor
) -> tuple[pd.DataFrame, float]:
    """The cost counts every pass that the search reads, so it is the same after a resumed run."""
    measure, passes = measurer(task, store, executor), defaultdict[str, set[str]](set)

    def noting(circuits: Sequence[Circuit], split: str, intervention: str) -> pd.DataFrame:
        for job in list_jobs(task, [(split, intervention)]):
            passes[job.key].update(circuit.key for circuit in circuits)
        return measure(circuits, split, intervention)

    found = search(cases, noting, levels)
    return found, sum(store.cpu_seconds(job, keys) for job, keys in passes.items())
