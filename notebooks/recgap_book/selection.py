"""Rules for choosing between circuits that look only within the answer set, where Q looks.

Q counts the answers whose *margin* is positive. Most rules here are that count with its step smoothed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from recgap_core.circuits.circuit import Circuit
from recgap_core.runs.runner import Progress, Runner
from recgap_core.runs.scoring import OnTask
from recgap_core.runs.store import Record
from recgap_core.scoring.jobs import Job, list_jobs
from recgap_core.scoring.judge import Readout
from recgap_core.stable import digest
from recgap_core.tasks.task import Task

# Of the answer set's KL and the margin at each scored position. A new meaning needs a new name: names are in the key.
TERMS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "answer_kl": lambda kl, margin: kl,
    "smooth": lambda kl, margin: margin.sigmoid(),
    "sharp": lambda kl, margin: (4 * margin).sigmoid(),
    "hinge": lambda kl, margin: (1 - margin).relu(),
    "margin": lambda kl, margin: margin,
    "margin_squared": lambda kl, margin: margin.square(),
}


@dataclass
class Terms(OnTask[Job]):
    kind = "rules"
    circuits: Sequence[Circuit]

    def key(self, item: Job) -> str:
        return digest(item.key, *TERMS, *(circuit.key for circuit in self.circuits))

    def compute(self, items: list[Job], progress: Progress) -> list[Record]:
        kl, margin = torch.from_numpy(self.scorer(items[0], self.circuits, measure=within_answers)).double().unbind(1)
        return [
            Record({"means": torch.stack([term(kl, margin).mean(dim=1) for term in TERMS.values()], 1).numpy()}, {})
        ]


def answer_scores(task: Task, circuits: Sequence[Circuit], runner: Runner) -> pd.DataFrame:
    """The mean of each term for each circuit, on validation prompts under resampling."""
    jobs = list_jobs(task, [("validation", "resample")])
    means = [arrays["means"] for arrays, _ in runner.map(Terms(task, runner.device, circuits), jobs)]
    mean = np.average(means, axis=0, weights=[len(job.prompts) for job in jobs])
    return pd.DataFrame(mean, [circuit.name for circuit in circuits], list(TERMS))


def within_answers(run: Readout) -> Float[torch.Tensor, "circuit 2 row"]:
    """KL within the answer set, and the *margin*: the lead in logits of the answer that Q asks for."""
    logits, intact, answers = run.answer_logits, run.judge.intact.answer_logits.log_softmax(dim=2), run.judge.answers
    wanted = intact == intact.amax(dim=2, keepdim=True)
    if answers and answers.pooled:
        wanted = run.judge.sides[0] == (run.judge.intact.is_right[..., None] | answers.q_is_accuracy)
    kl = (intact.exp() * (intact - logits.log_softmax(dim=2))).sum(dim=2)
    right, wrong = (logits.masked_fill(side, -math.inf).amax(dim=2) for side in (~wanted, wanted))
    return torch.stack([kl.clamp_(min=0), right - wrong], dim=1)
