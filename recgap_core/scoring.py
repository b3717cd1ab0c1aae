"""Scores circuits through the store: what is there is read, and the rest is computed and kept."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from tqdm import tqdm

from recgap_core.circuits import Circuit
from recgap_core.errors import RecgapError
from recgap_core.evaluation import Evaluator, Job, list_jobs
from recgap_core.execution import Executor
from recgap_core.metrics import METRICS
from recgap_core.restoration import Measure
from recgap_core.store import Store, Values
from recgap_core.tasks.task import Task

GROUP_CIRCUITS = 64  # circuits that share their work, and are stored together
type Conditions = Sequence[tuple[str, str]]  # pairs of a split and an intervention
type Results = list[tuple[Job, Float[np.ndarray, "circuit metric prompt"]]]
type Unit = tuple[Job, list[Circuit]]


def gather(
    task: Task,
    circuits: Sequence[Circuit],
    conditions: Conditions,
    store: Store,
    executor: Executor,
    evaluator: Evaluator | None = None,
) -> Results:
    """Every circuit's per-prompt values under each condition. Calls that share an `evaluator` share its contexts."""
    task.require_prompts(*(split for split, _ in conditions))
    for circuit in circuits:
        circuit.require_model(task.checkpoint.name, task.graph)
    if not circuits:
        raise RecgapError("there are no circuits to score")
    name, times = Counter(circuit.name for circuit in circuits).most_common(1)[0]
    if times > 1:
        raise RecgapError(f"{times} circuits are called {name!r}; give each a name, or a file name, of its own")
    jobs = list_jobs(task, conditions)
    known, units = survey(jobs, circuits, store)
    total, done = sum(len(job.prompts) * len(group) for job, group in units), 0
    with tqdm(total=total, desc=task.name, unit=" runs", delay=2, leave=False, smoothing=0, disable=not units) as bar:
        compute = _compute if executor.scheduler else partial(_compute, progress=bar.update)
        for index, (values, cpu_seconds) in executor.map(compute, evaluator or Evaluator(task, executor.device), units):
            job, keys = units[index][0], [circuit.key for circuit in units[index][1]]
            store.write(job.key, keys, values, cpu_seconds)
            known[job.key].update(zip(keys, values, strict=True))
            done += len(keys) * len(job.prompts)
            bar.update(done - bar.n)
    return [(job, np.stack([known[job.key][circuit.key] for circuit in circuits])) for job in jobs]


def survey(
    jobs: Sequence[Job], circuits: Sequence[Circuit], store: Store
) -> tuple[dict[str, dict[str, Values]], list[Unit]]:
    """What is stored, by job and circuit, and the units of work that are left."""
    distinct, known = {circuit.key: circuit for circuit in circuits}, {job.key: store.read(job.key) for job in jobs}
    units = []
    for job in {job.key: job for job in jobs}.values():
        left = [circuit for key, circuit in distinct.items() if key not in known[job.key]]
        units += [(job, left[start : start + GROUP_CIRCUITS]) for start in range(0, len(left), GROUP_CIRCUITS)]
    return known, units


def _compute(
    unit: Unit, evaluate: Evaluator, **options: Any
) -> tuple[Float[np.ndarray, "circuit metric prompt"], float]:
    started = time.process_time()
    return evaluate(*unit, **options), time.process_time() - started


def measurer(task: Task, store: Store, executor: Executor, evaluator: Evaluator | None = None) -> Measure:
    evaluator = evaluator or Evaluator(task, executor.device)

    def measure(circuits: Sequence[Circuit], split: str, intervention: str) -> pd.DataFrame:
        return summary_table(circuits, gather(task, circuits, [(split, intervention)], store, executor, evaluator))

    return measure


def prompt_table(circuits: Sequence[Circuit], results: Results) -> pd.DataFrame:
    """A row for each circuit, intervention, split, prompt and donor."""
    tables = []
    for job, values in results:
        labels = {
            "circuit": np.repeat([circuit.name for circuit in circuits], len(job.prompts)),
            "intervention": job.intervention,
            "split": job.split,
            "prompt": np.tile(job.prompts.ids, len(circuits)),
            "donor": job.donor,
        }
        tables.append(
            pd.DataFrame(labels | _columns(job.intervention, _exact(job, values), 100 / job.prompts.n_scored))
        )
    return pd.concat(tables, ignore_index=True)


def summary_table(circuits: Sequence[Circuit], results: Results) -> pd.DataFrame:
    """A row for each circuit, intervention and split: means over prompts, donors and scored positions."""
    tables = []
    for condition in dict.fromkeys((job.intervention, job.split) for job, _ in results):
        parts = [(job, values) for job, values in results if (job.intervention, job.split) == condition]
        values = np.concatenate([_exact(*part) for part in parts], axis=2)
        labels = {
            "circuit": [circuit.name for circuit in circuits],
            "size": [circuit.size for circuit in circuits],
            "intervention": condition[0],
            "split": condition[1],
        }
        means = values.mean(axis=2, keepdims=True)
        tables.append(pd.DataFrame(labels | _columns(condition[0], means, 100 / parts[0][0].prompts.n_scored)))
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)


def _exact(job: Job, values: Float[np.ndarray, "circuit metric prompt"]) -> Float[np.ndarray, "circuit metric prompt"]:
    """In float64, with Q as a whole count of positions: circuits with equal counts then get exactly equal means."""
    exact = values.astype(np.float64)
    exact[:, -1] = np.rint(exact[:, -1] * job.prompts.n_scored)
    return exact


def _columns(
    intervention: str, values: Float[np.ndarray, "circuit metric prompt"], percent: float
) -> dict[str, object]:
    columns: dict[str, object] = {name: values[:, index].ravel() for index, name in enumerate(METRICS)}
    return columns | {"q": values[:, -1].ravel() * percent if intervention == "resample" else np.nan}
