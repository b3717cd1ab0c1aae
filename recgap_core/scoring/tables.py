"""Per-prompt values as tidy tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recgap_core.circuits.circuit import Circuit
from recgap_core.scoring.jobs import Job
from recgap_core.scoring.metrics import METRICS, Q, Values

type Results = list[tuple[Job, Values]]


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


def _exact(job: Job, values: Values) -> Values:
    """In float64, with Q as a whole count of positions: circuits with equal counts then get exactly equal means."""
    exact = values.astype(np.float64)
    exact[:, Q] = np.rint(exact[:, Q] * job.prompts.n_scored)
    return exact


def _columns(intervention: str, values: Values, percent: float) -> dict[str, object]:
    columns: dict[str, object] = {name: values[:, index].ravel() for index, name in enumerate(METRICS)}
    return columns | {"q": values[:, Q].ravel() * percent if intervention == "resample" else np.nan}
