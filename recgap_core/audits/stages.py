"""An audit from start to end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from recgap_core.audits.figures import Drawings
from recgap_core.audits.findings import circuit_table, contrast_table, difference_table, misranking_table
from recgap_core.audits.result import Audit
from recgap_core.audits.verdicts import verdict_table
from recgap_core.circuits.baselines import with_baselines
from recgap_core.circuits.circuit import Circuit
from recgap_core.drawing.verb import attribution
from recgap_core.errors import RecgapError, note
from recgap_core.ranking.restoration import Case, search
from recgap_core.ranking.uncertainty import Samples
from recgap_core.runs.evaluation import evaluate
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import measurer
from recgap_core.scoring.jobs import list_jobs
from recgap_core.tasks.task import Task

MOST_CIRCUITS = 30
HELD_OUT = ("test", "resample")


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
    yield (audit := replace(_on_test_prompts(task, circuits, runner), inputs=inputs))

    scores = evaluate(task, circuits, [*conditions, HELD_OUT], runner).summary()
    misranked = misranking_table(scores, audit.verdicts)
    flagged = misranked.loc[misranked["decided"], ["better", "worse", "intervention", "metric"]].reset_index(drop=True)
    named = {circuit.name: circuit for circuit in circuits}
    # One seed for all: the cases then share their restored circuits.
    cases = [Case(named[better], named[worse], *rest) for better, worse, *rest in flagged.to_numpy() if attempts]
    drawings = Drawings(task, [named[name] for name in audit.q.index], attribution(task, runner))
    audit = replace(audit, scores=scores, misranked=misranked, drawings=drawings)
    if cases:
        yield audit

    found = search(cases, measurer(task, runner), levels, attempts)
    found["receivers"] = [" ".join(receivers) for receivers in found["receivers"]]
    yield replace(audit, repairs=flagged.merge(found, left_index=True, right_on="case").drop(columns="case"))


def _on_test_prompts(task: Task, circuits: list[Circuit], runner: Runner) -> Audit:
    everyone, n = with_baselines(circuits), len(circuits)
    tested = evaluate(task, everyone, [HELD_OUT], runner)
    if (remark := tested.remark()) and (task.reading or tested.fails):
        note(remark)
    scores, per_prompt = tested.summary(), tested.by_prompt()
    samples = Samples.among(everyone, per_prompt)
    table = circuit_table(everyone, scores, samples)
    return Audit(
        task,
        circuits,
        circuits=table[:n],
        baselines=table[n:].drop(columns="beats_random").reset_index(drop=True),
        scores=scores[:n],
        verdicts=verdict_table(circuits, samples),
        per_prompt=per_prompt,
        contrasts=contrast_table(circuits, per_prompt),
        differences=difference_table(circuits),
        on_the_model=remark,
        model_fails=tested.fails,
    )
