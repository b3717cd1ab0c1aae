"""Section 4's experiment: each method's circuits at the reference's size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from recgap_book.panel import PAPER_METHODS
from recgap_book.pools import RANKING_CONDITIONS, edit_pool, ranking_scores, references, rows_of, unit_of
from recgap_book.settings import Profile, Settings
from recgap_core.circuits.circuit import Circuit
from recgap_core.discovery.methods import METHODS
from recgap_core.discovery.run import Discovery, Run
from recgap_core.runs.discovery import Discoveries, obtain
from recgap_core.scoring.jobs import Conditions
from recgap_core.stable import random_stream
from recgap_core.tasks.task import Task

# What the book spends on a discovery run, where that is not the method's default. ACDC's threshold is where its search
# starts: on GPT-2 a sweep takes minutes, so it starts near where trial sweeps gave the reference's size.
BUDGETS: dict[tuple[str, str], dict[str, Any]] = {
    ("large", "eap"): {"n_prompts": 24},
    ("large", "eap-ig"): {"n_prompts": 24},
    ("large", "edge-sp"): {"n_prompts": 30, "steps": 70, "batch_size": 3, "learning_rate": 0.4, "penalty": 3.0},
    ("acronym", "edge-sp"): {"n_prompts": 30, "steps": 40, "batch_size": 3, "learning_rate": 0.5, "penalty": 1.0},
    ("ioi", "acdc"): {"n_prompts": 3, "threshold": 4e-4, "tolerance": 0.2},
    ("greater-than", "acdc"): {"n_prompts": 2, "threshold": 1e-3, "tolerance": 0.2},
    ("acronym", "acdc"): {"n_prompts": 6, "threshold": 0.04, "tolerance": 0.15},
    ("large", "acdc"): {"n_prompts": 3, "tolerance": 0.2},
    ("small", "acdc"): {"n_prompts": 12, "threshold": 1e-4},
    ("small", "edge-sp"): {"batch_size": 10},
}
TOKEN_BUDGETS: dict[str, dict[str, Any]] = {
    "eap": {"n_prompts": 4},
    "eap-ig": {"n_prompts": 4},
    "acdc": {"n_prompts": 2, "tolerance": 0.5},
    "edge-sp": {"n_prompts": 4, "steps": 10, "learning_rate": 1.0},
}
LARGE_FROM_EDGES = 2000
SHARE = 0.03  # of the edges, for a task with no reference: about what IOI's has


def is_large(task: Task) -> bool:
    """Of the panel's models, only GPT-2 is. On the others the book need not spare work."""
    return len(task.graph.edges) > LARGE_FROM_EDGES


def size_of(task: Task, profile: Profile) -> int:
    """That of discovered circuits."""
    return profile.size or (task.reference.size if task.reference else math.ceil(SHARE * len(task.graph.edges)))


def runs_of(task: Task, method: str, profile: Profile, **changes: Any) -> list[Run]:
    """A run for each of the profile's seeds, on the book's budget but for `changes`."""
    family = "large" if is_large(task) else "small"
    budget = BUDGETS.get((task.name, method)) or BUDGETS.get((family, method), {})
    budget = budget | ({} if profile.thorough else TOKEN_BUDGETS[method])
    available = min(profile.n_prompts, sum(map(len, task.splits["discovery"])) or 1)  # `Run.of` explains none
    budget["n_prompts"] = min(budget.get("n_prompts", METHODS[method].defaults["n_prompts"]), available)
    budget |= {"size": size_of(task, profile), **profile.budgets.get(method, {}), **changes}
    is_slow = method == "acdc" and is_large(task) and unit_of(task) == "edge"
    seeds = range(profile.n_slow_seeds if is_slow else profile.n_seeds)
    return [Run.of(task, method, seed=seed, **budget) for seed in seeds]


def discoveries(task: Task, settings: Settings, methods: Sequence[str] = PAPER_METHODS) -> list[Discovery]:
    runs = [run for method in methods for run in runs_of(task, method, settings.profile)]
    return obtain(runs, settings.runner)


def discovery_left(tasks: Sequence[Task], settings: Settings, methods: Sequence[str] = PAPER_METHODS) -> str:
    runs = [run for task in tasks for method in methods for run in runs_of(task, method, settings.profile)]
    left = len(settings.runner.survey(Discoveries(settings.runner.store, settings.runner.device), runs)[1])
    return f"Discovery: {len(runs) - left:,} runs are stored, and {left:,} are left."


def discovery_pools(task: Task, found: Sequence[Discovery]) -> dict[str, list[Circuit]]:
    """For each method, any reference, and the distinct circuits that differ from it."""
    pools: dict[str, dict[str, Circuit]] = {}
    for each in found:
        pools.setdefault(each.settings["method"], {own.key: own for own in references(task)}).setdefault(
            each.circuit.key, each.circuit
        )
    return {method: list(pool.values()) for method, pool in pools.items()}


def discovery_scores(
    task: Task, found: Sequence[Discovery], settings: Settings, conditions: Conditions = RANKING_CONDITIONS
) -> pd.DataFrame:
    """The scores of each `method`'s pool."""
    scores = ranking_scores([*references(task), *(each.circuit for each in found)], task, settings, conditions)
    return pd.concat(rows_of(pool, scores).assign(method=name) for name, pool in discovery_pools(task, found).items())


def all_pools(task: Task, settings: Settings) -> dict[str, list[Circuit]]:
    """The pools of Sections 3 and 4 by their source, "edits" or a method. A reference comes first in each."""
    pools = {"edits": edit_pool(task, settings) if task.reference else []} | discovery_pools(
        task, discoveries(task, settings)
    )
    return {source: pool for source, pool in pools.items() if len(pool) > 1}


def members(pools: Mapping[str, Sequence[Circuit]]) -> dict[str, Circuit]:
    """By name."""
    return {circuit.name: circuit for pool in pools.values() for circuit in pool}


def random_circuits(like: Circuit, n_circuits: int) -> list[Circuit]:
    """Of its size, drawn uniformly."""
    shuffled = (random_stream("random circuit", seed).permutation(like.members) for seed in range(n_circuits))
    return [replace(like, name=f"random_s{seed}", members=members) for seed, members in enumerate(shuffled)]
