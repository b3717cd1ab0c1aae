"""Searches restoration cases through the store: a finished case is read, and the rest run together."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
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
COLUMNS = ("level", "attempts", "chosen", "validation_gap", "test_gap", "confirmed")


def case_key(task: Task, case: Case, levels: Sequence[int] = LEVELS) -> str:
    jobs = list_jobs(task, [(split, case.intervention) for split in ("validation", "test")])
    pair = case.better.key, case.worse.key
    return digest(*(job.key for job in jobs), *pair, case.metric, case.seed, case.shared_only, ATTEMPTS, *levels)


def outcomes(
    task: Task, cases: Sequence[Case], store: Store, executor: Executor, levels: Sequence[int] = LEVELS
) -> pd.DataFrame:
    """As `search`, with each row's part of the `cpu_seconds`. A case's record is far smaller than its scores."""
    keys = [case_key(task, case, levels) for case in cases]
    records = {key: store.read_record(KIND, key) for key in keys}
    missing = {key: case for key, case in zip(keys, cases, strict=True) if not records[key]}
    if missing:
        found, cpu_seconds = _costed_search(task, list(missing.values()), levels, store, executor)
        for key, (_, rows) in zip(missing, found.groupby("case"), strict=True):
            arrays = {name: np.asarray(rows[name]) for name in COLUMNS}
            records[key] = record = arrays, {"cpu_seconds": round(cpu_seconds / len(missing), 3)}
            store.write_record(KIND, key, *record)
    return pd.concat(
        pd.DataFrame({"case": index, **arrays, "cpu_seconds": details["cpu_seconds"] / len(levels)})
        for index, (arrays, details) in enumerate(filter(None, map(records.get, keys)))
    ).reset_index(drop=True)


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
