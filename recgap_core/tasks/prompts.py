"""Tokenized prompts, with their donors and answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from recgap_core.stable import digest

type Tokens = Int[np.ndarray, "prompt pos"]


@dataclass(frozen=True, eq=False)
class Answers:
    """The answer set at each scored position. The scored positions are a prompt's last."""

    tokens: Int[np.ndarray, "prompt scored answer"]
    correct: Bool[np.ndarray, "prompt scored answer"]
    pooled: bool = False  # there are several right answers, and LD and PD pool each side
    q_is_accuracy: bool = False  # the paper's rule for Greater-Than: Q asks for a right answer, whatever the model's is

    def __getitem__(self, rows: slice | np.ndarray) -> Answers:
        return replace(self, tokens=self.tokens[rows], correct=self.correct[rows])


@dataclass(frozen=True, eq=False)
class Prompts:
    """Prompts of one length, so that nothing is ever padded."""

    ids: Int[np.ndarray, " prompt"]
    tokens: Int[np.ndarray, "prompt pos"]
    donors: Int[np.ndarray, "prompt donor pos"]
    answers: Answers | None  # None: the last position is scored, over the whole vocabulary
    restorers: Int[np.ndarray, "prompt pos"] | None = None  # whose run restored edges read, if not the prompts' own

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    @property
    def n_scored(self) -> int:
        return self.answers.tokens.shape[1] if self.answers else 1

    @cached_property
    def key(self) -> str:
        """Identifies the prompts and how they are judged, but not their donors."""
        answers = self.answers
        rule = "agreement" if answers and answers.pooled and not answers.q_is_accuracy else answers and answers.pooled
        judging: tuple[Any, ...] = (answers.tokens, answers.correct, rule) if answers else ()
        return digest(self.tokens, *judging, *(() if self.restorers is None else ("restorers", self.restorers)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> Prompts:
        answers = self.answers and self.answers[rows]
        restorers = None if self.restorers is None else self.restorers[rows]
        return Prompts(self.ids[rows], self.tokens[rows], self.donors[rows], answers, restorers)
