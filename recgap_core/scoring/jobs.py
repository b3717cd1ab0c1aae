"""Cuts the scoring of circuits on a task into jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.stable import digest
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task

PROTOCOL = 1  # raise it whenever the meaning of a stored number changes
BLOCK_PROMPTS = 100
type Conditions = Sequence[tuple[str, str]]  # pairs of a split and an intervention


@dataclass(frozen=True, eq=False)
class Job:
    """A block of prompts under one intervention, with one of their donors if it is resampling."""

    key: str
    split: str
    prompts: Prompts
    intervention: str
    donor: int


def blocks(task: Task, split: str) -> Iterator[Prompts]:
    for prompts in task.splits[split]:
        size = min(BLOCK_PROMPTS, task.checkpoint.config.recorded_prompts(prompts.length))
        yield from (prompts[start : start + size] for start in range(0, len(prompts), size))


def list_jobs(task: Task, conditions: Conditions) -> list[Job]:
    """Those on the same prompts are next to each other."""
    jobs = []
    for split in dict.fromkeys(split for split, _ in conditions):
        for prompts in blocks(task, split):
            for name in (name for where, name in conditions if where == split):
                for donor, tokens in enumerate(INTERVENTIONS[name].draws(task, prompts)):
                    key = digest(PROTOCOL, task.checkpoint.identity, prompts.key, name, *tokens)
                    jobs.append(Job(key, split, prompts, name, donor))
    return jobs
