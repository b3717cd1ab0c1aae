"""Section 4's experiment: each method's circuits at the reference's size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from recgap_book.panel import PAPER_METHODS
from recgap_book.pools import RANKING_CONDITIONS, edit_pool, ranking_scores, reference_of, rows_of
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
    ("gpt2", "eap"): {"n_prompts": 24},
    ("gpt2", "eap-ig"): {"n_prompts": 24},
    ("gpt2", "edge-sp"): {"n_prompts": 30, "steps": 70, "batch_size": 3, "learning_rate": 0.4, "penalty": 3.0},
    ("acronym", "edge-sp"): {"n_prompts": 30, "steps": 40, "batch_size": 3, "learning_rate": 0.5, "penalty": 1.0},
    ("ioi", "acdc"): {"n_prompts": 3, "threshold": 4e-4, "tolerance": 0.2},
    ("greater-than", "acdc"): {"n_prompts": 2, "threshold": 1e-3, "tolerance": 0.2},
    ("acronym", "acdc"): {"n_prompts": 6, "threshold": 0.04, "tolerance": 0.15},
    ("small", "acdc"): {"n_prompts": 12, "threshold": 1e-4},
    ("small", "edge-sp"): {"batch_size": 10},
}
TOKEN_BUDGETS: dict[str, dict[str, Any]] = {
    "eap": {"n_prompts": 4},
    "eap-ig": {"n_prompts": 4},
    "acdc": {"n_prompts": 2, "tolerance": 0.5},
    "edge-sp": {"n_prompts": 4, "steps": 10, "learning_rate": 1.0},
}
SLOW_RUNS = {("ioi", "acdc"), ("greater-than", "acdc")}


def is_on_gpt2(task: Task) -> bool:
    """The panel's other models are so small that the book need not spare work on them."""
    return task.checkpoint.name == "gpt2"


def runs_of(task: Task, method: str, profile: Profile, **changes: Any) -> list[Run]:
    """A run for each of the profile's seeds, on the book's budget but for `changes`."""
    family = "gpt2" if is_on_gpt2(task) else "small"
    budget = BUDGETS.get((task.name, method)) or BUDGETS.get((family, method), {})
    budget = budget | ({} if profile.thorough else TOKEN_BUDGETS[method])
    budget["n_prompts"] = min(budget.get("n_prompts", METHODS[method].defaults["n_prompts"]), profile.n_prompts)
    budget |= {**profile.budgets.get(method, {}), **changes}
    n_seeds = profile.n_slow_seeds if (task.name, method) in SLOW_RUNS else profile.n_seeds
    return [Run.of(task, method, seed=seed, **budget) for seed in range(n_seeds)]


def discoveries(task: Task, settings: Settings, methods: Sequence[str] = PAPER_METHODS) -> list[Discovery]:
    runs = [run for method in methods for run in runs_of(task, method, settings.profile)]
    return obtain(runs, settings.runner)


def discovery_left(tasks: Sequence[Task], settings: Settings, methods: Sequence[str] = PAPER_METHODS) -> str:
    runs = [run for task in tasks for method in methods for run in runs_of(task, method, settings.profile)]
    left = len(settings.runner.survey(Discoveries(settings.runner.store, settings.runner.device), runs)[1])
    return f"Discovery: {len(runs) - left:,} runs are stored, and {left:,} are left."


def discovery_pools(task: Task, found: Sequence[Discovery]) -> dict[str, list[Circuit]]:
    """For each method, the reference and the distinct circuits that differ from it."""
    reference = reference_of(task)
    pools: dict[str, dict[str, Circuit]] = {}
    for each in found:
        pools.setdefault(each.settings["method"], {reference.key: reference}).setdefault(each.circuit.key, each.circuit)
    return {method: list(pool.values()) for method, pool in pools.items()}


def discovery_scores(
    task: Task, found: Sequence[Discovery], settings: Settings, conditions: Conditions = RANKING_CONDITIONS
) -> pd.DataFrame:
    """The scores of each `method`'s pool."""
    scores = ranking_scores([reference_of(task), *(each.circuit for each in found)], task, settings, conditions)
    return pd.concat(rows_of(pool, scores).assign(method=name) for name, pool in discovery_pools(task, found).items())


def all_pools(task: Task, settings: Settings) -> dict[str, list[Circuit]]:
    """The pools of Sections 3 and 4 by their source, "edits" or a method. Each begins with the reference."""
    pools = {"edits": edit_pool(task, settings)} | discovery_pools(task, discoveries(task, settings))
    return {source: pool for source, pool in pools.items() if len(pool) > 1}


def members(pools: Mapping[str, Sequence[Circuit]]) -> dict[str, Circuit]:
    """By name."""
    return {circuit.name: circuit for pool in pools.values() for circuit in pool}


def random_circuits(task: Task, n_circuits: int) -> list[Circuit]:
    """Of the reference's size, drawn uniformly."""
    reference = reference_of(task)
    shuffled = (random_stream("random circuit", seed).permutation(reference.members) for seed in range(n_circuits))
    return [replace(reference, name=f"random_s{seed}", members=members) for seed, members in enumerate(shuffled)]
