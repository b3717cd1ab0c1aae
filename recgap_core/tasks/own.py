"""A task from the user's own model and prompts."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from recgap_core.columns import Chosen, chosen_columns
from recgap_core.errors import BadRows, RecgapError, about, note
from recgap_core.files import as_csv, atomic, refuse_overwriting, resolved
from recgap_core.models.checkpoint import decoder
from recgap_core.models.pretrained import open_model
from recgap_core.stable import random_stream
from recgap_core.tasks.examples import NO_DONORS, Example, Reader, TokenIds
from recgap_core.tasks.prompt_file import HELD_OUT, has_bare_words, read_prompts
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
    revision: str | None = None,
    drop_bad_rows: bool | str | Path = False,
    donors: bool = True,
) -> Task:
    """A task from a model (a hub name, a folder or a `TransformerBridge`) and prompts (a file or a DataFrame).

    Exactly one BOS is prepended, unless `bos` is false. `exact_text` accepts what is usually a slip: a prompt that
    ends in a space or looks like a list, an answer that continues the prompt's last word, or very unlikely token ids.
    `columns` says which column plays which role, as in `{"clean": "question", "corrupted": None}`. With the `dtype`
    "bfloat16", the blocks' matrices take half the memory, and scores are coarser. `revision` is a branch, tag or commit
    on the hub.

    One error names every bad row. `drop_bad_rows` goes on without them, and if it is a path, lists them in a CSV there.
    Without `donors`, the task serves mean and zero ablation only, and no row is bad for its donor.
    """
    path = resolved(prompts) if isinstance(prompts, str | os.PathLike) else None
    name, chosen, bad = path.name if path else "prompts", chosen_columns(columns), BadRows()
    with about(name):
        rows, read = read_prompts(path or prompts, chosen, bad)  # type: ignore[arg-type]
    opened = open_model(model, revision)
    if (first := opened.bos() if bos else ()) is None:
        raise RecgapError(f"the model {opened.checkpoint.name!r} has no BOS token; ask for none (--no-bos)")
    with about(name):
        reader = Reader(opened, first, exact_text, donors, has_bare_words(rows, read))
        draws_donors, draws_wrong = "corrupted" not in read.used, sum("correct" in role for role in read.used) == 1
        splits = _split(examples := reader.examples(rows, draws_wrong, bad), donors, draws_donors, bad)
        _refuse_or_list(bad, len(rows.keys() | bad.rows), drop_bad_rows, path)
        if len({example.tokens for example in examples}) < len(DEALT_SPLITS) and "split" not in read.used:
            advice = f"add some, or a column 'split'\n{bad}".strip()
            raise RecgapError(f"validation, test and bank need three distinct prompts; {advice}")
        if reader.given_as_ids and not exact_text:
            refuse_foreign_ids(opened, examples, reader.given_as_ids)
    drawn = " and ".join(["donors"] * (donors and draws_donors) + ["wrong answers"] * draws_wrong)
    reading = f"{name}: {len(rows.keys() - bad.rows):,} prompts{f' with drawn {drawn}' * bool(drawn)}; {read}"
    reading += "; put a space before the answers" * bool(reader.spaced)
    note(reading := reading + f"; dropped {len(bad.rows):,} of the rows:\n{bad}" * bool(bad.rows))
    decode = decoder(opened.tokenizer)
    return Task(name, opened.checkpoint.in_dtype(dtype), splits, None, decode, decode, path=path, reading=reading)


def _refuse_or_list(bad: BadRows, n_rows: int, drop: bool | str | Path, source: Path | None) -> None:
    if len(bad.rows) == n_rows:
        raise RecgapError(f"no row can be used:\n{bad}")
    if bad.rows and not drop:
        raise RecgapError(
            f"{len(bad.rows):,} of {n_rows:,} rows cannot be used; mend them, or go on without them with "
            f"--drop-bad-rows:\n{bad}"
        )
    if isinstance(drop, str | os.PathLike):
        refuse_overwriting([path := resolved(drop)], [source])
        faults = sorted(fault for messages in bad.by_cause.values() for fault in messages.items())
        with atomic(path) as scratch:
            scratch.write_text(as_csv(pd.DataFrame(faults, columns=["row", "cause"])), "utf-8")


def _split(examples: list[Example], has_donors: bool, draws_donors: bool, bad: BadRows) -> dict[str, list[Prompts]]:
    """No split takes a donor from another scored split. Without rows of its own, discovery has the bank's."""
    split_of = _assign(examples, draws_donors, bad)
    members: dict[str, list[Example]] = {split: [] for split in SPLITS}
    for example in examples:
        members[split_of[example.tokens]] += [example] * (example.row not in bad.rows)
    members["discovery"] = members["discovery"] or [each for each in members["bank"] if each.is_complete]
    members["bank"] = [replace(each, right=(), wrong=(), donors=()) for each in members["bank"]]

    def with_drawn_donors(split: str) -> list[Example]:
        by_length = defaultdict[int, list[TokenIds]](list)
        for tokens in sorted(tokens for tokens, own in split_of.items() if own in (split, *UNSCORED)):
            by_length[len(tokens)].append(tokens)
        drawn = []
        for example in members[split]:
            # A bank row is of use without a donor.
            with (BadRows() if split_of[example.tokens] == "bank" else bad).checking(example.row):
                drawn.append(replace(example, donors=_drawn_donors(example.tokens, by_length[len(example.tokens)])))
        return drawn

    if has_donors and draws_donors:
        members |= {split: with_drawn_donors(split) for split in SPLITS if split != "bank"}
    return {split: _grouped(members[split]) for split in SPLITS}


def _assign(examples: list[Example], draws_donors: bool, bad: BadRows) -> dict[TokenIds, str]:
    if any(example.split for example in examples):
        split_of = {example.tokens: str(example.split) for example in reversed(examples)}
        for example in examples:
            with bad.checking(example.row):
                if example.split != split_of[example.tokens]:
                    raise RecgapError(f"this {example.split} prompt is in {split_of[example.tokens]} too")
        lacking = [split for split in DEALT_SPLITS[1:] if split not in split_of.values()] or ["validation"]
        return split_of | _dealt([tokens for tokens, split in split_of.items() if split == HELD_OUT], lacking)
    split_of = _dealt({example.tokens for example in examples}, DEALT_SPLITS)
    if draws_donors:  # a length that the bank lacks can only donate within a split
        banked = {len(tokens) for tokens, split in split_of.items() if split == "bank"}
        split_of |= {tokens: "test" for tokens in split_of if len(tokens) not in banked}
    return split_of


def _dealt(prompts: Iterable[TokenIds], splits: Sequence[str]) -> dict[TokenIds, str]:
    """From the longest down, so that a bank, which is dealt to first, has a mean for every position."""
    distinct = sorted(prompts)
    order = sorted(random_stream("split").permutation(len(distinct)), key=lambda index: -len(distinct[index]))
    return {distinct[index]: splits[turn % len(splits)] for turn, index in enumerate(order)}


def _drawn_donors(prompt: TokenIds, pool: list[TokenIds]) -> tuple[TokenIds, ...]:
    """From the sorted prompts of its length, itself among them."""
    if len(pool) < 2:
        raise RecgapError(
            f"no other prompt has {len(prompt)} tokens in its split or the bank, so it has no donor; "
            f"add such a prompt or a column 'corrupted', or {NO_DONORS}"
        )
    offsets = random_stream("donors", *prompt).randint(1, len(pool), size=N_DONORS)
    return tuple(pool[index] for index in (bisect_left(pool, prompt) + offsets) % len(pool))


def _grouped(examples: list[Example]) -> list[Prompts]:
    """By length and by the kind of answer set, so that no prompt is padded."""
    groups = defaultdict[tuple[int, int, bool, bool], list[Example]](list)
    for each in examples:
        groups[len(each.tokens), len(each.candidates), len(each.right) > 1, max(each.lengths, default=1) > 1].append(
            each
        )

    def prompts(group: list[Example], length: int, n_answers: int, pooled: bool, _: bool) -> Prompts:
        group.sort(key=lambda each: each.lengths)  # a block then has answers of like lengths, and little to pad
        correct = np.array([[[answer in each.right for answer in each.candidates]] for each in group])
        return Prompts(
            np.array([each.id for each in group]),
            np.array([each.tokens for each in group]),
            np.array([each.donors for each in group], dtype=int).reshape(len(group), -1, length),
            Answers.of([each.candidates for each in group], correct, pooled) if n_answers else None,
        )

    return [prompts(groups[shape], *shape) for shape in sorted(groups)]
