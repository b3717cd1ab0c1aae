"""Docstring (Heimersheim and Janiak 2023), on the published attention-only model or on our replica."""

from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from recgap_core.errors import RecgapError
from recgap_core.models.checkpoint import decoder
from recgap_core.models.published import open_attn_only
from recgap_core.models.saved import open_replica
from recgap_core.tasks.checking import checked
from recgap_core.tasks.prompts import Answers
from recgap_core.tasks.sampling import WORDS, Design, Sampler, first_is_correct
from recgap_core.tasks.task import Task, published_reference

BOS = "<|BOS|>"
TEMPLATE = (
    BOS + "\ndef {0}(self, {1}, {2}, {3}, {4}, {5}, {6}):\n"
    '    """{w[0]} {w[1]} {w[2]}\n\n'
    "    :param {3}: {w[3]} {w[4]}\n"
    "    :param {4}: {w[5]} {w[6]}\n"
    "    :param"
)
ANSWER, N_NAMES, N_FILLERS = 5, 7, 7
N_ABSENT = 8  # distractors that do not occur in the prompt
LEAST_ACCURACY = 30  # chance is 1 in 14


def docstring_task(name: str, n_prompts: int, weights_dir: Path | None, is_replica: bool = False) -> Task:
    checkpoint, tokenizer = (open_replica(name), word_tokenizer()) if is_replica else open_attn_only(weights_dir)
    sample = docstring_sampler(tokenizer)
    decode = decoder(tokenizer)
    splits = Design(sample).splits("docstring", n_prompts)
    reference = published_reference("docstring", checkpoint.name, checkpoint.config)
    return Task(name, checked(checkpoint, sample, LEAST_ACCURACY), splits, reference, decode, decode, is_replica)


def docstring_sampler(tokenizer: Tokenizer) -> Sampler:
    def ids(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False).ids

    names = np.array([word for word in WORDS["variables"] if len(ids(f" {word}")) == 1])
    fillers = [word for word in WORDS["filler"] if len(ids(f" {word}")) == len(ids(word)) == 1]
    if tokenizer.token_to_id(BOS) is None or min(len(names), len(fillers)) < N_NAMES + N_ABSENT:
        raise RecgapError(f"this is not the Docstring model's tokenizer: it lacks {BOS}, or splits common words")
    name_ids = np.array([ids(f" {name}")[0] for name in names])
    answer_set = [ANSWER, *(place for place in range(1, N_NAMES + N_ABSENT) if place != ANSWER)]

    def sample(stream: np.random.RandomState, n: int) -> tuple[np.ndarray, Answers]:
        drawn = stream.rand(n, len(names)).argsort(axis=1)[:, : N_NAMES + N_ABSENT]
        rows = zip(names[drawn].tolist(), stream.choice(fillers, (n, N_FILLERS)).tolist(), strict=True)
        tokens = np.array([ids(TEMPLATE.format(*row, w=words)) for row, words in rows])
        return tokens, first_is_correct(name_ids[drawn[:, answer_set]])

    return sample


def word_tokenizer() -> Tokenizer:
    """The replica's tokenizer: it cuts a prompt as the published one does, and knows only the task's own pieces."""
    pieces = pre_tokenizers.Split(Regex(r'<\|BOS\|>|\n+(   )?| ?\w+| """|\):| ?\S'), "isolated")
    name, filler = WORDS["variables"][0], WORDS["filler"][0]
    fixed = [piece for piece, _ in pieces.pre_tokenize_str(TEMPLATE.format(*[name] * N_NAMES, w=[filler] * N_FILLERS))]
    words = [f" {word}" for word in WORDS["variables"] + WORDS["filler"]] + WORDS["filler"]
    tokenizer = Tokenizer(models.WordLevel({piece: index for index, piece in enumerate(dict.fromkeys(fixed + words))}))
    tokenizer.pre_tokenizer, tokenizer.decoder = pieces, decoders.Fuse()
    return tokenizer
