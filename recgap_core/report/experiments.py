"""The experiments that more than one chapter reads."""

from collections.abc import Mapping, Sequence

import pandas as pd

from recgap_core.api import load_circuit
from recgap_core.circuits import Circuit
from recgap_core.edits import FIRST_SEED, controlled_edits
from recgap_core.evaluation import INTERVENTIONS, list_jobs
from recgap_core.report.settings import Settings
from recgap_core.scoring import Conditions, gather, summary_table, survey
from recgap_core.tasks.task import Task

# Faithfulness under every intervention on validation prompts, and Q on test prompts.
RANKING_CONDITIONS = [*(("validation", intervention) for intervention in INTERVENTIONS), ("test", "resample")]


def reference_of(task: Task) -> Circuit:
    return load_circuit("reference", task)


def ranking_scores(
    pool: Sequence[Circuit], task: Task, settings: Settings, conditions: Conditions = RANKING_CONDITIONS
) -> pd.DataFrame:
    """What `pairs` needs, as `score` returns it."""
    return summary_table(pool, gather(task, pool, conditions, settings.store, settings.executor))


def rows_of(pool: Sequence[Circuit], scores: pd.DataFrame) -> pd.DataFrame:
    return scores[scores["circuit"].isin([circuit.name for circuit in pool])]


def scoring_left(pools: Mapping[Task, Sequence[Circuit]], settings: Settings) -> str:
    """How much of the pools' scoring is stored. A pass is one circuit on one block of prompts."""
    total = left = 0
    for task, pool in pools.items():
        known, units = survey(list_jobs(task, RANKING_CONDITIONS), pool, settings.store)
        total += len(known) * len({circuit.key for circuit in pool})
        left += sum(len(group) for _, group in units)
    return f"Scoring: {total - left:,} passes are stored, and {left:,} are left."


def edit_pool(task: Task, settings: Settings) -> list[Circuit]:
    """The reference and its controlled edits."""
    reference = reference_of(task)
    return [reference, *controlled_edits(reference, range(FIRST_SEED, FIRST_SEED + settings.profile.n_seeds))]


def edit_scores(task: Task, settings: Settings) -> pd.DataFrame:
    return ranking_scores(edit_pool(task, settings), task, settings)
