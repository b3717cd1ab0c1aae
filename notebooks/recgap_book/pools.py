"""Pools of circuits and their scores, which more than one chapter reads."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import pandas as pd

from recgap_book.panel import PAPER_INTERVENTIONS
from recgap_book.settings import Settings
from recgap_core.circuits.circuit import Circuit, Unit
from recgap_core.circuits.edits import FIRST_SEED, controlled_edits
from recgap_core.errors import RecgapError
from recgap_core.runs.scoring import Scoring, mean_scores
from recgap_core.scoring.jobs import Conditions, list_jobs
from recgap_core.tasks.task import Task

# Faithfulness under every intervention on validation prompts, and Q on test prompts.
RANKING_CONDITIONS = [*(("validation", intervention) for intervention in PAPER_INTERVENTIONS), ("test", "resample")]


def reference_of(task: Task) -> Circuit:
    if task.reference is None:
        raise RecgapError(f"{task.name} has no reference circuit; give the parameter reference, a circuit file")
    return task.reference


def references(task: Task) -> list[Circuit]:
    """The task's reference, or nothing."""
    return [task.reference] if task.reference else []


def unit_of(task: Task) -> Unit:
    return task.reference.unit if task.reference else "edge"


def ranking_scores(
    pool: Sequence[Circuit], task: Task, settings: Settings, conditions: Conditions = RANKING_CONDITIONS
) -> pd.DataFrame:
    """What `pairs` needs, as `score` returns it."""
    return mean_scores(task, pool, conditions, settings.runner)


def q_of(circuits: Iterable[Circuit], task: Task, settings: Settings, split: str = "test") -> pd.Series:
    """By name."""
    return ranking_scores(list(circuits), task, settings, [(split, "resample")]).set_index("circuit")["q"]


def named(task: Task, name: str, components: Iterable[str]) -> Circuit:
    return Circuit.of(name, task.checkpoint.name, task.graph, components, unit_of(task))


def rows_of(pool: Sequence[Circuit], scores: pd.DataFrame) -> pd.DataFrame:
    return scores[scores["circuit"].isin([circuit.name for circuit in pool])]


def scoring_left(pools: Mapping[Task, Sequence[Circuit]], settings: Settings) -> str:
    """How much of the pools' scoring is stored. A pass is one circuit on one block of prompts."""
    total = left = 0
    for task, pool in pools.items():
        work, passes = Scoring(task, settings.runner.device), list(product(list_jobs(task, RANKING_CONDITIONS), pool))
        total += len(set(map(work.key, passes)))
        left += len(settings.runner.survey(work, passes)[1])
    return f"Scoring: {total - left:,} passes are stored, and {left:,} are left."


def edit_pool(task: Task, settings: Settings) -> list[Circuit]:
    """The reference and its controlled edits."""
    reference = reference_of(task)
    return [reference, *controlled_edits(reference, range(FIRST_SEED, FIRST_SEED + settings.profile.n_seeds))]


def edit_scores(task: Task, settings: Settings) -> pd.DataFrame:
    return ranking_scores(edit_pool(task, settings), task, settings)
