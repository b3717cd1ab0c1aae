"""Rules for choosing between circuits that look only within the answer set, where Q looks.

Q counts the answers whose *margin* is positive. Most rules here are that count with its step smoothed.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from tqdm import tqdm

from recgap_core.circuits import Circuit
from recgap_core.evaluation import Evaluator, Job, list_jobs
from recgap_core.execution import Executor
from recgap_core.metrics import Judge
from recgap_core.stable import digest
from recgap_core.store import Store
from recgap_core.tasks.task import Task

KIND = "rules"
# Of the answer set's KL and the margin at each scored position. A new meaning needs a new name: names are in the key.
TERMS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "answer_kl": lambda kl, margin: kl,
    "smooth": lambda kl, margin: margin.sigmoid(),
    "sharp": lambda kl, margin: (4 * margin).sigmoid(),
    "hinge": lambda kl, margin: (1 - margin).relu(),
    "margin": lambda kl, margin: margin,
    "margin_squared": lambda kl, margin: margin.square(),
}


def answer_scores(task: Task, circuits: Sequence[Circuit], store: Store, executor: Executor) -> pd.DataFrame:
    """The mean of each term for each circuit, on validation prompts under resampling."""
    jobs = list_jobs(task, [("validation", "resample")])
    keys = {job: digest(job.key, *TERMS, *(circuit.key for circuit in circuits)) for job in jobs}
    means = {job: record[0]["means"] for job, key in keys.items() if (record := store.read_record(KIND, key))}
    units = [(job, list(circuits)) for job in jobs if job not in means]
    finished = executor.map(_compute, Evaluator(task, executor.device), units)
    for index, (values, cpu_seconds) in tqdm(finished, task.name, len(units), leave=False, delay=2, disable=not units):
        job = units[index][0]
        means[job] = values
        store.write_record(KIND, keys[job], {"means": values}, {"cpu_seconds": round(cpu_seconds, 3)})
    mean = np.average([means[job] for job in jobs], axis=0, weights=[len(job.prompts) for job in jobs])
    return pd.DataFrame(mean, [circuit.name for circuit in circuits], list(TERMS))


def _compute(unit: tuple[Job, list[Circuit]], evaluate: Evaluator) -> tuple[Float[np.ndarray, "circuit term"], float]:
    started = time.process_time()
    kl, margin = torch.from_numpy(evaluate(*unit, read_out=Judge.within_answers)).double().unbind(1)
    means = torch.stack([term(kl, margin).mean(dim=1) for term in TERMS.values()], dim=1)
    return means.numpy(), time.process_time() - started
