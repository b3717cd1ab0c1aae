"""Computes a job: the replacements, the circuits' runs, and their metrics."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool
from torch import Tensor

from recgap_core.circuits.circuit import Circuit
from recgap_core.engine.context import Context, record
from recgap_core.engine.run import run_circuits
from recgap_core.errors import RecgapError
from recgap_core.models.devices import exact_float32
from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.scoring.jobs import Job
from recgap_core.scoring.judge import Judge, Readout
from recgap_core.scoring.metrics import Values, all_metrics
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task


class _Warm(threading.local):
    """What consecutive jobs share. Each thread of a worker has its own."""

    judge: Judge | None = None
    intact: Context | None = None  # of the judged prompts
    job: str | None = None
    context: Context | None = None  # of that job


class Scorer:
    def __init__(self, task: Task, device: str = "cpu") -> None:
        self.task, self.model, self._warm = task, task.checkpoint.load(device), _Warm()
        self._shared_contexts: dict[str, Context] = {}
        self._is_right: dict[str, Tensor] = {}  # by block of prompts

    @exact_float32()
    def __call__(
        self,
        job: Job,
        circuits: Sequence[Circuit],
        progress: Callable[[int], object] = lambda n_runs: None,
        measure: Callable[[Readout], Tensor] = all_metrics,
    ) -> Values:
        prompts, warm = job.prompts, self._warm
        if warm.judge is None or warm.judge.prompts.key != prompts.key:
            warm.judge, warm.intact = Judge(self.model, prompts), None
        judge = warm.judge
        model, tokens = judge.model, judge.place(prompts.tokens)
        if warm.job != job.key or warm.context is None:
            warm.context = None  # or two would be alive at once
            warm.context, warm.job = self.context(job), job.key
        if warm.intact is None and any(circuit.restored for circuit in circuits):
            warm.intact = record(model, tokens if prompts.restorers is None else judge.place(prompts.restorers))
            if prompts.restorers is None:  # a view would keep the whole recorded run alive with the judge
                judge.stream = warm.intact.streams[-1][:, -prompts.n_read :].clone()
        streams = run_circuits(
            model,
            circuits,
            tokens,
            warm.context,
            prompts.n_read,
            intact=warm.intact,
            whole=lambda: judge.stream,
            progress=progress,
        )
        readout = Readout(judge, streams)
        values = measure(readout)
        for circuit, prompt in readout.broken().nonzero().tolist():
            raise RecgapError(
                f"the circuit {circuits[circuit].name!r}, or the intact model, gives NaN or infinity under "
                f"{job.intervention} on {self.task.quote(prompts[prompt:])}; check the model's weights"
            )
        if prompts.answers:
            self._is_right[prompts.key] = warm.judge.intact.is_right
        return values.cpu().numpy()

    @exact_float32()
    def is_right(self, prompts: Prompts) -> Bool[np.ndarray, " row"]:
        known = self._is_right.get(prompts.key)
        return ((_ := Judge(self.model, prompts)).intact.is_right if known is None else known)[0].cpu().numpy()

    def context(self, job: Job) -> Context:
        if job.intervention in self._shared_contexts:
            return self._shared_contexts[job.intervention]
        intervention = INTERVENTIONS[job.intervention]
        branches = () if intervention.serves_all_prompts else job.prompts.branches
        model = self.model.branched(job.prompts.length, branches)
        context = intervention.replace(model, intervention.draws(self.task, job.prompts)[job.donor])
        if intervention.serves_all_prompts:
            self._shared_contexts[job.intervention] = context
        return context
