"""Scores as means over blocks of prompts: enough for paired intervals, in a fiftieth of the space."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, product
from typing import Any

import numpy as np
from jaxtyping import Float

from recgap_core.circuits.circuit import Circuit
from recgap_core.runs.runner import Progress, Runner
from recgap_core.runs.scoring import Scoring
from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.scoring.jobs import PROTOCOL, Job
from recgap_core.scoring.metrics import Q
from recgap_core.stable import digest
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task

TIMES_ON_A_GPU = 4  # as many prompts at once as a CPU records
type Means = Float[np.ndarray, "circuit metric block"]  # Q is in percent


@dataclass(frozen=True, eq=False)
class Round:
    """Prompts under one intervention. The blocks follow their ids."""

    key: str
    prompts: list[Prompts]
    intervention: str
    block: int

    @classmethod
    def of(cls, task: Task, prompts: list[Prompts], intervention: str, block: int) -> Round:
        draws = INTERVENTIONS[intervention].draws
        parts: list[Any] = [*(each.key, each.ids, *sum(draws(task, each), [])) for each in prompts]
        key = digest("blocks", PROTOCOL, task.checkpoint.identity, intervention, block, *parts)
        return cls(key, prompts, intervention, block)


class BlockScoring(Scoring):
    def compute(self, items: list[Any], progress: Progress) -> Any:
        own, circuits, model = items[0][0], [circuit for _, circuit in items], self.scorer.model
        values = []
        for prompts in own.prompts:
            size = model.config.recorded_prompts(prompts.length) * (1 if model.W_E.is_cpu else TIMES_ON_A_GPU)
            for rows in np.array_split(np.arange(len(prompts)), -(-len(prompts) // size)):
                part = prompts[rows]
                donors = range(len(INTERVENTIONS[own.intervention].draws(self.task, part)))
                jobs = [Job(digest(own.key, part.ids, each), "fresh", part, own.intervention, each) for each in donors]
                values.append(np.mean([self.scorer(job, circuits) for job in jobs], axis=0))
                progress(len(part) * len(circuits))
        in_order = np.concatenate(values, axis=2)[..., np.concatenate([each.ids for each in own.prompts]).argsort()]
        return in_order.reshape(*in_order.shape[:2], -1, own.block).mean(axis=3, dtype=float).astype(np.float32)

    def steps(self, items: list[Any]) -> int:
        return sum(len(prompts) for own, _ in items for prompts in own.prompts)


def block_means(task: Task, circuits: Sequence[Circuit], rounds: Sequence[Round], runner: Runner) -> Means:
    passes: list[Any] = list(product(rounds, circuits))  # a round stands in for a job
    rows = runner.map(runner.reusing(BlockScoring(task, runner.device)), passes)
    means = np.concatenate([np.stack(part) for part in batched(rows, len(circuits), strict=True)], axis=2, dtype=float)
    means[:, Q] = np.round(100 * means[:, Q], 4)  # so that equal counts are equal
    return means
