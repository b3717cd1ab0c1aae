"""Checks stored results against the model, by computing a seeded sample of them again."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recgap_core.circuits import Circuit
from recgap_core.errors import RecgapError
from recgap_core.evaluation import Evaluator
from recgap_core.scoring import gather
from recgap_core.stable import random_stream
from recgap_core.store import Store
from recgap_core.tasks.task import Task

TOLERANCE = 1e-3  # for each prompt's KL, LD and PD: absolute below 1, relative above
MOST_FLIPS = 1  # another processor may round a near-tie between two answers the other way


def verify(
    task: Task,
    circuits: Sequence[Circuit],
    conditions: Sequence[tuple[str, str]],
    store: Store,
    *,
    n_circuits: int = 2,
    seed: int = 0,
    device: str = "cpu",
) -> pd.DataFrame:
    """Recompute `n_circuits` on one job of each intervention, and raise if any prompt's stored values disagree."""
    stream, evaluate = random_stream("verification", task.name, seed), Evaluator(task, device)
    results, rows = gather(task, circuits, conditions, store, device), []
    for intervention in dict.fromkeys(job.intervention for job, _ in results):
        candidates = [result for result in results if result[0].intervention == intervention]
        job, stored = candidates[stream.randint(len(candidates))]
        chosen = stream.permutation(len(circuits))[:n_circuits]
        fresh = np.concatenate([values for _, values in evaluate(job, [circuits[index] for index in chosen])])
        errors = abs(fresh - stored[chosen])
        error = float((errors / np.maximum(1, abs(fresh)))[:, :-1].max())
        flips = round(float(errors[:, -1].sum()) * job.prompts.n_scored) if intervention == "resample" else 0
        names = ", ".join(circuits[index].name for index in chosen)
        if not error <= TOLERANCE or flips > MOST_FLIPS:
            raise RecgapError(
                f"stored results disagree with the model: {task.name}, {intervention}, circuits {names}: "
                f"scores differ by up to {error:.2g} and {flips} answers differ (job {job.key})"
            )
        rows.append(
            {"task": task.name, "intervention": intervention, "circuits": names, "error": error, "flips": flips}
        )
    return pd.DataFrame(rows)
