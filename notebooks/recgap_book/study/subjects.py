"""A task on a model, with its prompts dealt out as the plan says."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from recgap_book.panel import ON, label
from recgap_book.settings import Settings
from recgap_book.study.plan import PYTHIA, QUICK, SMOL, SO_FAR, Plan
from recgap_core.errors import RecgapError
from recgap_core.stable import random_stream
from recgap_core.tasks.built_in import load_task
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task

MODELS = {"gpt2": "GPT-2", PYTHIA: "Pythia-160m", SMOL: "SmolLM2-135M"}
FEWEST_BLOCKS = 10


@dataclass(frozen=True, eq=False)
class Subject:
    task: Task  # its splits are the prompts that are set aside, with one more, "pilot"
    fresh: list[Prompts]  # their ids count from 0, in a random order
    plan: Plan

    @classmethod
    def of(cls, task: Task, plan: Plan) -> Subject:
        if not task.fresh:
            return cls._of_own_prompts(task, plan)
        reach = plan.reach.get(task.checkpoint.name, plan.looks[-1])
        ends = list(accumulate([0, *plan.aside.values(), max(reach, plan.scanned)]))
        drawn = task.fresh(ends[-1])
        *aside, fresh = ([replace(drawn[a:b], ids=np.arange(b - a))] for a, b in pairwise(ends))
        return cls(replace(task, splits=dict(zip(plan.aside, aside, strict=True)), fresh=None), fresh, plan)

    @classmethod
    def _of_own_prompts(cls, task: Task, plan: Plan) -> Subject:
        """The validation prompts choose the sizes. The test prompts decide the pairs, in one look."""
        groups = task.splits["test"]
        if (n := sum(map(len, groups))) < FEWEST_BLOCKS:
            raise RecgapError(f"the study needs at least {FEWEST_BLOCKS} test prompts, and {task.name} has {n}")
        ids = np.split(random_stream("study order").permutation(n), np.cumsum(list(map(len, groups)))[:-1])
        fresh = [replace(group, ids=own) for group, own in zip(groups, ids, strict=True)]
        block = max(size for size in range(1, plan.block + 1) if n % size == 0 and n // size >= FEWEST_BLOCKS)
        task = replace(task, splits=task.splits | {"pilot": task.splits["validation"]})
        return cls(task, fresh, replace(plan, block=block, looks=(n,), reach={}, scanned=n))

    @cached_property
    def name(self) -> str:
        model = MODELS.get(self.task.checkpoint.name)
        return label(self.task.name) + f"{ON}{model}" * bool(model and ON not in self.task.name)

    @property
    def looks(self) -> list[int]:
        """Those that the budget reaches."""
        return [n for n in self.plan.looks if n <= self.plan.reach.get(self.task.checkpoint.name, n)]

    def rounds(self, start: int, stop: int) -> list[list[Prompts]]:
        """Some of the fresh prompts, in parts as large as the first look."""
        edges = [*range(start, stop, self.plan.looks[0]), stop]
        return [chosen(self.fresh, range(first, end)) for first, end in pairwise(edges)]


def chosen(groups: Sequence[Prompts], ids: Sequence[int]) -> list[Prompts]:
    return [group[rows] for group in groups if len(rows := np.flatnonzero(np.isin(group.ids, ids)))]


def subjects_of(settings: Settings, is_planned: bool, is_whole: bool = False) -> list[Subject]:
    """The plan's tasks, or else those that the settings name. Of its own tasks, what is shipped unless `is_whole`."""
    plan = QUICK if not settings.profile.thorough else SO_FAR if is_planned and not is_whole else Plan()
    plan = replace(plan, budgets={**plan.budgets, **settings.profile.budgets})
    tasks = [load_task(name, model=model) for name, model in plan.subjects] if is_planned else settings.tasks()
    return [Subject.of(task, plan) for task in tasks]
