"""IOI, Greater-Than and Acronym, on GPT-2 small."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from string import ascii_uppercase

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from recgap_core.models.checkpoint import decoder
from recgap_core.models.pretrained import LanguageModel, open_model
from recgap_core.tasks.prompts import Answers
from recgap_core.tasks.task import WORDS, Sampler, Task, draw_splits, first_is_correct, one_of, published_reference


@cache  # opening hashes the weights
def _gpt2() -> LanguageModel:
    return open_model("gpt2")


def gpt2_task(name: str, n_prompts: int, weights_dir: Path | None) -> Task:
    gpt2 = _gpt2()
    checkpoint, decode = gpt2.checkpoint, decoder(gpt2.tokenizer)
    splits = draw_splits(name, SAMPLERS[name](gpt2.tokenizer), n_prompts)
    return Task(name, checkpoint, splits, published_reference(name, checkpoint.name, checkpoint.config), decode, decode)


def encode(tokenizer: Tokenizer, texts: list[str]) -> Int[np.ndarray, "text pos"]:
    """Texts that all have the same number of tokens."""
    return np.array([encoding.ids for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)])


def ioi(tokenizer: Tokenizer) -> Sampler:
    def sample(stream: np.random.RandomState, n: int) -> tuple[np.ndarray, Answers]:
        pairs = [stream.choice(WORDS["names"], 2, replace=False) for _ in range(n)]
        scenes = zip(pairs, stream.choice(WORDS["places"], n), stream.choice(WORDS["objects"], n), strict=True)
        texts = [f"Then, {a} and {b} went to the {place}. {b} gave a {thing} to" for (a, b), place, thing in scenes]
        return encode(tokenizer, texts), first_is_correct(encode(tokenizer, [f" {a} {b}" for a, b in pairs]))

    return sample


def greater_than(tokenizer: Tokenizer) -> Sampler:
    endings = encode(tokenizer, [f"{ending:02}" for ending in range(100)])[:, 0]
    years = [
        year
        for year in range(1100, 1800)
        if 2 <= year % 100 <= 98 and tokenizer.encode(f" {year}").tokens == [f"Ġ{year // 100}", f"{year % 100:02}"]
    ]

    def sample(stream: np.random.RandomState, n: int) -> tuple[np.ndarray, Answers]:
        events, starts = stream.choice(WORDS["events"], n), stream.choice(years, n)
        texts = [
            f"The {event} lasted from the year {start} to the year {start // 100}"
            for event, start in zip(events, starts, strict=True)
        ]
        later = np.arange(100) > starts[:, None, None] % 100
        return encode(tokenizer, texts), Answers(
            np.broadcast_to(endings, later.shape), later, pooled=True, q_is_accuracy=True
        )

    return sample


def acronym(tokenizer: Tokenizer) -> Sampler:
    letters = encode(tokenizer, list(ascii_uppercase))[:, 0]

    @cache
    def splits_into_letters(initials: str) -> bool:
        return tokenizer.encode(initials).tokens == list(initials)

    def sample(stream: np.random.RandomState, n: int) -> tuple[np.ndarray, Answers]:
        texts: list[str] = []
        while len(texts) < n:
            for words in stream.choice(WORDS["acronym_words"], (n, 3)).tolist():
                initials = "".join(word[0] for word in words)
                if len(set(words)) == 3 and splits_into_letters(initials):
                    texts.append(f"<|endoftext|>The {' '.join(words)} ({initials}")
        tokens = encode(tokenizer, texts[:n])
        return tokens[:, :-1], one_of(letters, tokens[:, -3:])

    return sample


SAMPLERS: dict[str, Callable[[Tokenizer], Sampler]] = {"ioi": ioi, "greater-than": greater_than, "acronym": acronym}
