"""A user's function of the logits, as a metric.

Nothing can tell whether a function, with all that it reads, is still the same. So its results are never stored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
lazy import torch
lazy from torch import Tensor

from recgap_core.errors import RecgapError
from recgap_core.scoring.metrics import ByRow, Metric
lazy from recgap_core.scoring.judge import Readout

# Aliases, or the dataclass would import torch.
type Logits = Float[Tensor, "prompt scored vocab"]
type TokenIds = Int[Tensor, "prompt pos"]
type AnswerIds = Int[Tensor, "prompt scored answer"]
type Marks = Bool[Tensor, "prompt scored answer"]
type OwnMetric = Callable[[Logits, Batch], Float[Tensor, " prompt"]]


@dataclass(frozen=True)
class Batch:
    """Equally long prompts, as your own metric gets them beside a circuit's logits."""

    prompt: Int[np.ndarray, " prompt"]  # their numbers, as in the per-prompt table
    tokens: TokenIds
    intact_logits: Logits
    answers: AnswerIds | None  # each answer's first token
    correct: Marks | None


def own_metric(name: str, function: OwnMetric) -> Metric:
    if not callable(function):
        raise RecgapError(f"the metric {name!r} must be a function of the logits and a batch, not {function!r}")
    return Metric(partial(_measure, name, function))


def _measure(name: str, function: OwnMetric, run: Readout) -> ByRow:
    prompts, place = run.judge.prompts, run.model.place
    shape, answers = (len(prompts), prompts.n_scored), prompts.answers

    def value(rows: Float[Tensor, "row d_model"]) -> Float[Tensor, " prompt"]:
        # Copies, so that a function that works in place changes no other score.
        intact = run.judge.intact.logits[0].unflatten(0, shape).clone()
        sets: Any = map(place, (answers.tokens, answers.correct)) if answers else (None, None)
        batch = Batch(prompts.ids.copy(), place(prompts.tokens), intact, *sets)
        result = function(run.model.unembed(rows).unflatten(0, shape), batch)
        if not isinstance(result, Tensor) or result.shape != shape[:1]:
            found = f"the shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise RecgapError(f"the metric {name!r} must give a tensor of shape {shape[:1]}, by prompt, not {found}")
        if rows.requires_grad and not result.requires_grad:
            raise RecgapError(f"the metric {name!r} has no gradient; of the methods, only acdc does without")
        return result.to(rows)

    return torch.stack(list(map(value, run.rows))).repeat_interleave(prompts.n_scored, dim=1)
