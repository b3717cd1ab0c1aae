"""Checks stored results against the model, by computing a seeded sample of them again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from jaxtyping import Float

from recgap_core.circuits import Circuit
from recgap_core.discovering import obtain, stored_finding
from recgap_core.discovery.problem import Journal
from recgap_core.discovery.runs import Run
from recgap_core.errors import RecgapError
from recgap_core.evaluation import Evaluator
from recgap_core.execution import Executor
from recgap_core.restoration import Case, gaps
from recgap_core.restoring import case_keys, outcomes
from recgap_core.scoring import gather, measurer
from recgap_core.stable import random_stream
from recgap_core.store import Store
from recgap_core.tasks.task import Task

TOLERANCE = 1e-3  # for each prompt's KL, LD and PD: absolute below 1, relative above
ROUNDING_MARGIN = 4  # the stored run had rounding errors of its own
MOST_FLIPS = 1  # another processor may round a near-tie between two answers the other way
type Values = Float[np.ndarray, "circuit metric prompt"]


def verify(
    task: Task,
    circuits: Sequence[Circuit],
    conditions: Sequence[tuple[str, str]],
    store: Store,
    executor: Executor,
    *,
    n_circuits: int = 2,
    seed: int = 0,
) -> pd.DataFrame:
    """Recompute `n_circuits` on one job of each intervention, and raise if any prompt's stored values disagree."""
    stream, evaluate = random_stream("verification", task.name, seed), Evaluator(task, executor.device)
    results, rows = gather(task, circuits, conditions, store, executor), []
    for intervention in dict.fromkeys(job.intervention for job, _ in results):
        candidates = [result for result in results if result[0].intervention == intervention]
        job, stored = candidates[stream.randint(len(candidates))]
        chosen = stream.permutation(len(circuits))[:n_circuits]
        sample = [circuits[index] for index in chosen]
        fresh = evaluate(job, sample)
        error, allowed = _score_error(stored[chosen], fresh), TOLERANCE
        if error > allowed:  # an ablated model can amplify rounding; float64 shows by how much
            precise = Evaluator(replace(task, checkpoint=task.checkpoint.in_float64()), executor.device)
            allowed += ROUNDING_MARGIN * _score_error(precise(job, sample), fresh)
        changed = abs(fresh - stored[chosen])[:, -1].sum() * job.prompts.n_scored
        flips = round(float(changed)) if intervention == "resample" else 0
        names = ", ".join(circuit.name for circuit in sample)
        if not error <= allowed or flips > MOST_FLIPS:
            raise RecgapError(
                f"stored results disagree with the model: {task.name}, {intervention}, circuits {names}: "
                f"scores differ by up to {error:.2g} and {flips} answers differ (job {job.key})"
            )
        rows.append(
            {"task": task.name, "intervention": intervention, "circuits": names, "error": error, "flips": flips}
        )
    return pd.DataFrame(rows)


def verify_discovery(run: Run, store: Store, executor: Executor) -> float:
    """Repeat a run, and return its largest error as a share of the largest score. Only attribution is so stable."""
    obtain([run], store, executor)
    stored, fresh = stored_finding(run, store), run.find(executor.device, Journal(), lambda *progress: None)
    error = float(abs(stored.scores - fresh.scores).max() / abs(fresh.scores).max()) if stored else np.nan
    if not error <= TOLERANCE:
        raise RecgapError(
            f"stored results disagree with the model: {run.task.name}, {run.method}, seed {run.seed}: "
            f"scores differ by {error:.2g} of the largest (discovery {run.key})"
        )
    return error


def verify_restoration(task: Task, case: Case, level: int, store: Store, executor: Executor) -> float:
    """Repeat a case's last attempt at a level, and return the error in its validation gap."""
    stored = outcomes(task, [case], store, executor, [level]).iloc[0]
    tried = case.restored(case.receivers(level, int(stored["attempts"]) - 1))
    with TemporaryDirectory() as empty:
        (fresh,), _ = gaps([tried], measurer(task, Store(Path(empty)), executor), "validation")
    if not (error := abs(stored["validation_gap"] - fresh) / max(1, abs(fresh))) <= TOLERANCE:
        raise RecgapError(
            f"stored results disagree with the model: {task.name}, restoring {case.better.name} and {case.worse.name}: "
            f"the gap differs by {error:.2g} (restoration {case_keys(task, case, [level])[0]})"
        )
    return float(error)


def _score_error(values: Values, fresh: Values) -> float:
    return float((abs(values - fresh) / np.maximum(1, abs(fresh)))[:, :-1].max())
