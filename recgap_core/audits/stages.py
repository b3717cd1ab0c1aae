"""An audit from start to end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from recgap_core.audits.findings import circuit_table, difference_table, misranking_table, verdict_table
from recgap_core.circuits.circuit import Circuit
from recgap_core.errors import RecgapError, note
from recgap_core.ranking.restoration import Case, search
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import gather, intact_is_right, measurer
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.tables import prompt_table, summary_table
from recgap_core.tasks.task import Task
lazy from recgap_core.audits.page import Audit

MOST_CIRCUITS = 30


def audits(
    task: Task,
    circuits: list[Circuit],
    interventions: Sequence[str],
    levels: Sequence[int],
    attempts: int,
    runner: Runner,
    inputs: Sequence[Path | None],
) -> Iterator[Audit]:
    """The audit as soon as it has its verdicts, again with the faithfulness scores, and again with restoration."""
    if not 2 <= len(circuits) <= MOST_CIRCUITS:
        raise RecgapError(f"an audit compares 2 to {MOST_CIRCUITS} circuits, not {len(circuits)}")
    task.require_prompts("validation")
    # Mean ablation may lack a bank: say so before any work.
    list_jobs(task, conditions := [("validation", intervention) for intervention in interventions])
    tested = gather(task, circuits, [("test", "resample")], runner)
    scores, verdicts = summary_table(circuits, tested), verdict_table(circuits, prompt_table(circuits, tested), task)
    audit = Audit(task, circuits, circuit_table(circuits, scores), scores, verdicts, difference_table(circuits))
    audit = replace(audit, remarks=remarks(task, ["test"], runner), inputs=inputs)
    yield audit

    scores = summary_table(circuits, gather(task, circuits, conditions, runner) + tested)
    misranked = misranking_table(scores, verdicts)
    flagged = misranked.loc[misranked["decided"], ["better", "worse", "intervention", "metric"]].reset_index(drop=True)
    named = {circuit.name: circuit for circuit in circuits}
    # One seed for all: the cases then share their restored circuits.
    cases = [Case(named[better], named[worse], *rest) for better, worse, *rest in flagged.to_numpy() if attempts]
    audit = replace(audit, scores=scores, misranked=misranked)
    if cases:
        yield audit

    found = search(cases, measurer(task, runner), levels, attempts)
    found["receivers"] = [" ".join(receivers) for receivers in found["receivers"]]
    yield replace(audit, repairs=flagged.merge(found, left_index=True, right_on="case").drop(columns="case"))


def remarks(task: Task, splits: Sequence[str], runner: Runner) -> list[str]:
    """On a user's task: what was read, and whether the model does the task at all."""
    if not task.reading or not (right := intact_is_right(task, splits, runner)):
        return [task.reading] if task.reading else []
    text = f"{task.name}: the intact model's accuracy is {sum(right) / len(right):.0%} on {len(right):,} prompts"
    note(text := text + "; it fails this task, or the answers are swapped" * (2 * sum(right) < len(right)))
    return [task.reading, text]
