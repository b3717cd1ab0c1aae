"""A notebook's parameters, checked before any work starts."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recgap_core.errors import require_known
from recgap_core.store import Store
from recgap_core.tasks import PANEL, REPLICA_PANEL, TASKS, load_task
from recgap_core.tasks.task import Task

PROJECT = Path(__file__).parents[2]
RESULTS = PROJECT / "book" / "results"
PARAMETERS = ("tasks", "profile", "weights", "weights_dir", "device", "store")
PANELS = {"replica": REPLICA_PANEL, "published": PANEL}


@dataclass(frozen=True)
class Profile:
    n_prompts: int  # in each split
    n_seeds: int
    thorough: bool = True  # otherwise discovery gets a token budget


PROFILES = {"paper": Profile(n_prompts=100, n_seeds=10), "quick": Profile(n_prompts=10, n_seeds=3, thorough=False)}


@dataclass(frozen=True)
class Settings:
    task_names: tuple[str, ...]
    profile: Profile
    weights_dir: str
    device: str
    store: Store

    @classmethod
    def of(cls, namespace: Mapping[str, Any], extra: Sequence[str] = ()) -> "Settings":
        """From a notebook's `globals()`. `extra` names the parameters that only this notebook has."""
        for name in _injected_names(namespace.get("In", [])):
            require_known("parameter", name, (*PARAMETERS, *extra))
        require_known("profile", namespace["profile"], PROFILES)
        require_known("weights", namespace["weights"], PANELS)
        names = expand_names("task", namespace["tasks"], TASKS, PANELS[namespace["weights"]])
        store = Store(Store.of(str(namespace["store"] or "")).folder, shipped=(RESULTS,))
        return cls(
            names, PROFILES[namespace["profile"]], str(namespace["weights_dir"] or ""), namespace["device"], store
        )

    def tasks(self) -> list[Task]:
        return [
            load_task(name, n_prompts=self.profile.n_prompts, weights_dir=self.weights_dir) for name in self.task_names
        ]


def expand_names(kind: str, given: object, valid: Sequence[str], everything: Sequence[str]) -> tuple[str, ...]:
    """A list of names, or the string with commas that papermill's `-p` passes. "all" stands for `everything`."""
    names = [str(name).strip() for name in (given if isinstance(given, list | tuple) else str(given).split(","))]
    for name in names or [""]:
        require_known(kind, name, ("all", *valid))
    return tuple(dict.fromkeys(each for name in names for each in (everything if name == "all" else [name])))


def _injected_names(cells: Sequence[str]) -> list[str]:
    """What papermill's own cell assigns. Papermill only warns of a misspelt name, and runs with the default."""
    statements = [
        statement for cell in cells if cell.startswith("# Parameters\n") for statement in ast.parse(cell).body
    ]
    return [ast.unparse(statement.targets[0]) for statement in statements if isinstance(statement, ast.Assign)]
