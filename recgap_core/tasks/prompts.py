"""Tokenized prompts, with their donors and answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from recgap_core.errors import RecgapError
from recgap_core.stable import digest

PAD = -1
type Tokens = Int[np.ndarray, "prompt pos"]


@dataclass(frozen=True, eq=False)
class Answers:
    """The answer set at each scored position. The scored positions are a prompt's last."""

    tokens: Int[np.ndarray, "prompt scored answer"]
    correct: Bool[np.ndarray, "prompt scored answer"]
    pooled: bool = False  # there are several right answers, and LD and PD pool each side
    q_is_accuracy: bool = False  # the paper's rule for Greater-Than: Q asks for a right answer, whatever the model's is
    tails: Int[np.ndarray, "prompt answer rest"] | None = None  # the tokens after each answer's first, and then PAD

    @classmethod
    def of(
        cls, candidates: Sequence[Sequence[tuple[int, ...]]], correct: Bool[np.ndarray, "prompt 1 answer"], pooled: bool
    ) -> Answers:
        """For the last position, from each prompt's answers of any lengths."""
        longest = max(len(answer) for row in candidates for answer in row)
        padded = np.array([[answer + (PAD,) * (longest - len(answer)) for answer in row] for row in candidates])
        return cls(padded[:, None, :, 0], correct, pooled, tails=padded[:, :, 1:] if longest > 1 else None)

    @cached_property
    def slots(self) -> Bool[np.ndarray, "answer rest"]:
        """Where any prompt's tail has a token. Each slot takes a position after the prompt, in its answer's branch."""
        return np.zeros((0, 0), bool) if self.tails is None else np.any(self.tails != PAD, axis=0)

    def __getitem__(self, rows: slice | np.ndarray) -> Answers:
        tails = None if self.tails is None else self.tails[rows]
        return replace(self, tokens=self.tokens[rows], correct=self.correct[rows], tails=tails)


@dataclass(frozen=True, eq=False)
class Prompts:
    """Prompts of one length, so that none is ever padded."""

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

    @property
    def branches(self) -> tuple[int, ...]:
        """How many tokens of each answer are appended. The model reads each branch as if it alone followed."""
        return tuple(self.answers.slots.sum(axis=1).tolist()) if self.answers else ()

    @property
    def run_length(self) -> int:
        return self.length + sum(self.branches)

    @property
    def n_read(self) -> int:
        """The last positions of a run that scores need."""
        return self.n_scored + sum(self.branches)

    def require_donors(self) -> None:
        if not self.donors.size:
            raise RecgapError("the prompts were read without donors, so they serve mean and zero ablation only")

    def with_branches(self, tokens: Tokens) -> Tokens:
        """The prompts, or their donors, followed by each answer but for its last token."""
        if not (answers := self.answers) or answers.tails is None:
            return tokens
        inputs = np.concatenate([answers.tokens[:, 0, :, None], answers.tails[:, :, :-1]], axis=2)
        return np.concatenate([tokens, inputs[:, answers.slots].clip(min=0)], axis=1)

    @cached_property
    def key(self) -> str:
        """Identifies the prompts and how they are judged, but not their donors."""
        answers = self.answers
        rule = "agreement" if answers and answers.pooled and not answers.q_is_accuracy else answers and answers.pooled
        judging: tuple[Any, ...] = (answers.tokens, answers.correct, rule) if answers else ()
        judging += () if not answers or answers.tails is None else ("tails", answers.tails)
        return digest(self.tokens, *judging, *(() if self.restorers is None else ("restorers", self.restorers)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> Prompts:
        answers = self.answers and self.answers[rows]
        restorers = None if self.restorers is None else self.restorers[rows]
        return Prompts(self.ids[rows], self.tokens[rows], self.donors[rows], answers, restorers)
