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
    keys = np.array([case_keys(task, case, levels) for case in cases])
    records = {key: record for key in keys.flat if (record := store.read_record(KIND, key))}
    is_missing = np.array([[key not in records for key in own] for own in keys])
    if is_missing.any():
        of_cases, of_levels = (np.flatnonzero(is_missing.any(axis=axis)).tolist() for axis in (1, 0))
        left = [cases[index] for index in of_cases], [levels[index] for index in of_levels]
        found, cpu_seconds = _costed_search(task, *left, store, executor)
        for key, row in zip(keys[np.ix_(of_cases, of_levels)].flat, found[list(COLUMNS)].to_numpy(float), strict=True):
            if key not in records:
                records[key] = {"outcome": row}, {"cpu_seconds": round(cpu_seconds / len(found), 3)}
                store.write_record(KIND, key, *records[key])
    rows = [
        (case, *records[key][0]["outcome"], records[key][1]["cpu_seconds"]) for (case, _), key in np.ndenumerate(keys)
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
