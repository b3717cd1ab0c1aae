"""Cuts the scoring of circuits on a task into jobs, and computes a job. Knows nothing of the store."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float

from recgap_core.circuits import Circuit
from recgap_core.engine.context import Context, mean_context, record, zero_context
from recgap_core.engine.devices import exact_float32
from recgap_core.engine.run import run_circuits
from recgap_core.errors import RecgapError
from recgap_core.metrics import Judge
from recgap_core.models.model import Model
from recgap_core.prompts import Prompts
from recgap_core.stable import digest
from recgap_core.tasks.task import Task

PROTOCOL = 1  # raise it whenever the meaning of a stored number changes
INTERVENTIONS = ("resample", "mean", "zero")
BLOCK_PROMPTS = 100
CONTEXT_FLOATS = 2**26  # bounds a block of prompts, so that memory does not grow with a split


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


class _Warm(threading.local):
    """What consecutive jobs share. Each thread of a worker has its own."""

    judge: Judge | None = None
    intact: Context | None = None  # of the judged prompts
    job: str | None = None
    context: Context | None = None  # of that job


class Evaluator:
    """Computes a task's jobs. It loads the model at the first one."""

    def __init__(self, task: Task, device: str = "cpu") -> None:
        self.task, self.device, self._warm = task, device, _Warm()

    def __reduce__(self) -> tuple[type, tuple[Task, str]]:
        return Evaluator, (self.task, self.device)

    @exact_float32()
    def __call__(
        self,
        job: Job,
        circuits: Sequence[Circuit],
        progress: Callable[[int], object] = lambda n_runs: None,
        read_out: Callable[[Judge, torch.Tensor], torch.Tensor] = Judge.__call__,
    ) -> Float[np.ndarray, "circuit metric prompt"]:
        prompts, warm = job.prompts, self._warm
        if warm.judge is None or warm.judge.prompts.key != prompts.key:
            warm.judge, warm.intact = Judge(self._model, prompts), None
        if warm.job != job.key or warm.context is None:
            warm.context = None  # or two would be alive at once
            warm.context, warm.job = self.context(job), job.key
        if warm.intact is None and any(circuit.restored for circuit in circuits):
            warm.intact = record(
                self._model, self._tensor(prompts.tokens if prompts.restorers is None else prompts.restorers)
            )
        tokens = self._tensor(prompts.tokens)
        streams = run_circuits(
            self._model, circuits, tokens, warm.context, prompts.n_scored, intact=warm.intact, progress=progress
        )
        return read_out(warm.judge, streams).cpu().numpy()

    def context(self, job: Job) -> Context:
        if job.intervention == "resample":
            return record(self._model, self._tensor(job.prompts.donors[:, job.donor]))
        return self._mean if job.intervention == "mean" else zero_context(self._model, job.prompts.length)

    @cached_property
    def _model(self) -> Model:
        return self.task.checkpoint.load(self.device)

    @cached_property
    def _mean(self) -> Context:
        return mean_context(self._model, (self._tensor(prompts.tokens) for prompts in blocks(self.task, "bank")))

    def _tensor(self, tokens: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(tokens, device=self._model.device)
