"""Turns the rows of a prompts table into tokens, refusing what is likely a slip."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from recgap_core.columns import Rows
from recgap_core.errors import BadRows, RecgapError
from recgap_core.models.checkpoint import decoder
from recgap_core.models.pretrained import LanguageModel
from recgap_core.stable import random_stream
from recgap_core.tasks.prompt_file import SPLIT_NAMES, ends_a_word

MOST_CHARACTERS_A_TOKEN = 100  # a longer prompt is refused without being tokenized
MOST_ANSWER_TOKENS = 1024  # in a row, beyond each answer's first: they all run as one sequence
NO_DONORS = "score with --intervention mean,zero, which need none (in Python, donors=False)"
DRAWN_WRONG = 9
type TokenIds = tuple[int, ...]
type Candidates = tuple[TokenIds, ...]


@dataclass(frozen=True)
class Example:
    row: int  # for messages
    id: int  # its place among the prompts, which is the same however the table was saved
    tokens: TokenIds
    split: str | None
    donors: tuple[TokenIds, ...] = ()
    right: Candidates = ()
    wrong: Candidates = ()
    is_complete: bool = True  # a bank row may have a prompt alone

    @cached_property
    def candidates(self) -> Candidates:
        """The longest first."""
        return tuple(sorted(self.right + self.wrong, key=len, reverse=True))

    @property
    def lengths(self) -> list[int]:
        return list(map(len, self.candidates))


@dataclass(frozen=True)
class Reader:
    model: LanguageModel
    bos: TokenIds
    exact_text: bool
    needs_donors: bool
    has_bare_words: bool
    given_as_ids: set[str] = field(default_factory=set)  # the roles that were
    spaced: set[str] = field(default_factory=set)  # the answers that got a space
    _known_answers: dict[tuple[str, str], TokenIds] = field(default_factory=dict)

    def examples(self, rows: Rows, draws_wrong: bool, bad: BadRows) -> list[Example]:
        """Those of the good rows. Only its prompt can make a bank row bad."""
        examples, incomplete = [], BadRows()
        for place, (number, row) in enumerate(rows.items()):
            if number in bad.rows:  # its cells are out of place
                continue
            split = None
            with bad.checking(number, "split"):
                split = self._split(row) if "split" in row else None
            with bad.checking(number, "clean"):
                example = Example(number, place, self._prompt(row, "clean"), split)
                examples.append(self._completed(example, row, incomplete if split == "bank" else bad))
        examples = _with_drawn_wrong(examples) if draws_wrong else examples
        for example in examples:
            with (incomplete if example.split == "bank" else bad).checking(example.row):
                self._check_answers(example)
        good = (example for example in examples if example.row not in bad.rows)
        return [replace(example, is_complete=example.row not in incomplete.rows) for example in good]

    def _split(self, row: Mapping[str, Any]) -> str:
        if (name := str(self._items(row, "split")[0]).strip().lower()) not in SPLIT_NAMES:
            raise RecgapError(f"unknown split {name!r}; use {', '.join(SPLIT_NAMES)}, or --columns split=none")
        return SPLIT_NAMES[name]

    def _completed(self, example: Example, row: Mapping[str, Any], bad: BadRows) -> Example:
        with bad.checking(example.row, "corrupted"):
            if "corrupted" in row and self.needs_donors:
                example = replace(example, donors=(self._donor(row, example.tokens),))
        text = self._items(row, "clean")[0]
        text = text if isinstance(text, str) else self._decode(example.tokens)
        for role in (role for role in row if "correct" in role):
            with bad.checking(example.row, role):
                answers = self._answers(text, row, role)
                example = replace(example, wrong=answers) if "incorrect" in role else replace(example, right=answers)
        return example

    def _check_answers(self, example: Example) -> None:
        if both := set(example.right) & set(example.wrong):
            raise RecgapError(f"the correct and the incorrect answer are both {self._decode(min(both))!r}")
        tails, most = [length - 1 for length in example.lengths], self.model.checkpoint.config.n_ctx
        if (longest := len(example.tokens) + max(tails, default=0)) > most:
            raise RecgapError(f"with its longest answer the model would read {longest} tokens, and the limit is {most}")
        if sum(tails) > MOST_ANSWER_TOKENS:
            raise RecgapError(
                f"the answers have {sum(tails)} tokens after their first, and the limit is {MOST_ANSWER_TOKENS}"
            )

    def _donor(self, row: Mapping[str, Any], prompt: TokenIds) -> TokenIds:
        if (donor := self._prompt(row, "corrupted")) == prompt:
            raise RecgapError("the corrupted prompt equals the clean one, so resampling would ablate nothing")
        if len(donor) != len(prompt):
            raise RecgapError(
                f"the clean prompt has {len(prompt)} tokens and the corrupted one {len(donor)}, and nothing is padded; "
                f"draw donors of equal length with --columns corrupted=none, or {NO_DONORS}"
            )
        return donor

    def _items(self, row: Mapping[str, Any], role: str) -> list[Any]:
        """A cell's text, or the items of its list. A table saves a list as Python or NumPy prints it."""
        cell = row[role].tolist() if hasattr(row[role], "tolist") else row[role]
        is_prompt = role in ("clean", "corrupted")
        is_numbering = isinstance(cell, str) and re.fullmatch(r"\s*\(\d+\)", cell)  # a choice, and no tuple
        if isinstance(cell, str) and not (is_numbering or (is_prompt and self.exact_text)):
            if ids := re.fullmatch(r"\s*(?:tensor\(|array\()?[\[(]\s*(\d[\d,\s]*)[\])]\)?\s*", cell):
                cell = list(map(int, re.findall(r"\d{1,10}", ids[1])))
            elif re.fullmatch(r"""\s*[\[(](['"].*['"]|\[\d[][\d,\s]*]),?[\])]\s*""", cell, re.DOTALL):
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
            tokens = self._token_ids(items, role)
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

    def _answers(self, prompt: str, row: Mapping[str, Any], role: str) -> Candidates:
        items = self._items(row, role)
        is_bare = not self.exact_text and not any(isinstance(item, str) for item in items)  # a list of numbers
        if is_bare and not role.endswith("_idx") and not ends_a_word(prompt):
            raise RecgapError(
                f"the numbers in {role!r} could be token ids or text; name the columns of ids with --columns "
                "correct_idx=NAME,incorrect_idx=NAME, or ask for exact text"
            )
        if is_bare or role.endswith("_idx"):
            return tuple(dict.fromkeys(self._token_ids(item, role) for item in items))
        # Tokens do not span words, so only the prompt's last one can change the answer's.
        word = (end := prompt[-40:])[max(0, end.rstrip().rfind(" ")) :]
        return tuple(dict.fromkeys(self._answer(word, str(item)) for item in items))

    def _token_ids(self, given: Any, role: str) -> TokenIds:
        self.given_as_ids.add(role)
        is_several = isinstance(given, list | tuple) and given
        return tuple(self._token_id(item, role) for item in (given if is_several else [given]))

    def _token_id(self, item: object, role: str) -> int:
        found = re.fullmatch(r"\s*(\d{1,9})(?:[.,]0{1,2})?\s*", str(item))  # a table with gaps saves 7 as 7.0
        if not found or self.model.tokenizer.id_to_token(int(found[1])) is None:
            raise RecgapError(f"{role} is {item!r}, which is not the id of one of the model's tokens")
        return int(found[1])

    def _decode(self, tokens: Iterable[int]) -> str:
        return decoder(self.model.tokenizer)(list(tokens))

    def _answer(self, word: str, answer: str) -> TokenIds:
        if (word, answer) in self._known_answers:
            return self._known_answers[word, answer]
        if answer[:1].isalnum() and not self.exact_text:
            if self.has_bare_words and (ends_a_word(word) or word[-1:].isalnum()):
                self.spaced.add(answer)
                return self._answer(word, f" {answer}")
            if ends_a_word(word):
                raise RecgapError(
                    f"the answer {answer!r} would join the prompt as {word.strip() + answer!r}; "
                    f"write {' ' + answer!r} with its space, or ask for exact text"
                )
        if re.search(r"\S +$", answer[-40:]) and not self.exact_text:
            raise RecgapError(f"the answer {answer!r} ends in a space; remove it, or ask for exact text")
        # A SentencePiece tokenizer puts a space before any text, so the answer is first read where it stands.
        before, joined = self._encode(word), self._encode(word + answer)
        if not (tokens := joined[len(before) :] if joined[: len(before)] == before else self._encode(answer)):
            raise RecgapError(f"the answer {answer!r} has no tokens")
        return self._known_answers.setdefault((word, answer), tokens)

    def _encode(self, text: str) -> TokenIds:
        try:
            return tuple(self.model.tokenizer.encode(text, add_special_tokens=False).ids)
        except TypeError as error:  # JSON can spell half a surrogate pair
            raise RecgapError(f"{text[:40]!r} is not valid Unicode") from error


def _with_drawn_wrong(examples: list[Example]) -> list[Example]:
    """A row's wrong answers are other rows' right ones: those that follow its own in a seeded ring."""
    answers = sorted({answer for example in examples for answer in example.right})
    ring = [answers[index] for index in random_stream("wrong answers").permutation(len(answers))]
    places = {answer: place for place, answer in enumerate(ring)}

    def completed(example: Example) -> Example:
        steps = range(min(len(ring), DRAWN_WRONG + len(example.right)))
        following = (ring[(places[example.right[0]] + step) % len(ring)] for step in steps)
        if not (wrong := tuple(answer for answer in following if answer not in example.right)[:DRAWN_WRONG]):
            raise RecgapError("there are no wrong answers, and no other rows' to draw; add a column 'incorrect'")
        return replace(example, wrong=wrong)

    return [completed(example) if example.right else example for example in examples]
