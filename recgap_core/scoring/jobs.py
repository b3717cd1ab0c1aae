"""Cuts the scoring of circuits on a task into jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.stable import digest
from recgap_core.tasks.prompts import Prompts, Tokens
from recgap_core.tasks.task import Task

PROTOCOL = 1  # raise it whenever the meaning of a stored number changes
BLOCK_PROMPTS = 100
SPELLED_TOKENS = 2**18  # part of the keys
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
        size = min(BLOCK_PROMPTS, task.checkpoint.config.recorded_prompts(prompts.run_length))
        yield from (prompts[start : start + size] for start in range(0, len(prompts), size))


def list_jobs(task: Task, conditions: Conditions) -> list[Job]:
    """Those on the same prompts are next to each other."""
    jobs, digests = [], dict[str, str]()

    def identity(name: str, tokens: list[Tokens]) -> Sequence[Tokens | str]:
        """A large bank is hashed once. For each block, that would take time as the square of the prompts."""
        if not INTERVENTIONS[name].serves_all_prompts or sum(part.size for part in tokens) <= SPELLED_TOKENS:
            return tokens
        digests[name] = digests.get(name) or digest(*tokens)
        return [digests[name]]

    for split in dict.fromkeys(split for split, _ in conditions):
        for prompts in blocks(task, split):
            for name in (name for where, name in conditions if where == split):
                for donor, tokens in enumerate(INTERVENTIONS[name].draws(task, prompts)):
                    key = digest(PROTOCOL, task.checkpoint.identity, prompts.key, name, *identity(name, tokens))
                    jobs.append(Job(key, split, prompts, name, donor))
    return jobs
