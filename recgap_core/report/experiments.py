"""The experiments that more than one chapter reads."""

from typing import Any

import pandas as pd

from recgap_core.circuits import Circuit
from recgap_core.edits import FIRST_SEED, controlled_edits
from recgap_core.errors import RecgapError
from recgap_core.evaluation import INTERVENTIONS
from recgap_core.report.settings import Settings
from recgap_core.scoring import gather, summary_table
from recgap_core.tasks.task import Task

# Faithfulness under every intervention on validation prompts, and Q on test prompts.
RANKING_CONDITIONS = [*(("validation", intervention) for intervention in INTERVENTIONS), ("test", "resample")]


# What the book spends on a discovery run, where that is not the method's default. ACDC's threshold is where its search
# starts: on GPT-2 a sweep takes minutes, so it starts near where trial sweeps gave the reference's size.
BUDGETS: dict[tuple[str, str], dict[str, Any]] = {
    ("gpt2", "eap"): {"n_prompts": 32},
    ("gpt2", "eap-ig"): {"n_prompts": 32},
    ("gpt2", "edge-sp"): {"n_prompts": 40},
    ("ioi", "acdc"): {"threshold": 6e-4, "tolerance": 0.15},
    ("greater-than", "acdc"): {"threshold": 1.3e-3, "tolerance": 0.15},
    ("acronym", "acdc"): {"n_prompts": 8, "threshold": 0.05},
    ("small", "acdc"): {"n_prompts": 12, "threshold": 1e-4},
    ("small", "edge-sp"): {"batch_size": 10},
}


def edit_pool(task: Task, settings: Settings) -> list[Circuit]:
    """The reference and its controlled edits."""
    if task.reference is None:
        raise RecgapError(f"{task.name} has no reference circuit to edit")
    return [task.reference, *controlled_edits(task.reference, range(FIRST_SEED, FIRST_SEED + settings.profile.n_seeds))]


def edit_scores(task: Task, settings: Settings) -> pd.DataFrame:
    """The pool's scores, as `score` returns them."""
    pool = edit_pool(task, settings)
    return summary_table(pool, gather(task, pool, RANKING_CONDITIONS, settings.store, settings.device))
