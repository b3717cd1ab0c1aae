"""Turns the rows of a prompts table into tokens, refusing what is likely a slip."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from recgap_core.columns import Rows
from recgap_core.errors import RecgapError, require_known
from recgap_core.models.checkpoint import decoder
from recgap_core.models.pretrained import LanguageModel
from recgap_core.tasks.task import SPLITS

MOST_CHARACTERS_A_TOKEN = 100  # a longer prompt is refused without being tokenized
type TokenIds = tuple[int, ...]


@dataclass(frozen=True)
class Example:
    row: int  # for messages
    id: int  # its place among the prompts, which is the same however the table was saved
    tokens: TokenIds
    split: str | None
    donor: TokenIds | None = None
    right: TokenIds = ()
    wrong: TokenIds = ()
    is_complete: bool = True  # a bank row may have a prompt alone


@dataclass(frozen=True)
class Reader:
    model: LanguageModel
    bos: TokenIds
    exact_text: bool

    def examples(self, rows: Rows) -> list[Example]:
        examples: list[Example] = []
        for number, row in rows.items():
            try:
                split = str(self._items(row, "split")[0]).strip().lower() if "split" in row else None
                if split is not None:
                    require_known("split", split, SPLITS)
                example = Example(number, len(examples), self._prompt(row, "clean"), split, is_complete=False)
                with suppress(*[RecgapError] * (split == "bank")):
                    example = self._completed(example, row)
            except RecgapError as error:
                raise RecgapError(f"row {number}: {error}") from error
            examples.append(example)
        return examples

    def has_ids(self, row: Mapping[str, Any]) -> bool:
        return not isinstance(self._items(row, "clean")[0], str)

    def _completed(self, prompt: Example, row: Mapping[str, Any]) -> Example:
        donor = self._prompt(row, "corrupted") if "corrupted" in row else None
        if donor == prompt.tokens:
            raise RecgapError("the corrupted prompt equals the clean one, so resampling would ablate nothing")
        if donor and len(donor) != len(prompt.tokens):
            raise RecgapError(
                f"the clean prompt has {len(prompt.tokens)} tokens and the corrupted one {len(donor)}; "
                "they must be equal"
            )
        text = self._decode(prompt.tokens) if self.has_ids(row) else self._items(row, "clean")[0]
        right, wrong = [self._answers(text, row, role) for role in row if "correct" in role] or [(), ()]
        if both := set(right) & set(wrong):
            raise RecgapError(f"the correct and the incorrect answer are both {self._decode(both)!r}")
        return replace(prompt, donor=donor, right=right, wrong=wrong, is_complete=True)

    def _items(self, row: Mapping[str, Any], role: str) -> list[Any]:
        """A cell's text, or the items of its list. A table saves a list as Python or NumPy prints it."""
        cell = row[role].tolist() if hasattr(row[role], "tolist") else row[role]
        is_prompt = role in ("clean", "corrupted")
        if isinstance(cell, str) and not (is_prompt and self.exact_text):
            if ids := re.fullmatch(r"\s*(?:tensor\(|array\()?[\[(]\s*(\d[\d,\s]*)[\])]\)?\s*", cell):
                cell = list(map(int, re.findall(r"\d{1,10}", ids[1])))
            elif re.fullmatch(r"""\s*[\[(]['"].*['"],?[\])]\s*""", cell, re.DOTALL):
                with suppress(MemoryError, SyntaxError, ValueError):
                    cell = ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"][^,\])])""", ",", cell.strip()))
        if not (items := list(cell) if isinstance(cell, list | tuple) else [] if cell is None else [str(cell)]):
            raise RecgapError(f"the cell {role!r} is empty")
        if is_prompt and len(items) > 1 and not all(isinstance(item, int) for item in items):
            raise RecgapError(f"the cell {role!r} holds a list, and not of token ids")
        return items

    def _prompt(self, row: Mapping[str, Any], role: str) -> TokenIds:
        items, most = self._items(row, role), self.model.checkpoint.config.n_ctx
        if not isinstance(text := items[0], str):
            tokens = tuple(self._token_id(item, role) for item in items)
        elif re.search(r"\S $", text[-3:]) and not self.exact_text:
            raise RecgapError(
                "the prompt ends in a space, which belongs to the answer; remove it, or ask for exact text"
            )
        elif len(text) > MOST_CHARACTERS_A_TOKEN * most:
            raise RecgapError(f"the prompt has {len(text)} characters, and the limit is at most {most} tokens")
        else:
            tokens = self._encode(text)
        while self.bos and tokens[:1] == self.bos:
            tokens = tokens[1:]
        if not 0 < len(tokens := self.bos + tokens) <= most:
            raise RecgapError(f"the prompt has {len(tokens)} tokens, and the limit is at most {most}")
        return tokens

    def _answers(self, prompt: str, row: Mapping[str, Any], role: str) -> TokenIds:
        items = self._items(row, role)
        if role.endswith("_idx"):
            return tuple(dict.fromkeys(self._token_id(item, role) for item in items))
        return tuple(dict.fromkeys(self._answer(prompt, str(item)) for item in items))

    def _token_id(self, item: object, role: str) -> int:
        found = re.fullmatch(r"\s*(\d{1,9})(?:[.,]0{1,2})?\s*", str(item))  # a table with gaps saves 7 as 7.0
        if not found or self.model.tokenizer.id_to_token(int(found[1])) is None:
            raise RecgapError(f"{role} is {item!r}, which is not the id of one of the model's tokens")
        return int(found[1])

    def _decode(self, tokens: Iterable[int]) -> str:
        return decoder(self.model.tokenizer)(list(tokens))

    def _answer(self, prompt: str, answer: str) -> int:
        if (prompt[-1].islower() or prompt[-1] in ",.;:!?") and answer[:1].isalnum() and not self.exact_text:
            raise RecgapError(
                f"the answer {answer!r} would join the prompt as {prompt[-8:] + answer!r}; "
                f"write {' ' + answer!r} with its space, or ask for exact text"
            )
        # A SentencePiece tokenizer puts a space before any text, so the answer is first read where it stands.
        before, joined = self._encode(prompt[-40:]), self._encode(prompt[-40:] + answer)
        if len(tokens := joined[len(before) :] if joined[:-1] == before else self._encode(answer)) != 1:
            raise RecgapError(f"the answer {answer!r} is {len(tokens)} tokens, and must be one")
        return tokens[0]

    def _encode(self, text: str) -> TokenIds:
        try:
            return tuple(self.model.tokenizer.encode(text, add_special_tokens=False).ids)
        except TypeError as error:  # JSON can spell half a surrogate pair
            raise RecgapError(f"{text[:40]!r} is not valid Unicode") from error
