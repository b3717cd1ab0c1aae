"""Tables as people save them: where the header is, and which column plays which role."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from recgap_core.errors import BadRows, RecgapError, about, require_known

# Each role's usual names, besides its own.
PROMPT_ROLES = {
    "clean": "prompt text sentence clean_prompt clean_prompts clean_text clean_sentence clean_tokens",
    "corrupted": "corrupt donor counterfactual corrupted_prompt corrupt_prompt counterfactual_prompt corrupted_text "
    "corrupt_text corrupted_sentence corrupted_tokens corrupt_tokens",
    "correct": "answer answers correct_answer correct_answers correct_token clean_answer clean_answers right_answer",
    "incorrect": "wrong wrong_answer wrong_answers wrong_token incorrect_answer incorrect_answers incorrect_token "
    "corrupted_answer corrupted_answers corrupt_answer distractor distractors",
    "correct_idx": "correct_id answer_idx answers_idx answer_id clean_answer_idx clean_answer_id correct_token_id",
    "incorrect_idx": "incorrect_id wrong_idx wrong_id corrupted_answer_idx corrupt_answer_idx corrupted_answer_id "
    "corrupted_answers_idx incorrect_token_id wrong_token_id",
    "split": "subset partition",
}
CIRCUIT_ROLES = {
    "edge": "edges head heads component edge_name name",
    "score": "scores weight importance attribution effect",
    "kept": "keep in_graph in_circuit included include selected",
}
REMARKS = re.compile(r"notes?|comments?|id|index|rank|unnamed:_0")  # columns that play no role
type Roles = Mapping[str, str]
type Chosen = Mapping[str, str | None]  # from a role to its column, or to None if the table has none
type Rows = dict[int, dict[str, Any]]  # by row number, as a spreadsheet or an editor shows it


def chosen_columns(given: str | Chosen | None) -> Chosen:
    """From a mapping, or from text such as "clean=prompt,corrupted=none"."""
    if isinstance(given, str):
        given = {role: column for role, _, column in (part.partition("=") for part in given.split(",") if part)}
    chosen = {plain(role): plain(column or "none") for role, column in (given or {}).items()}
    for role in chosen:
        require_known("role of a column", role, [*PROMPT_ROLES, *CIRCUIT_ROLES])
    return {role: None if column == "none" else column for role, column in chosen.items()}


def plain(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip(" \t\xa0\"'").lower())


def filled_cells(cells: Iterable[tuple[object, Any]], roles: Roles) -> dict[str, Any]:
    """A row's filled cells, by their columns' plain names. The first column may be an index with no name."""
    row = {}
    for place, (key, cell) in enumerate(cells):
        if (name := plain(key) or (f"column_{place + 1}" if place else "index")) in row and name in _names(roles):
            raise RecgapError(f"there are two columns called {name!r}")
        if not (cell is None or (isinstance(cell, str | list) and not cell)):
            row[name] = cell
    return row


def read_table(text: str, roles: Roles, chosen: Chosen, bad: BadRows | None = None) -> tuple[str, Rows] | None:
    """The header's line and the filled rows below it, or None if no line names a column for the first role.

    A row with too many cells is refused, or else noted among the `bad` ones.
    """
    first, known = next(iter(roles)), _names(roles) | set(chosen.values())
    lines, readings = io.StringIO(text, newline=None).readlines(), []
    for (start, line), delimiter in product(enumerate(lines[:100]), ",;\t|"):
        names = {plain(cell) for cell in line.rstrip("\n").split(delimiter)}
        if names & {first, chosen.get(first), *roles[first].split()}:
            readings.append((len(names & known) + (first in names), start, delimiter))
    if not readings:
        return None
    _, start, delimiter = max(readings, key=lambda reading: reading[0])
    rows, number, records = {}, start, csv.reader(lines[start:], delimiter=delimiter, strict=True)
    try:
        header, number = next(records), start + 1
        for number, cells in enumerate(records, start + 2):
            with bad.checking(number) if bad else about(f"row {number}"):
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise RecgapError(f"more cells than the header; quote text that holds {delimiter!r}")
            if any(cell.strip() for cell in cells):
                rows[number] = filled_cells(zip(header, cells, strict=False), roles)
    except csv.Error as error:
        raise RecgapError(f"row {number + 1}: {error}") from error
    return lines[start], rows


@dataclass(frozen=True)
class Columns:
    roles: Roles
    chosen: Chosen
    present: list[str]
    used: dict[str, str]  # from a role to its column

    @classmethod
    def of(cls, rows: Rows, roles: Roles, chosen: Chosen) -> Self:
        present, used = list(dict.fromkeys(name for row in rows.values() for name in row)), {}
        for role, usual in roles.items():
            free = [name for name in present if name in (role, *usual.split()) and name not in chosen.values()]
            found = [chosen[role]] if role in chosen else [role] if role in free else free
            if len(found) > 1:
                raise RecgapError(f"{_listed(found)} could each be {role!r}; choose with --columns {role}=NAME")
            for name in filter(None, found):
                require_known("column", name, present)
                used[role] = name
        return cls(roles, chosen, present, used)

    def require_sure(self, *roles: str) -> None:
        """Refuse to go on without one of these roles while a column that we do not know might play it."""
        missing = [role for role in roles if role not in self.used and role not in self.chosen]
        unknown = [name for name in self.left if name not in _names(self.roles) and not REMARKS.fullmatch(name)]
        if missing and unknown:
            raise RecgapError(
                f"there is no column for {_listed(missing)}, and recgap does not know {_listed(unknown)}; say which is "
                f"which with --columns {missing[0]}=NAME, or that there is none with --columns "
                + ",".join(f"{role}=none" for role in missing)
            )

    def __str__(self) -> str:
        read = (name if name == role else f"{name} as {role}" for role, name in self.used.items())
        return f"read {', '.join(read)}; left {', '.join(self.left) or 'no column'}"

    @property
    def left(self) -> list[str]:
        return [name for name in self.present if name not in self.used.values()]


def _names(roles: Roles) -> set[str]:
    return {*roles, *" ".join(roles.values()).split()}


def _listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))
