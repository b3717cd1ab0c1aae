"""Checks stored results against the model, by computing a seeded sample of them again."""

from collections.abc import Sequence
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from recgap_book.restoration import Restorations, outcomes
from recgap_core.circuits.circuit import Circuit
from recgap_core.discovery.finding import Journal
from recgap_core.discovery.run import Run
from recgap_core.errors import RecgapError
from recgap_core.ranking.restoration import Case, gaps
from recgap_core.runs.discovery import Discoveries
from recgap_core.runs.runner import Runner, Work
from recgap_core.runs.scoring import gather, measurer
from recgap_core.scoring.metrics import Q, Values
from recgap_core.scoring.scorer import Scorer
from recgap_core.stable import random_stream
from recgap_core.tasks.task import Task

TOLERANCE = 1e-3  # for each prompt's KL, LD and PD: absolute below 1, relative above
ROUNDING_MARGIN = 4  # the stored run had rounding errors of its own
MOST_FLIPS = 1  # another processor may round a near-tie between two answers the other way


class StoredOnly(Runner):
    """A result that is computed now would be checked against itself, so this computes none."""

    def map[Item](self, work: Work[Item], items: Sequence[Item]) -> list[Any]:
        if left := self.survey(work, items)[1]:
            raise RecgapError(
                f"{len(left):,} {work.kind} are not stored, so cannot be verified; run the chapters first"
            )
        return super().map(work, items)


def stored_only(runner: Runner) -> StoredOnly:
    return StoredOnly(runner.store, runner.device)


def verify(
    task: Task,
    circuits: Sequence[Circuit],
    conditions: Sequence[tuple[str, str]],
    runner: Runner,
    *,
    n_circuits: int = 2,
    seed: int = 0,
) -> pd.DataFrame:
    """Recompute `n_circuits` on one job of each intervention, and raise if any prompt's stored values disagree."""
    stream, score = random_stream("verification", task.name, seed), Scorer(task, runner.device)
    results, rows = gather(task, circuits, conditions, stored_only(runner)), []
    for intervention in dict.fromkeys(job.intervention for job, _ in results):
        candidates = [result for result in results if result[0].intervention == intervention]
        job, stored = candidates[stream.randint(len(candidates))]
        chosen = stream.permutation(len(circuits))[:n_circuits]
        sample = [circuits[index] for index in chosen]
        fresh = score(job, sample)
        error, allowed = score_error(stored[chosen], fresh), TOLERANCE
        if error > allowed:  # an ablated model can amplify rounding; float64 shows by how much
            precise = Scorer(replace(task, checkpoint=task.checkpoint.in_dtype("float64")), runner.device)
            allowed += ROUNDING_MARGIN * score_error(precise(job, sample), fresh)
        changed = abs(fresh - stored[chosen])[:, Q].sum() * job.prompts.n_scored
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


def verify_discovery(run: Run, runner: Runner) -> float:
    """Repeat a run, and return its largest error as a share of the largest score. Only attribution is so stable."""
    ((stored, _),) = stored_only(runner).map(Discoveries(runner.store, runner.device), [run])
    fresh = run.find(runner.device, Journal(), lambda *progress: None)
    error = float(abs(stored["scores"] - fresh.scores).max() / abs(fresh.scores).max())
    if not error <= TOLERANCE:
        raise RecgapError(
            f"stored results disagree with the model: {run.task.name}, {run.method}, seed {run.seed}: "
            f"scores differ by {error:.2g} of the largest (discovery {run.key})"
        )
    return error


def verify_restoration(task: Task, case: Case, level: int, runner: Runner) -> float:
    """Repeat a case's last attempt at a level, and return the error in its validation gap."""
    stored = outcomes(task, [case], stored_only(runner), [level]).iloc[0]
    tried = case.restored(case.receivers(level, int(stored["attempts"]) - 1))
    with TemporaryDirectory() as empty:
        (fresh,), _ = gaps([tried], measurer(task, Runner.of(empty, runner.device)), "validation")
    if not (error := abs(stored["validation_gap"] - fresh) / max(1, abs(fresh))) <= TOLERANCE:
        raise RecgapError(
            f"stored results disagree with the model: {task.name}, restoring {case.better.name} and {case.worse.name}: "
            f"the gap differs by {error:.2g} (restoration {Restorations(task, runner).key((case, level))})"
        )
    return float(error)


def score_error(values: Values, fresh: Values) -> float:
    return float(np.delete(abs(values - fresh) / np.maximum(1, abs(fresh)), Q, axis=1).max())
