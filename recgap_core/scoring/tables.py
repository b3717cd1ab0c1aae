"""Per-prompt values as tidy tables."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from recgap_core.circuits.circuit import Circuit
from recgap_core.scoring.jobs import Job
from recgap_core.scoring.metrics import METRICS, SHARES, Values
from recgap_core.tasks.task import Task

type Results = list[tuple[Job, Values]]


def prompt_table(circuits: Sequence[Circuit], results: Results, names: Collection[str] = METRICS) -> pd.DataFrame:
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
        tables.append(pd.DataFrame(labels | _columns(job, _exact(job, values, names), names)))
    return pd.concat(tables, ignore_index=True)


def summary_table(circuits: Sequence[Circuit], results: Results, names: Collection[str] = METRICS) -> pd.DataFrame:
    """A row for each circuit, intervention and split: means over prompts, donors and scored positions."""
    tables = []
    for condition in dict.fromkeys((job.intervention, job.split) for job, _ in results):
        parts = [(job, values) for job, values in results if (job.intervention, job.split) == condition]
        values = np.concatenate([_exact(*part, names) for part in parts], axis=2)
        labels = {
            "circuit": [circuit.name for circuit in circuits],
            "size": [circuit.size for circuit in circuits],
            "intervention": condition[0],
            "split": condition[1],
        }
        means = values.mean(axis=2, keepdims=True)
        tables.append(pd.DataFrame(labels | _columns(parts[0][0], means, names)))
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)


def prompt_texts(task: Task, split: str) -> pd.Series:
    """What the model reads, by the number in the column `prompt`."""
    rows = (row for prompts in task.splits[split] for row in zip(prompts.ids, prompts.tokens.tolist(), strict=True))
    return pd.Series({row: task.decode(tokens) for row, tokens in rows}, name="text")


def _exact(job: Job, values: Values, names: Collection[str]) -> Values:
    """In float64, with shares as whole counts of positions: circuits with equal counts then get exactly equal means."""
    exact, shares = values.astype(np.float64), [name in SHARES for name in names]
    exact[:, shares] = np.rint(exact[:, shares] * job.prompts.n_scored)
    return exact


def _columns(job: Job, values: Values, names: Collection[str]) -> dict[str, object]:
    scales = dict.fromkeys(SHARES, 100 / job.prompts.n_scored) | (
        {} if job.intervention == "resample" else {"q": np.nan}
    )
    return {name: values[:, index].ravel() * scales.get(name, 1) for index, name in enumerate(names)}
