"""Turns the rows of a prompts file into tokens, refusing what is likely a slip."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass

from recgap_core.errors import RecgapError, require_known
from recgap_core.pretrained import LanguageModel
from recgap_core.tasks.prompt_file import Row, Rows
from recgap_core.tasks.task import SPLITS

MOST_CHARACTERS_A_TOKEN = 100  # a longer prompt is refused without being tokenized
type Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Example:
    row: int
    tokens: Tokens
    split: str | None
    donor: Tokens | None = None
    right: Tokens = ()
    wrong: Tokens = ()
    is_complete: bool = True  # a bank row may have a prompt alone


@dataclass(frozen=True)
class Reader:
    model: LanguageModel
    bos: Tokens
    exact_text: bool

    def examples(self, rows: Rows) -> list[Example]:
        columns = _columns(rows)
        examples = []
        for number, row in rows.items():
            try:
                examples.append(self._example(number, row, columns))
            except RecgapError as error:
                raise RecgapError(f"row {number}: {error}") from error
        return examples

    def _example(self, number: int, row: Row, columns: list[str]) -> Example:
        split = _text(row, "split").strip().lower() if "split" in columns else None
        if split is not None:
            require_known("split", split, SPLITS)
        prompt = Example(number, self._prompt(_text(row, "clean")), split, is_complete=False)
        with suppress(*[RecgapError] * (split == "bank")):
            return self._completed(prompt, row, columns)
        return prompt

    def _completed(self, prompt: Example, row: Row, columns: list[str]) -> Example:
        donor = self._prompt(_text(row, "corrupted")) if "corrupted" in columns else None
        if donor and len(donor) != len(prompt.tokens):
            raise RecgapError(
                f"the clean prompt has {len(prompt.tokens)} tokens and the corrupted one {len(donor)}; "
                "they must be equal"
            )
        right, wrong = [self._answers(row, column) for column in columns if "correct" in column] or [(), ()]
        if both := set(right) & set(wrong):
            raise RecgapError(
                f"the correct and the incorrect answer are both {self.model.tokenizer.decode(list(both))!r}"
            )
        return Example(prompt.row, prompt.tokens, prompt.split, donor, right, wrong)

    def _prompt(self, text: str) -> Tokens:
        if re.search(r"\S $", text[-3:]) and not self.exact_text:
            raise RecgapError(
                "the prompt ends in a space, which belongs to the answer; remove it, or ask for exact text"
            )
        if len(text) > MOST_CHARACTERS_A_TOKEN * (most := self.model.checkpoint.config.n_ctx):
            raise RecgapError(f"the prompt has {len(text)} characters, and the limit is at most {most} tokens")
        tokens = self._encode(text)
        while self.bos and tokens[:1] == self.bos:
            tokens = tokens[1:]
        if not 0 < len(tokens := self.bos + tokens) <= most:
            raise RecgapError(f"the prompt has {len(tokens)} tokens, and the limit is at most {most}")
        return tokens

    def _answers(self, row: Row, column: str) -> Tokens:
        if not row.get(column):
            raise RecgapError(f"the cell {column!r} is empty")
        if column.endswith("_idx"):
            return tuple(dict.fromkeys(self._token_id(text, column) for text in row[column]))
        return tuple(dict.fromkeys(self._answer(_text(row, "clean"), text) for text in row[column]))

    def _token_id(self, text: str, column: str) -> int:
        found = re.fullmatch(r"\s*(\d{1,9})(?:[.,]0{1,2})?\s*", text)  # a table with gaps saves 7 as 7.0
        if not found or self.model.tokenizer.id_to_token(int(found[1])) is None:
            raise RecgapError(f"{column} is {text!r}, which is not the id of one of the model's tokens")
        return int(found[1])

    def _answer(self, prompt: str, answer: str) -> int:
        if (prompt[-1].islower() or prompt[-1] in ",.;:!?") and answer[0].isalnum() and not self.exact_text:
            raise RecgapError(
                f"the answer {answer!r} would join the prompt as {prompt[-8:] + answer!r}; "
                f"write {' ' + answer!r} with its space, or ask for exact text"
            )
        # A SentencePiece tokenizer puts a space before any text, so the answer is first read where it stands.
        before, joined = self._encode(prompt[-40:]), self._encode(prompt[-40:] + answer)
        if len(tokens := joined[len(before) :] if joined[:-1] == before else self._encode(answer)) != 1:
            raise RecgapError(f"the answer {answer!r} is {len(tokens)} tokens, and must be one")
        return tokens[0]

    def _encode(self, text: str) -> Tokens:
        try:
            return tuple(self.model.tokenizer.encode(text, add_special_tokens=False).ids)
        except TypeError as error:  # JSON can spell half a surrogate pair
            raise RecgapError(f"{text[:40]!r} is not valid Unicode") from error


def _columns(rows: Rows) -> list[str]:
    """Those in use. Answers as text take precedence over answers as ids."""
    used = {column for row in rows.values() for column, cell in row.items() if cell}
    if "clean" not in used:
        raise RecgapError("there are no prompts in a column 'clean'")
    if ("correct" in used) != ("incorrect" in used):
        raise RecgapError("give both of the columns 'correct' and 'incorrect', or neither")
    answers = ["correct", "incorrect"] if "correct" in used else ["correct_idx", "incorrect_idx"]
    if len(given := used.intersection(answers)) == 1:
        warnings.warn(f"{given.pop()} is ignored without its partner, so Q is over the whole vocabulary", stacklevel=2)
    return [*used.intersection(["corrupted", "split"]), *(answers if used.issuperset(answers) else [])]


def _text(row: Row, column: str) -> str:
    if len(cell := row.get(column, [])) != 1:
        raise RecgapError(f"the cell {column!r} {'holds a list' if cell else 'is empty'}")
    return cell[0]
