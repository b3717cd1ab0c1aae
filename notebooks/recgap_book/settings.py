"""A notebook's parameters, checked before any work starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recgap_book.panel import ON, PANEL, REPLICA_PANEL
from recgap_book.parameters import check_parameters
from recgap_book.tables import Tables
from recgap_core.api import load_circuit
from recgap_core.discovery.methods import complete_settings
from recgap_core.errors import RecgapError, known_names, require_count, require_known
from recgap_core.files import DATA
from recgap_core.ranking.restoration import LEVELS
from recgap_core.runs.runner import Runner
from recgap_core.runs.store import Store
from recgap_core.tasks.built_in import TASKS, load_task
from recgap_core.tasks.own import task_from_prompts
from recgap_core.tasks.task import Task

RESULTS = DATA / "book" / "results"
PARAMETERS = (
    "tasks",
    "profile",
    "n_prompts",
    "n_seeds",
    "budgets",
    "weights",
    "weights_dir",
    "device",
    "store",
    "tables_dir",
    "scheduler",
)
# For the chapters that run on a user's task. `READING`, here with its defaults, goes to `task_from_prompts`.
READING = {"columns": None, "bos": True, "exact_text": False, "drop_bad_rows": False}
OWN_TASK = ("model", "revision", "prompts", "reference", "size", *READING)
PANELS = {"replica": REPLICA_PANEL, "published": PANEL}


@dataclass(frozen=True)
class Profile:
    n_prompts: int  # in each split
    n_seeds: int
    n_slow_seeds: int  # for ACDC on IOI and Greater-Than
    n_cases: int = 100  # in the restoration cohort
    control_levels: Sequence[int] = LEVELS  # on GPT-2, where each costs nearly as much as the whole cohort
    thorough: bool = True  # otherwise discovery gets a token budget
    budgets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each method's settings, over the book's
    size: int | None = None  # of discovered circuits, in place of the reference's


PROFILES = {
    "paper": Profile(n_prompts=100, n_seeds=10, n_slow_seeds=5),
    "quick": Profile(n_prompts=10, n_seeds=3, n_slow_seeds=0, n_cases=8, control_levels=(80,), thorough=False),
    "large": Profile(n_prompts=100, n_seeds=30, n_slow_seeds=30),
}


@dataclass(frozen=True)
class Settings:
    task_names: tuple[str, ...]
    profile: Profile
    weights_dir: str
    runner: Runner
    tables: Tables = field(default_factory=lambda: Tables.of(None))
    own: Mapping[str, Any] = field(default_factory=dict)  # those of `OWN_TASK` that are set

    @classmethod
    def of(cls, namespace: Mapping[str, Any], extra: Sequence[str] = ()) -> Settings:
        """From a notebook's `globals()`. `extra` names the parameters that only this notebook has."""
        check_parameters(namespace, (*PARAMETERS, *extra))
        require_known("weights", namespace["weights"], PANELS)
        given = {name: namespace.get(name) for name in OWN_TASK if name in extra}
        own = {name: value for name, value in given.items() if value not in (None, "", READING.get(name))}
        return cls(
            _task_names(namespace, own),
            replace(_profile(namespace), size=require_count("size", own["size"]) if "size" in own else None),
            str(namespace["weights_dir"] or ""),
            Runner.of(with_shipped(namespace["store"]), namespace["device"], namespace.get("scheduler")),
            Tables.of(namespace.get("tables_dir")),
            own,
        )

    def tasks(self) -> list[Task]:
        """Those on real models first."""
        return sorted(map(self._task, self.task_names), key=lambda task: task.is_replica)

    def _task(self, name: str) -> Task:
        def given(*names: str) -> dict[str, Any]:
            return {name: self.own[name] for name in names if name in self.own}

        if "prompts" in self.own:
            task = task_from_prompts(**given("model", "revision", "prompts", *READING))
        else:
            scale: dict[str, Any] = {"n_prompts": self.profile.n_prompts, "weights_dir": self.weights_dir}
            task = load_task(name.partition(ON)[0], **scale | given("model", "revision"))
        if "reference" in self.own:
            reference = load_circuit(self.own["reference"], task, size=self.profile.size)
            if reference.has_positions or reference.restored:
                raise RecgapError(
                    "the reference must be a plain set of components, with no positions and none restored"
                )
            task = replace(task, reference=reference.named("reference"))
        return replace(task, name=name)


def with_shipped(folder: object) -> Store:
    return Store(Store.of(str(folder or "")).folder, shipped=(RESULTS,))


def expand_names(kind: str, given: object, valid: Sequence[str], everything: Sequence[str]) -> tuple[str, ...]:
    """A list of names, or the string with commas that papermill's `-p` passes. "all" stands for `everything`."""
    names = known_names(kind, given, ("all", *valid))
    return tuple(dict.fromkeys(each for name in names for each in (everything if name == "all" else [name])))


def _task_names(namespace: Mapping[str, Any], own: Mapping[str, Any]) -> tuple[str, ...]:
    """Refuses a parameter that would have no effect."""
    if "prompts" in own:
        if "model" not in own:
            raise RecgapError("prompts needs a model: a hub name or a folder")
        if namespace["tasks"] != "all" or namespace.get("n_prompts") is not None:
            raise RecgapError("tasks and n_prompts are for built-in tasks; with prompts, every row of the file is used")
        return (_plain(own["prompts"]),)
    names = expand_names("task", namespace["tasks"], list(TASKS), PANELS[namespace["weights"]])
    if own.keys() & READING:
        raise RecgapError(f"{', '.join(READING)} say how to read a file of prompts; give prompts too")
    if own.keys() & {"model", "revision", "reference"} and namespace["tasks"] == "all":
        raise RecgapError("model, revision and reference are for your task: give prompts, or name a task in tasks")
    # On other weights a task gets another name, so that it never meets the paper's figures.
    weights = [_plain(own[name]) for name in ("model", "revision") if name in own]
    return tuple(name + f"{ON}{' at '.join(weights)}" * bool(weights) for name in names)


def _plain(path: object) -> str:
    """The last part, fit for Markdown, where it must stay text."""
    return re.sub(r"[^\w.-]+", "-", Path(str(path)).name)


def _profile(namespace: Mapping[str, Any]) -> Profile:
    require_known("profile", namespace["profile"], PROFILES)
    given = {name: value for name in ("n_prompts", "n_seeds") if (value := namespace.get(name)) is not None}
    counts: dict[str, Any] = {name: require_count(name, value) for name, value in given.items()}
    budgets = namespace.get("budgets") or {}
    if not isinstance(budgets, Mapping) or not all(isinstance(each, Mapping) for each in budgets.values()):
        raise RecgapError(f"budgets must map methods to their settings, and is {budgets!r}")
    for method, settings in budgets.items():
        complete_settings(method, settings)
    if levels := namespace.get("control_levels"):
        names = known_names("level", levels, list(map(str, LEVELS)))
        counts["control_levels"] = [level for level in LEVELS if str(level) in names]
    profile = PROFILES[namespace["profile"]]
    if "n_seeds" in counts and profile.n_slow_seeds:
        counts["n_slow_seeds"] = counts["n_seeds"]
    return replace(profile, budgets=budgets, **counts)
