"""What a discovery method is given."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from recgap_core.circuits.graph import Graph, Unit
from recgap_core.discovery.finding import Journal
from recgap_core.engine.gradients import Loss
from recgap_core.engine.resampled import Resampled
from recgap_core.errors import RecgapError
from recgap_core.models.model import Model
from recgap_core.scoring.judge import Judge, Readout
from recgap_core.scoring.metrics import METRICS, Metric
from recgap_core.scoring.own_metrics import OwnMetric, own_metric
from recgap_core.tasks.prompts import Prompts


@dataclass(frozen=True)
class Problem:
    """Find `size` components on some prompts, each with one donor."""

    model: Model
    prompts: list[Prompts]
    unit: Unit
    size: int
    seed: int
    objective: str | OwnMetric
    journal: Journal = field(default_factory=Journal)
    report: Callable[[str, int, int], object] = lambda step, done, total: None

    @property
    def graph(self) -> Graph:
        return Graph.of(self.model.config)

    @property
    def n_prompts(self) -> int:
        return sum(map(len, self.prompts))

    @property
    def sources(self) -> list[int]:
        """Those that a circuit of heads, or of nodes, chooses among."""
        return self.graph.unit_sources(self.unit)

    @property
    def metric(self) -> Metric:
        return METRICS[self.objective] if isinstance(self.objective, str) else own_metric("objective", self.objective)

    def batches(self, most_prompts: Callable[[Prompts], int]) -> Iterator[Prompts]:
        """Of even sizes within each length."""
        for prompts in self.prompts:
            n_batches = math.ceil(len(prompts) / max(1, most_prompts(prompts)))
            yield from (prompts[rows] for rows in np.array_split(np.arange(len(prompts)), n_batches))

    def prepare(self, batch: Prompts, capped_in: float | None = None) -> tuple[Resampled, Loss]:
        """The donors' run, and the objective as a loss."""
        return self.resampled(batch), self.loss(Judge(self.judging_model, batch), capped_in)

    def resampled(self, batch: Prompts) -> Resampled:
        tokens, donors = (self.model.place(batch.with_branches(ids)) for ids in (batch.tokens, batch.donors[:, 0]))
        return Resampled.of(self.model.branched(batch.length, batch.branches), tokens, donors, batch.n_read)

    def loss(self, judge: Judge, capped_in: float | None = None) -> Loss:
        """Summed over the prompts. Capped, it is how far each falls short of the intact model, in these units."""
        metric = self.metric

        def loss(streams: Tensor) -> Tensor:
            losses = -metric.sign * metric.measure(readout(judge, streams))
            if capped_in:
                losses = (losses + metric.sign * metric.measure(judge.intact)).relu() / capped_in
            return losses.sum(dim=1) / judge.prompts.n_scored

        return loss

    def typical_value(self) -> float:
        """The objective's mean magnitude in the intact model."""
        judges = (Judge(self.judging_model, batch) for batch in self.batches(lambda each: 1000 // each.run_length))
        return float(torch.cat([self.metric.measure(judge.intact)[0] for judge in judges]).abs().mean())

    @cached_property
    def judging_model(self) -> Model:
        """A toy model can be so sure of its few classes that an edge's effect on KL is below float32's resolution."""
        return self.model.to(torch.float64) if len(self.model.vocabulary_tiles) == 1 else self.model


def readout(judge: Judge, streams: Float[Tensor, "circuit prompt read d_model"]) -> Readout:
    return Readout(judge, streams.to(judge.model.device).to(judge.model.W_U.dtype))


def require_finite(values: np.ndarray | list[float]) -> None:
    if not np.isfinite(values).all():
        raise RecgapError("the run gave NaN or infinity; check the model's weights, or lower the learning rate")
