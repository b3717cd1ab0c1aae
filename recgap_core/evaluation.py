"""Cuts the scoring of circuits on a task into jobs, and computes a job. Knows nothing of the store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float

from recgap_core.circuits import Circuit
from recgap_core.engine.context import Context, mean_context, record, zero_context
from recgap_core.engine.run import run_circuits
from recgap_core.errors import RecgapError
from recgap_core.metrics import Judge
from recgap_core.prompts import Prompts
from recgap_core.stable import digest
from recgap_core.tasks.task import Task

PROTOCOL = 1  # raise it whenever the meaning of a stored number changes
INTERVENTIONS = ("resample", "mean", "zero")
BLOCK_PROMPTS = 100
CONTEXT_FLOATS = 2**26  # bounds a block of prompts, so that memory does not grow with a split
GROUP_CIRCUITS = 64  # circuits that share their work, and are stored together


@dataclass(frozen=True, eq=False)
class Job:
    """A block of prompts under one intervention, with one of their donors if it is resampling."""

    key: str
    split: str
    prompts: Prompts
    intervention: str
    donor: int


def blocks(task: Task, split: str) -> Iterator[Prompts]:
    config = task.checkpoint.config
    tokens = CONTEXT_FLOATS // ((4 * config.n_layers + 2) * config.d_model)
    for prompts in task.splits[split]:
        size = min(BLOCK_PROMPTS, max(1, tokens // prompts.length))
        yield from (prompts[start : start + size] for start in range(0, len(prompts), size))


def list_jobs(task: Task, conditions: Sequence[tuple[str, str]]) -> list[Job]:
    """The jobs for some (split, intervention) pairs, with those on the same prompts next to each other."""
    jobs = []
    for split in dict.fromkeys(split for split, _ in conditions):
        for prompts in blocks(task, split):
            for intervention in (name for where, name in conditions if where == split):
                for donor in range(prompts.donors.shape[1] if intervention == "resample" else 1):
                    replacing = _replacing_tokens(task, prompts, intervention, donor)
                    key = digest(PROTOCOL, task.checkpoint.identity, prompts.key, intervention, *replacing)
                    jobs.append(Job(key, split, prompts, intervention, donor))
    return jobs


def _replacing_tokens(task: Task, prompts: Prompts, intervention: str, donor: int) -> list[np.ndarray]:
    if intervention != "mean":
        return [prompts.donors[:, donor]] if intervention == "resample" else []
    if prompts.length > max((bank.length for bank in task.splits["bank"]), default=0):
        raise RecgapError(
            f"mean ablation needs a bank prompt as long as row {prompts.ids[0]} ({prompts.length} tokens); "
            "add one, or ask for resample and zero only"
        )
    return [bank.tokens for bank in task.splits["bank"]]


class Evaluator:
    """Computes a task's jobs. It loads the model at the first one, and keeps what consecutive jobs share."""

    def __init__(self, task: Task, device: str = "cpu") -> None:
        self.task, self.device = task, device
        self._judged: tuple[Prompts, Judge] | None = None
        self._intact: Context | None = None  # of the judged prompts

    def __call__(
        self, job: Job, circuits: Sequence[Circuit], progress: Callable[[int], object] = lambda n_runs: None
    ) -> Iterator[tuple[Sequence[Circuit], Float[np.ndarray, "circuit metric prompt"]]]:
        """Each group of circuits with its values, as soon as it is done."""
        model, prompts = self.task.checkpoint.load(self.device), job.prompts
        if self._judged is None or self._judged[0] is not prompts:
            self._judged, self._intact = (prompts, Judge(model, prompts)), None
        if self._intact is None and any(circuit.restored for circuit in circuits):
            self._intact = record(model, self._tensor(prompts.tokens if prompts.restorers is None else prompts.restorers))
        judge, context = self._judged[1], self.context(job)
        for start in range(0, len(circuits), GROUP_CIRCUITS):
            group = circuits[start : start + GROUP_CIRCUITS]
            streams = run_circuits(
                model, group, self._tensor(prompts.tokens), context, prompts.n_scored, intact=self._intact, progress=progress
            )
            yield group, judge(streams).cpu().numpy()

    def context(self, job: Job) -> Context:
        model = self.task.checkpoint.load(self.device)
        if job.intervention == "resample":
            return record(model, self._tensor(job.prompts.donors[:, job.donor]))
        return self._mean if job.intervention == "mean" else zero_context(model, job.prompts.length)

    @cached_property
    def _mean(self) -> Context:
        bank = (self._tensor(prompts.tokens) for prompts in blocks(self.task, "bank"))
        return mean_context(self.task.checkpoint.load(self.device), bank)

    def _tensor(self, tokens: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(tokens, device=self.device)
