"""The paper's tasks, interventions and methods, and their names as readers see them."""

import re
from collections.abc import Iterable

import pandas as pd

from recgap_core.tasks.built_in import TASKS
from recgap_core.tasks.cases import CASES

PANEL = ("ioi", "greater-than", "docstring", "acronym", *(f"interpbench-{number}" for number in CASES))
ORIGINALS = {name: task.replica_of for name, task in TASKS.items() if task.replica_of}  # by replica
REPLICA_PANEL = tuple(next((name for name, of in ORIGINALS.items() if of == task), task) for task in PANEL)
PAPER_INTERVENTIONS = ("resample", "mean", "zero")
PAPER_METHODS = ("eap", "eap-ig", "acdc", "edge-sp")
ON = " on "  # joins a task's name to that of other weights than the paper's
LABELS = {
    "eap": "EAP",
    "eap-ig": "EAP-IG",
    "acdc": "ACDC",
    "edge-sp": "Edge-SP",
    "ioi": "IOI",
    "ioi-mixed": "Mixed IOI",
    "ioi-flipped": "Flipped IOI",
    "mixed": "Mixed IOI",
    "kl": "KL",
    "ld": "LD",
    "pd": "PD",
    "resample": "Resampling",
    "R-C": "R–C",
    "C-C": "C–C",
}


def label(name: str) -> str:
    """A task, metric or intervention as readers see it. A replica always says that it is one."""
    if name in ORIGINALS:
        return f"{label(ORIGINALS[name])} (replica)"
    if ON in name and (task := name.partition(ON)[0]) in (*TASKS, "mixed"):
        return label(task) + name.removeprefix(task)
    if case := re.fullmatch(r"interpbench-(\d+)", name):
        return f"InterpBench {case[1]}"
    return LABELS.get(name, name.title() if re.fullmatch("[a-z-]+", name) else name)


def suite(task: str) -> str:
    """A user's task counts as a human one."""
    return "InterpBench" if task in TASKS and task.startswith("interpbench") else "Human"


def scope(tasks: Iterable[str], with_suite: bool = False) -> str:
    """Names a pooled row, so that no replica hides in it."""
    names = set(tasks)
    n_replicas = sum(name in ORIGINALS for name in names)
    if len(names) == 1:
        return label(*names)
    if with_suite and len(suites := set(map(suite, names))) == 1:
        return f"{suites.pop()}: {scope(names)}"
    if n_replicas in (0, len(names)):
        return f"{len(names)} {'replicas' if n_replicas else 'tasks on real models'}"
    return f"{len(names)} tasks with {n_replicas} replica{'s' * (n_replicas > 1)}"


def is_whole_panel(tasks: Iterable[str], of_suite: str | None = None) -> bool:
    """Whether a figure pooled over these tasks can stand beside the paper's: each of its tasks is there, once."""
    names = [ORIGINALS.get(name, name) for name in set(tasks) if of_suite in (None, suite(name))]
    return sorted(names) == sorted(name for name in PANEL if of_suite in (None, suite(name)))


def on_replica(rows: pd.DataFrame) -> pd.Series:
    return rows["task"].isin(list(ORIGINALS))


def leading(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that a finding rests on: those of real models, or the replicas' if there are no others."""
    return rows if on_replica(rows).all() else rows[~on_replica(rows)]
