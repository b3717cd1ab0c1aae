"""An audit from start to end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from recgap_core.auditing.findings import circuit_table, difference_table, misranking_table, verdict_table
from recgap_core.auditing.page import Audit
from recgap_core.circuits import Circuit
from recgap_core.errors import RecgapError
from recgap_core.evaluation import Evaluator, list_jobs
from recgap_core.execution import Executor
from recgap_core.restoration import Case, search
from recgap_core.scoring import gather, measurer, prompt_table, summary_table
from recgap_core.store import Store
from recgap_core.tasks.task import Task

MOST_CIRCUITS = 30


def audits(
    task: Task,
    circuits: list[Circuit],
    interventions: Sequence[str],
    levels: Sequence[int],
    attempts: int,
    store: Store,
    executor: Executor,
) -> Iterator[Audit]:
    """The audit as soon as it has its verdicts, again with the faithfulness scores, and again with restoration."""
    if not 2 <= len(circuits) <= MOST_CIRCUITS:
        raise RecgapError(f"an audit compares 2 to {MOST_CIRCUITS} circuits, not {len(circuits)}")
    task.require_prompts("validation")
    # Mean ablation may lack a bank: say so before any work.
    list_jobs(task, conditions := [("validation", intervention) for intervention in interventions])
    place = store, executor, Evaluator(task, executor.device)
    tested = gather(task, circuits, [("test", "resample")], *place)
    scores, verdicts = summary_table(circuits, tested), verdict_table(circuits, prompt_table(circuits, tested), task)
    audit = Audit(task, circuits, circuit_table(circuits, scores), scores, verdicts, difference_table(circuits))
    yield audit

    scores = summary_table(circuits, gather(task, circuits, conditions, *place) + tested)
    misranked = misranking_table(scores, verdicts)
    flagged = misranked.loc[misranked["decided"], ["better", "worse", "intervention", "metric"]].reset_index(drop=True)
    named = {circuit.name: circuit for circuit in circuits}
    # One seed for all: the cases then share their restored circuits.
    cases = [Case(named[better], named[worse], *rest) for better, worse, *rest in flagged.to_numpy() if attempts]
    audit = replace(audit, scores=scores, misranked=misranked)
    if cases:
        yield audit

    found = search(cases, measurer(task, *place), levels, attempts)
    found["receivers"] = [" ".join(receivers) for receivers in found["receivers"]]
    yield replace(audit, repairs=flagged.merge(found, left_index=True, right_on="case").drop(columns="case"))
