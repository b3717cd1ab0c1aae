"""A task, and how its prompts are drawn."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Int

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.formats.listing import Request
from recgap_core.circuits.formats.reading import read_listing
from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.models.config import Config
from recgap_core.stable import random_stream
from recgap_core.tasks.prompts import Answers, Prompts
lazy from recgap_core.models.model import Model

SPLITS = ("validation", "test", "bank", "discovery")
N_DONORS = 3
ROUND = 400  # prompts drawn at a time; fixed, so that a longer split begins with a shorter one

HERE = Path(__file__).parent
WORDS = {name: text.split() for name, text in tomllib.loads((HERE / "words.toml").read_text()).items()}

type Sampler = Callable[[np.random.RandomState, int], tuple[Int[np.ndarray, "prompt pos"], Answers]]


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """A model with its prompts. It has a `name`, a `graph` of edges, and perhaps a `reference` circuit."""

    name: str
    checkpoint: Checkpoint
    splits: dict[str, list[Prompts]]  # each lists its prompts by length
    reference: Circuit | None
    decode: Callable[[list[int]], str]
    decode_answer: Callable[[list[int]], str]
    is_replica: bool = False  # its model is one that we trained, in place of a published one
    path: Path | None = None  # of a user's prompts
    reading: str = ""  # what was read from a user's prompts, and what was left

    @property
    def graph(self) -> Graph:
        return Graph.of(self.checkpoint.config)

    def require_prompts(self, *splits: str) -> None:
        """In at least one of the splits."""
        if not any(self.splits[split] for split in splits):
            raise RecgapError(f"{self.name} has no prompts in the split {splits[0]!r}")

    def quote(self, prompts: Prompts) -> str:
        """The first of them, for a message."""
        return f"the prompt {self.decode(prompts.tokens[0].tolist())[:80]!r}"

    def __repr__(self) -> str:
        return f"<Task {self.name} on {self.checkpoint.name}>"


def draw_splits(name: str, sample: Sampler, n_prompts: int) -> dict[str, list[Prompts]]:
    """Independent draws without repeats, dealt in turn to the splits as a prompt and its donors."""
    stream, wanted = random_stream("prompts", name), n_prompts * len(SPLITS) * (1 + N_DONORS)
    rounds: list[tuple[np.ndarray, Answers]] = []
    first_seen: dict[bytes, int] = {}
    while len(first_seen) < wanted:
        n_before = len(first_seen)
        rounds.append(sample(stream, ROUND))
        for index, row in enumerate(rounds[-1][0], start=(len(rounds) - 1) * ROUND):
            first_seen.setdefault(row.tobytes(), index)
        if len(first_seen) - n_before < ROUND // 20:
            most = len(first_seen) * n_prompts // wanted
            raise RecgapError(f"{name} has too few distinct prompts for {n_prompts} a split; about {most} is the most")
    tokens = np.concatenate([drawn for drawn, _ in rounds])
    options, correct = (np.concatenate([getattr(a, part) for _, a in rounds]) for part in ("tokens", "correct"))
    dealt = np.array(list(islice(first_seen.values(), wanted))).reshape(n_prompts, len(SPLITS), 1 + N_DONORS)

    def prompts(own: Int[np.ndarray, " prompt"], donors: Int[np.ndarray, "prompt donor"]) -> Prompts:
        answers = replace(rounds[0][1], tokens=options[own], correct=correct[own])
        return Prompts(np.arange(n_prompts), tokens[own], tokens[donors], answers)

    return {split: [prompts(dealt[:, index, 0], dealt[:, index, 1:])] for index, split in enumerate(SPLITS)}


def first_is_correct(options: Int[np.ndarray, "prompt answer"]) -> Answers:
    """An answer set for the last position."""
    return Answers(options[:, None], np.broadcast_to(np.arange(options.shape[1]) == 0, options[:, None].shape))


def one_of(options: Int[np.ndarray, " answer"], labels: Int[np.ndarray, "prompt scored"]) -> Answers:
    """The same answer set everywhere, with one right token at each scored position."""
    return Answers(np.broadcast_to(options, (*labels.shape, len(options))), labels[..., None] == options)


def published_reference(task: str, model: str, config: Config) -> Circuit:
    graph = Graph.of(config)
    return read_listing(HERE / "references" / f"{task}.json", Request(model, graph)).circuit("reference", model, graph)


def accuracy(model: Model, tokens: Int[np.ndarray, "prompt pos"], answers: Answers) -> float:
    """How often, in percent, the intact model's top choice in the answer set is right."""
    stream = model.forward(model.place(tokens), n_scored=answers.tokens.shape[1])
    choice = np.take_along_axis(model.logits(stream).cpu().numpy(), answers.tokens, axis=2).argmax(axis=2)
    return 100 * float(np.take_along_axis(answers.correct, choice[..., None], axis=2).mean())


def checked(checkpoint: Checkpoint, sample: Sampler, least_accuracy: float) -> Checkpoint:
    """The checkpoint, refusing to load if it does not do its task, as it would not with a wrong token order."""

    def read() -> Model:
        model = checkpoint.read()
        tokens, answers = sample(random_stream("loading check"), 100)
        if model.b_U.numel() <= answers.tokens.max() or len(model.W_E) <= tokens.max():
            raise RecgapError(f"the model {checkpoint.name} has too small a vocabulary for its task")
        if (found := accuracy(model, tokens, answers)) < least_accuracy:
            raise RecgapError(
                f"the model {checkpoint.name} does not do its task: {found:.1f}% accurate, expected at least "
                f"{least_accuracy:g}%; these are other weights, or its tokens are in another order"
            )
        return model

    return replace(checkpoint, read=read)
