"""How a built-in task's prompts and donors are drawn."""

import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Int

from recgap_core.errors import RecgapError
from recgap_core.stable import random_stream
from recgap_core.tasks.prompts import Answers, Prompts, Tokens
from recgap_core.tasks.task import N_DONORS, SPLITS

ROUND = 400  # prompts drawn at a time; fixed, so that a longer draw begins with a shorter one
WORDS = {name: text.split() for name, text in tomllib.loads(Path(__file__).with_name("words.toml").read_text()).items()}

type Sampler = Callable[[np.random.RandomState, int], tuple[Tokens, Answers]]


@dataclass(frozen=True)
class Design:
    """Prompts of one length. A donor is another such prompt, unless `donate` makes it from its recipient."""

    sample: Sampler
    donate: Callable[[np.random.RandomState, Tokens], Tokens] | None = None
    n_donors: int = N_DONORS
    sample_fresh: Sampler | None = None  # from more words than the splits have

    def splits(self, name: str, n_prompts: int) -> dict[str, list[Prompts]]:
        """Independent draws without repeats, dealt in turn to the splits as a prompt and its donors."""
        hand = 1 if self.donate else 1 + N_DONORS
        tokens, answers = _distinct(self.sample, ("prompts", name), n_prompts, len(SPLITS) * hand)
        dealt = np.arange(len(tokens)).reshape(n_prompts, len(SPLITS), hand).swapaxes(0, 1)

        def prompts(split: str, rows: Int[np.ndarray, "prompt hand"]) -> Prompts:
            own, donors = tokens[rows[:, 0]], tokens[rows[:, 1:]]
            if self.donate:
                streams = (random_stream("donors", name, split, donor) for donor in range(self.n_donors))
                donors = np.stack([self.donate(stream, own) for stream in streams], axis=1)
            return Prompts(np.arange(n_prompts), own, donors, answers[rows[:, 0]])

        return {split: [prompts(split, rows)] for split, rows in zip(SPLITS, dealt, strict=True)}

    def fresh(self, name: str, splits: dict[str, list[Prompts]], n_prompts: int) -> Prompts:
        """Distinct prompts that no split has, with one donor each."""
        sample, stream = self.sample_fresh or self.sample, random_stream("fresh donors", name)
        taken = (row.tobytes() for (prompts,) in splits.values() for row in prompts.tokens)
        tokens, answers = _distinct(sample, ("fresh prompts", name), n_prompts, taken=taken)
        if self.donate:
            donors = self.donate(stream, tokens)
        else:
            donors = np.concatenate([sample(stream, ROUND)[0] for _ in range(0, n_prompts, ROUND)])[:n_prompts]
        return Prompts(np.arange(n_prompts), tokens, donors[:, None], answers)


def _distinct(
    sample: Sampler, labels: tuple[str, str], n_prompts: int, times: int = 1, taken: Iterable[bytes] = ()
) -> tuple[Tokens, Answers]:
    stream, first_seen = random_stream(*labels), dict.fromkeys(taken, -1)
    rounds, n_taken = list[tuple[Tokens, Answers]](), len(first_seen)
    while (n_before := len(first_seen)) - n_taken < n_prompts * times:
        rounds.append(sample(stream, ROUND))
        for index, row in enumerate(rounds[-1][0], start=(len(rounds) - 1) * ROUND):
            first_seen.setdefault(row.tobytes(), index)
        if len(first_seen) - n_before < ROUND // 20:
            most = (len(first_seen) - n_taken) // times
            raise RecgapError(f"{labels[1]} has too few distinct prompts for {n_prompts}; about {most} is the most")
    rows = list(islice(first_seen.values(), n_taken, n_taken + n_prompts * times))
    options, correct = (np.concatenate([getattr(a, part) for _, a in rounds])[rows] for part in ("tokens", "correct"))
    return np.concatenate([drawn for drawn, _ in rounds])[rows], replace(rounds[0][1], tokens=options, correct=correct)


def first_is_correct(options: Int[np.ndarray, "prompt answer"]) -> Answers:
    """An answer set for the last position."""
    return Answers(options[:, None], np.broadcast_to(np.arange(options.shape[1]) == 0, options[:, None].shape))


def one_of(options: Int[np.ndarray, " answer"], labels: Int[np.ndarray, "prompt scored"]) -> Answers:
    """The same answer set everywhere, with one right token at each scored position."""
    return Answers(np.broadcast_to(options, (*labels.shape, len(options))), labels[..., None] == options)
