"""A task from the user's own model and prompts."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from recgap_core.errors import RecgapError, require_known
from recgap_core.models.gpt2 import open_gpt2
from recgap_core.prompts import Prompts
from recgap_core.stable import random_stream
from recgap_core.tasks.prompt_file import COLUMNS, Rows, read_prompt_file
from recgap_core.tasks.task import N_DONORS, Task, first_is_correct

FILE_SPLITS = ("bank", "validation", "test")
Tokens = tuple[int, ...]


@dataclass(frozen=True)
class _Example:
    row: int
    tokens: Tokens
    donor: Tokens | None
    answers: Tokens | None
    split: str | None


def task_from_prompts(
    model: str | Path, prompts: str | Path | pd.DataFrame, *, bos: bool = True, exact_text: bool = False
) -> Task:
    """A task from a model (a hub name or a folder) and a table of prompts (a file, or a DataFrame of strings).

    Exactly one BOS is prepended, unless `bos` is false. `exact_text` accepts spacing that is usually a slip: a prompt
    that ends in a space, or an answer that continues the prompt's last word.
    """
    if isinstance(prompts, pd.DataFrame):
        name, records = (
            "prompts",
            prompts.rename(columns=lambda column: str(column).strip().lower()).fillna("").to_dict("records"),
        )
        rows = {number: {str(key): str(cell) for key, cell in record.items()} for number, record in enumerate(records)}
    else:
        name, rows = Path(prompts).name, read_prompt_file(Path(prompts))
    checkpoint, tokenizer, bos_token = open_gpt2(str(model))
    reader = _Reader(tokenizer, (bos_token,) if bos else (), checkpoint.config.n_ctx, exact_text)
    try:
        splits = _split(_read_examples(rows, reader))
    except RecgapError as error:
        raise RecgapError(f"{name}: {error}") from error
    decode = partial(tokenizer.decode, skip_special_tokens=False)
    return Task(name, checkpoint, splits, None, decode, decode)


@dataclass(frozen=True)
class _Reader:
    tokenizer: Tokenizer
    bos: Tokens
    n_ctx: int
    exact_text: bool

    def example(self, number: int, row: dict[str, str]) -> _Example:
        tokens = self._prompt(row["clean"])
        donor = self._prompt(row["corrupted"]) if "corrupted" in row else None
        if donor and len(donor) != len(tokens):
            raise RecgapError(
                f"the clean prompt has {len(tokens)} tokens and the corrupted one {len(donor)}; they must be equal"
            )
        answers = tuple(self._answer(row["clean"], row[column]) for column in ("correct", "incorrect") if column in row)
        if len(set(answers)) < len(answers):
            raise RecgapError(f"the correct and the incorrect answer are both {row['correct']!r}")
        split = row["split"].strip().lower() if "split" in row else None
        if split is not None:
            require_known("split", split, FILE_SPLITS)
        return _Example(number, tokens, donor, answers or None, split)

    def _prompt(self, text: str) -> Tokens:
        if re.search(r"\S $", text) and not self.exact_text:
            raise RecgapError(
                "the prompt ends in a space, which belongs to the answer; remove it, or ask for exact text"
            )
        tokens = self._encode(text)
        while self.bos and tokens[:1] == self.bos:
            tokens = tokens[1:]
        if len(tokens := self.bos + tokens) > self.n_ctx:
            raise RecgapError(f"the prompt has {len(tokens)} tokens, and the model reads at most {self.n_ctx}")
        return tokens

    def _answer(self, prompt: str, answer: str) -> int:
        if re.search(r"[a-z,.;:!?]\Z", prompt) and answer[0].isalnum() and not self.exact_text:
            raise RecgapError(
                f"the answer {answer!r} would join the prompt as {prompt[-8:] + answer!r}; "
                f"write {' ' + answer!r} with its space, or ask for exact text"
            )
        if len(tokens := self._encode(answer)) != 1:
            raise RecgapError(f"the answer {answer!r} is {len(tokens)} tokens, and must be one")
        return tokens[0]

    def _encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False).ids)


def _read_examples(rows: Rows, reader: _Reader) -> list[_Example]:
    columns = [column for column in COLUMNS if any(row.get(column) for row in rows.values())]
    if "clean" not in columns:
        raise RecgapError("there are no prompts in a column 'clean'")
    if ("correct" in columns) != ("incorrect" in columns):
        raise RecgapError("give both of the columns 'correct' and 'incorrect', or neither")
    examples = []
    for number, row in rows.items():
        # The bank is never scored, so its rows need only a prompt.
        wanted = ["clean", "split"] if row.get("split", "").strip().lower() == "bank" else columns
        try:
            if empty := [column for column in wanted if not row.get(column)]:
                raise RecgapError(f"the cell {empty[0]!r} is empty")
            examples.append(reader.example(number, {column: row[column] for column in wanted}))
        except RecgapError as error:
            raise RecgapError(f"row {number}: {error}") from error
    return examples


def _split(examples: list[_Example]) -> dict[str, list[Prompts]]:
    distinct = sorted({example.tokens for example in examples})
    if examples[0].split is None:
        if len(distinct) < len(FILE_SPLITS):
            raise RecgapError("validation, test and bank need three distinct prompts; add some, or a column 'split'")
        # Dealt from the longest down, starting with the bank, so that the bank has a mean for every position.
        order = sorted(random_stream("split").permutation(len(distinct)), key=lambda index: -len(distinct[index]))
        split_of = {distinct[index]: FILE_SPLITS[turn % len(FILE_SPLITS)] for turn, index in enumerate(order)}
    else:
        split_of = {example.tokens: str(example.split) for example in reversed(examples)}
    groups: dict[tuple[str, int], list[_Example]] = defaultdict(list)
    for example in examples:
        if example.split not in (None, split_of[example.tokens]):
            raise RecgapError(f"row {example.row}: this {example.split} prompt is in {split_of[example.tokens]} too")
        groups[split_of[example.tokens], len(example.tokens)].append(example)
    splits: dict[str, list[Prompts]] = {split: [] for split in FILE_SPLITS}
    for (split, length), group in sorted(groups.items()):
        pool = {tokens: index for index, tokens in enumerate(tokens for tokens in distinct if len(tokens) == length)}
        donors = np.empty((len(group), 0, length), dtype=int) if split == "bank" else _donors(group, pool)
        answers = first_is_correct(np.array([example.answers for example in group])) if group[0].answers else None
        rows, tokens = np.array([example.row for example in group]), np.array([example.tokens for example in group])
        splits[split].append(Prompts(rows, tokens, donors, answers))
    return splits


def _donors(group: list[_Example], pool: dict[Tokens, int]) -> np.ndarray:
    """The corrupted prompt, or else draws from the file's other prompts of the same length."""
    if group[0].donor:
        return np.array([[example.donor] for example in group])
    if len(pool) < 2:
        raise RecgapError(
            f"row {group[0].row}: no other prompt has {len(group[0].tokens)} tokens, so it has no donor; "
            "add such a prompt, or a column 'corrupted'"
        )
    offsets = [random_stream("donors", *example.tokens).randint(1, len(pool), size=N_DONORS) for example in group]
    own = np.array([[pool[example.tokens]] for example in group])
    return np.array(list(pool))[(own + offsets) % len(pool)]
