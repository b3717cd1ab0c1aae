"""Scores circuits through the store: what is there is read, and the rest is computed and kept."""

import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from tqdm import tqdm

from recgap_core.circuits import Circuit
from recgap_core.errors import RecgapError
from recgap_core.evaluation import Evaluator, Job, list_jobs
from recgap_core.metrics import METRICS
from recgap_core.store import Store
from recgap_core.tasks.task import Task

Results = list[tuple[Job, Float[np.ndarray, "circuit metric prompt"]]]


def gather(
    task: Task, circuits: Sequence[Circuit], conditions: Sequence[tuple[str, str]], store: Store, device: str
) -> Results:
    """Every circuit's per-prompt values under some (split, intervention) pairs."""
    for circuit in circuits:
        circuit.require_model(task.checkpoint.name, task.graph)
    if not circuits:
        raise RecgapError("there are no circuits to score")
    name, times = Counter(circuit.name for circuit in circuits).most_common(1)[0]
    if times > 1:
        raise RecgapError(f"{times} circuits are called {name!r}; give each a name, or a file name, of its own")
    distinct = {circuit.key: circuit for circuit in circuits}
    jobs = list_jobs(task, conditions)
    known = {job.key: store.read(job.key) for job in jobs}
    missing = {job: [circuit for key, circuit in distinct.items() if key not in known[job.key]] for job in jobs}
    if total := sum(len(left) * len(job.prompts) for job, left in missing.items()):
        evaluate = Evaluator(task, device)
        with tqdm(total=total, desc=task.name, unit=" runs", delay=2, leave=False, smoothing=0) as bar:
            for job in (job for job in jobs if missing[job]):
                started = time.process_time()
                for group, values in evaluate(job, missing[job], bar.update):
                    keys = [circuit.key for circuit in group]
                    store.write(job.key, keys, values, time.process_time() - started)
                    known[job.key].update(zip(keys, values, strict=True))
                    started = time.process_time()
    return [(job, np.stack([known[job.key][circuit.key] for circuit in circuits])) for job in jobs]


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
