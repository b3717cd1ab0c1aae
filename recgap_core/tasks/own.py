"""A task from the user's own model and prompts."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from recgap_core.columns import Chosen, chosen_columns
from recgap_core.errors import RecgapError, about, note
from recgap_core.files import resolved
from recgap_core.models.checkpoint import decoder
from recgap_core.models.pretrained import open_model
from recgap_core.stable import random_stream
from recgap_core.tasks.examples import Example, Reader, TokenIds
from recgap_core.tasks.prompt_file import read_prompts
from recgap_core.tasks.prompts import Answers, Prompts
from recgap_core.tasks.task import N_DONORS, SPLITS, Task
lazy from recgap_core.tasks.foreign_ids import refuse_foreign_ids

DEALT_SPLITS = ("bank", "validation", "test")
UNSCORED = ("bank", "discovery")


def task_from_prompts(
    model: str | Path | Any,
    prompts: str | Path | pd.DataFrame,
    *,
    bos: bool = True,
    exact_text: bool = False,
    columns: str | Chosen | None = None,
    dtype: str = "float32",
) -> Task:
    """A task from a model (a hub name, a folder or a `TransformerBridge`) and prompts (a file or a DataFrame).

    Exactly one BOS is prepended, unless `bos` is false. `exact_text` accepts what is usually a slip: a prompt that
    ends in a space or looks like a list, an answer that continues the prompt's last word, or very unlikely token ids.
    `columns` says which column plays which role, as in `{"clean": "question", "corrupted": None}`. With the `dtype`
    "bfloat16", the blocks' matrices take half the memory, and scores are coarser.
    """
    path = resolved(prompts) if isinstance(prompts, str | os.PathLike) else None
    name, chosen = path.name if path else "prompts", chosen_columns(columns)
    with about(name):
        rows, read = read_prompts(path or prompts, chosen)  # type: ignore[arg-type]
    opened = open_model(model)
    if (first := opened.bos() if bos else ()) is None:
        raise RecgapError(f"the model {opened.checkpoint.name!r} has no BOS token; ask for none (--no-bos)")
    with about(name):
        reader = Reader(opened, first, exact_text)
        examples = reader.examples(rows)
        splits, given_as_ids = _split(examples), (any(map(reader.has_ids, rows.values())), "correct_idx" in read.used)
        if any(given_as_ids) and not exact_text:
            refuse_foreign_ids(opened, examples, *given_as_ids)
    note(reading := f"{name}: {len(examples):,} prompts{' with drawn donors' * ('corrupted' not in read.used)}; {read}")
    decode = decoder(opened.tokenizer)
    return Task(name, opened.checkpoint.in_dtype(dtype), splits, None, decode, decode, path=path, reading=reading)


def _split(examples: list[Example]) -> dict[str, list[Prompts]]:
    """No split takes a donor from another scored split. Without rows of its own, discovery has the bank's."""
    split_of = _assign(examples)
    members = {split: [example for example in examples if split_of[example.tokens] == split] for split in SPLITS}
    donors = {own: sorted(each for each, split in split_of.items() if split in (own, *UNSCORED)) for own in SPLITS}
    lengths = Counter(map(len, donors["discovery"]))
    banked = [each for each in members["bank"] if each.is_complete and (each.donor or lengths[len(each.tokens)] > 1)]
    members["discovery"] = members["discovery"] or banked
    members["bank"] = [replace(each, right=(), wrong=()) for each in members["bank"]]
    return {split: _grouped(members[split], None if split == "bank" else donors[split]) for split in SPLITS}


def _assign(examples: list[Example]) -> dict[TokenIds, str]:
    if examples[0].split is not None:
        split_of = {example.tokens: str(example.split) for example in reversed(examples)}
        for example in examples:
            if example.split != split_of[example.tokens]:
                raise RecgapError(
                    f"row {example.row}: this {example.split} prompt is in {split_of[example.tokens]} too"
                )
        return split_of
    distinct = sorted({example.tokens for example in examples})
    if len(distinct) < len(DEALT_SPLITS):
        raise RecgapError("validation, test and bank need three distinct prompts; add some, or a column 'split'")
    # Dealt from the longest down, starting with the bank, so that the bank has a mean for every position.
    order = sorted(random_stream("split").permutation(len(distinct)), key=lambda index: -len(distinct[index]))
    split_of = {distinct[index]: DEALT_SPLITS[turn % len(DEALT_SPLITS)] for turn, index in enumerate(order)}
    if not any(example.donor for example in examples):  # a length that the bank lacks can only donate within a split
        banked = {len(tokens) for tokens, split in split_of.items() if split == "bank"}
        split_of |= {tokens: "test" for tokens in distinct if len(tokens) not in banked}
    return split_of


def _grouped(examples: list[Example], donors: list[TokenIds] | None) -> list[Prompts]:
    """By length and by the number of answers, so that nothing is padded."""
    groups: dict[tuple[int, int, bool], list[Example]] = defaultdict(list)
    for example in examples:
        groups[len(example.tokens), len(example.right + example.wrong), len(example.right) > 1].append(example)

    def prompts(group: list[Example], length: int, n_answers: int, pooled: bool) -> Prompts:
        options = np.array([[example.right + example.wrong] for example in group], dtype=int)
        correct = np.arange(n_answers) < np.array([[[len(example.right)]] for example in group])
        return Prompts(
            np.array([example.id for example in group]),
            np.array([example.tokens for example in group]),
            np.empty((len(group), 0, length), dtype=int) if donors is None else _donors(group, donors),
            Answers(options, correct, pooled) if n_answers else None,
        )

    return [prompts(groups[shape], *shape) for shape in sorted(groups)]


def _donors(group: list[Example], candidates: list[TokenIds]) -> np.ndarray:
    """The corrupted prompt, or else draws from the other candidates of the same length."""
    if group[0].donor:
        return np.array([[example.donor] for example in group])
    length = len(group[0].tokens)
    pool = {tokens: index for index, tokens in enumerate(tokens for tokens in candidates if len(tokens) == length)}
    if len(pool) < 2:
        raise RecgapError(
            f"row {group[0].row}: no other prompt has {length} tokens in its split or the bank, so it has no donor; "
            "add such a prompt, or a column 'corrupted'"
        )
    offsets = [random_stream("donors", *example.tokens).randint(1, len(pool), size=N_DONORS) for example in group]
    own = np.array([[pool[example.tokens]] for example in group])
    return np.array(list(pool))[(own + offsets) % len(pool)]
