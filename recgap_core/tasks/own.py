"""A task from the user's own model and prompts."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recgap_core.errors import RecgapError
from recgap_core.models.checkpoint import decoder
from recgap_core.pretrained import open_model
from recgap_core.prompts import Answers, Prompts
from recgap_core.stable import random_stream
from recgap_core.tasks.examples import Example, Reader, Tokens
from recgap_core.tasks.prompt_file import read_prompt_file, row_of
from recgap_core.tasks.task import N_DONORS, SPLITS, Task

DEALT_SPLITS = ("bank", "validation", "test")


def task_from_prompts(
    model: str | Path | Any, prompts: str | Path | pd.DataFrame, *, bos: bool = True, exact_text: bool = False
) -> Task:
    """A task from a model (a hub name, a folder or a `TransformerBridge`) and prompts (a file or a DataFrame).

    Exactly one BOS is prepended, unless `bos` is false. `exact_text` accepts spacing that is usually a slip: a prompt
    that ends in a space, or an answer that continues the prompt's last word.
    """
    if isinstance(prompts, pd.DataFrame):
        records = prompts.astype(object).where(prompts.notna(), None).to_dict("records")
        name, rows = "prompts", dict(enumerate(map(row_of, records)))
    else:
        name, rows = Path(prompts).name, read_prompt_file(Path(prompts).expanduser())
    opened = open_model(model)
    if bos and opened.bos is None:
        raise RecgapError(f"the model {opened.checkpoint.name!r} has no BOS token; ask for none (--no-bos)")
    try:
        splits = _split(
            Reader(opened, (opened.bos,) if bos and opened.bos is not None else (), exact_text).examples(rows)
        )
    except RecgapError as error:
        raise RecgapError(f"{name}: {error}") from error
    return Task(name, opened.checkpoint, splits, None, decoder(opened.tokenizer), decoder(opened.tokenizer))


def _split(examples: list[Example]) -> dict[str, list[Prompts]]:
    split_of = _assign(examples)
    members = {split: [example for example in examples if split_of[example.tokens] == split] for split in SPLITS}
    pooled = any(len(example.right) > 1 for example in examples)
    splits = {split: _grouped(members[split], sorted(split_of), pooled) for split in ("validation", "test")}
    # Discovery sees no scored prompt, not even as a donor. Without rows of its own it takes the bank's.
    unscored = sorted(tokens for tokens, split in split_of.items() if split in ("bank", "discovery"))
    lengths = Counter(map(len, unscored))
    banked = [each for each in members["bank"] if each.is_complete and (each.donor or lengths[len(each.tokens)] > 1)]
    splits["discovery"] = _grouped(members["discovery"] or banked, unscored, pooled)
    return splits | {
        "bank": _grouped([Example(each.row, each.tokens, "bank") for each in members["bank"]], None, False)
    }


def _assign(examples: list[Example]) -> dict[Tokens, str]:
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
    return {distinct[index]: DEALT_SPLITS[turn % len(DEALT_SPLITS)] for turn, index in enumerate(order)}


def _grouped(examples: list[Example], donors: list[Tokens] | None, pooled: bool) -> list[Prompts]:
    """By length and by the number of answers, so that nothing is padded."""
    groups: dict[tuple[int, int], list[Example]] = defaultdict(list)
    for example in examples:
        groups[len(example.tokens), len(example.right + example.wrong)].append(example)

    def prompts(group: list[Example], length: int, n_answers: int) -> Prompts:
        options = np.array([[example.right + example.wrong] for example in group], dtype=int)
        correct = np.arange(n_answers) < np.array([[[len(example.right)]] for example in group])
        return Prompts(
            np.array([example.row for example in group]),
            np.array([example.tokens for example in group]),
            np.empty((len(group), 0, length), dtype=int) if donors is None else _donors(group, donors),
            Answers(options, correct, pooled) if n_answers else None,
        )

    return [prompts(groups[shape], *shape) for shape in sorted(groups)]


def _donors(group: list[Example], candidates: list[Tokens]) -> np.ndarray:
    """The corrupted prompt, or else draws from the other candidates of the same length."""
    if group[0].donor:
        return np.array([[example.donor] for example in group])
    length = len(group[0].tokens)
    pool = {tokens: index for index, tokens in enumerate(tokens for tokens in candidates if len(tokens) == length)}
    if len(pool) < 2:
        raise RecgapError(
            f"row {group[0].row}: no other prompt has {length} tokens, so it has no donor; "
            "add such a prompt, or a column 'corrupted'"
        )
    offsets = [random_stream("donors", *example.tokens).randint(1, len(pool), size=N_DONORS) for example in group]
    own = np.array([[pool[example.tokens]] for example in group])
    return np.array(list(pool))[(own + offsets) % len(pool)]
