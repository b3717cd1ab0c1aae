"""What a discovery method is given, and what it gives back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from recgap_core.circuits import Unit
from recgap_core.engine.gradients import Loss
from recgap_core.engine.resampled import Resampled
from recgap_core.graph import Graph
from recgap_core.metrics import Judge
from recgap_core.models.model import Model
from recgap_core.prompts import Prompts

NO_GRADIENT = "the objective has no gradient on these prompts: no edge changes it"
type Scores = Float[np.ndarray, " component"]  # over the graph's edges or heads; NaN if never measured


@dataclass(frozen=True)
class Finding:
    scores: Scores
    details: dict[str, Any] = field(default_factory=dict)  # how the run went, as JSON


@dataclass
class Journal:
    """A long run's state so far, and what keeps it. A method resumes from `arrays` if there are any."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    save: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Problem:
    """Find `size` components on some prompts, each with one donor."""

    model: Model
    prompts: list[Prompts]
    unit: Unit
    size: int
    seed: int
    objective: str
    journal: Journal = field(default_factory=Journal)
    report: Callable[[str, int, int], object] = lambda step, done, total: None

    @property
    def graph(self) -> Graph:
        return Graph.of(self.model.config)

    @property
    def n_prompts(self) -> int:
        return sum(map(len, self.prompts))

    @property
    def head_sources(self) -> list[int]:
        return [node.source for node in self.graph.nodes if node.head is not None]

    def batches(self, most_prompts: Callable[[Prompts], int]) -> Iterator[Prompts]:
        """Of even sizes within each length."""
        for prompts in self.prompts:
            n_batches = math.ceil(len(prompts) / max(1, most_prompts(prompts)))
            yield from (prompts[rows] for rows in np.array_split(np.arange(len(prompts)), n_batches))

    def prepare(self, batch: Prompts) -> tuple[Resampled, Loss]:
        """The donors' run, and the loss summed over the batch."""
        tokens, donors = (torch.tensor(ids, device=self.model.device) for ids in (batch.tokens, batch.donors[:, 0]))
        run = Resampled.of(self.model, tokens, donors, batch.n_scored)
        judge = Judge(self._judging_model, batch)
        return run, lambda streams: judge.loss(self.objective, streams.to(judge.model.W_U.dtype))

    @cached_property
    def _judging_model(self) -> Model:
        """A toy model can be so sure of its few classes that an edge's effect on KL is below float32's resolution."""
        return self.model.to(torch.float64) if len(self.model.vocabulary_tiles) == 1 else self.model
