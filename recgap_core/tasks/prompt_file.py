"""Reads a table of prompts, from a file or a DataFrame, with each cell exactly as it was typed."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

lazy import pandas as pd

from recgap_core.columns import PROMPT_ROLES, Chosen, Columns, Rows, filled_cells, read_table
from recgap_core.errors import BadRows, RecgapError
from recgap_core.files import as_text, read_limited
from recgap_core.tasks.task import SPLITS

MAX_BYTES = 20_000_000
ANSWERS = ("correct", "incorrect")
ANSWER_PAIRS = [ANSWERS, ("correct_idx", "incorrect_idx"), ("correct", "incorrect_idx"), ("correct_idx", "incorrect")]
HELD_OUT = "eval"  # serves as whichever of validation and test a file lacks
SPLIT_NAMES = {name: name for name in (*SPLITS, HELD_OUT)} | dict.fromkeys(["val", "valid", "dev"], "validation")
SPLIT_NAMES |= {"train": "bank", "ablation": "bank", "circuit": "discovery"}
LABEL, YEAR = "label", "the year to exceed"  # a column that has no fixed role, and its role in a Greater-Than file


def read_prompts(prompts: Path | pd.DataFrame, chosen: Chosen, bad: BadRows) -> tuple[Rows, Columns]:
    """The rows, with their cells by role, and which column played which."""
    if not isinstance(prompts, Path):
        cells = prompts.astype(object).where(prompts.notna(), None).itertuples(index=False)
        rows = {
            number: filled_cells(zip(prompts.columns, row, strict=True), PROMPT_ROLES)
            for number, row in enumerate(cells)
        }
    else:
        text = as_text(read_limited(prompts, "prompts", MAX_BYTES))
        rows = (
            _from_json(text, bad)
            if prompts.suffix.lower() in (".json", ".jsonl", ".ndjson")
            else _from_table(text, chosen, bad)
        )
    if not (rows := {number: row for number, row in rows.items() if row.keys() - {"index"}}):
        raise RecgapError(f"there are no prompts\n{bad}".strip())
    columns = _columns(rows, chosen)
    rows = {number: {role: row.get(name) for role, name in columns.used.items()} for number, row in rows.items()}
    if YEAR in columns.used:
        rows = {number: row | _years_around(int(row[YEAR])) for number, row in rows.items()}
    return rows, columns


def has_bare_words(rows: Rows, columns: Columns) -> bool:
    """Whether the answers are whole words that were saved without the space before, as labels and facts often are."""
    cells = [str(row[role]) for row in rows.values() for role in ANSWERS if columns.used.get(role)]
    is_spaced = any(re.match(r"([\[(]['\"])?\s", cell) for cell in cells) and columns.used.get("correct") != LABEL
    return not is_spaced and fmean(ends_a_word(str(row["clean"])) for row in rows.values()) > 1 / 2


def ends_a_word(prompt: str) -> bool:
    return prompt[-1:].islower() or prompt.endswith(tuple(",.;:!?"))


def _columns(rows: Rows, chosen: Chosen) -> Columns:
    """Answers come as text or as ids: whichever the user named, and else the more complete pair, or the text."""
    chosen = {f"{role}_idx": None for role in ANSWERS if chosen.get(role, "") is None} | dict(chosen)
    columns = Columns.of(rows, PROMPT_ROLES, chosen)
    if "clean" not in columns.used:
        raise RecgapError(f"none of the columns {', '.join(columns.present)} is 'clean'; use --columns clean=NAME")
    right, wrong = max(
        ANSWER_PAIRS,
        key=lambda pair: (sum(bool(chosen.get(role)) for role in pair), len(columns.used.keys() & pair)),
    )
    answers = () if chosen.get(right, "") is None else (right, wrong)
    used = {role: name for role, name in columns.used.items() if role in answers or "correct" not in role}
    if answers and used.keys().isdisjoint(answers) and LABEL in columns.present and LABEL not in used.values():
        used[_role_of_labels(rows, used["clean"])] = LABEL
    if wrong in used and right not in used:
        raise RecgapError(
            f"there is a column for {wrong!r} alone, among {', '.join(columns.present)}; name the right answers' with "
            f"--columns {wrong.removeprefix('in')}=NAME, or use no answers with --columns correct=none"
        )
    expected = () if YEAR in used else answers if right in used else answers[:1]
    (columns := replace(columns, used=used)).require_sure(*_likely_roles(rows, columns), *expected)
    return columns


def _likely_roles(rows: Rows, columns: Columns) -> Iterator[str]:
    """Those that a column which was left might play, by the look of its cells."""
    length = fmean(len(str(row.get(columns.used["clean"]))) for row in rows.values())
    left = [[str(row.get(name, "")) for row in rows.values()] for name in columns.left]
    if any(1 / 2 <= fmean(map(len, filter(None, cells))) / length <= 2 for cells in left):
        yield "corrupted"
    if any(all(cell.lower() in SPLIT_NAMES for cell in cells) for cells in left):
        yield "split"


def _role_of_labels(rows: Rows, clean: str) -> str:
    """Words are the right answer. In EAP-IG's Greater-Than files, 32 labels "from the year 1732 to the year 17"."""
    labelled = [(str(row.get(clean)), str(row.get(LABEL, ""))) for row in rows.values()]
    if all(label.isdecimal() and re.search(rf"\b(\d\d){label:0>2}\D+\1$", prompt) for prompt, label in labelled):
        return YEAR
    if not any(character.isalpha() for _, label in labelled for character in label):
        raise RecgapError(
            f"the column {LABEL!r} holds numbers; say that they are the right answers' token ids with --columns "
            f"correct_idx={LABEL}, their text with --columns correct={LABEL}, or neither with --columns correct=none"
        )
    return "correct"


def _years_around(year: int) -> dict[str, list[str]]:
    endings = [f"{ending:02}" for ending in range(100)]
    return {"correct": endings[year + 1 :], "incorrect": endings[: year + 1]}


def _from_json(text: str, bad: BadRows) -> Rows:
    """JSON Lines, a list of objects, or auto-circuit's object with such a list as its "prompts"."""
    lines = {number: line.strip() for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()}
    records: dict[int, Any] = lines
    if not (by_line := len(lines) > 1 and re.fullmatch(r"\{.*\}", lines[min(lines)])):
        whole = _parse(text, "the file")
        listed = (
            {key.lower(): value for key, value in whole.items()}.get("prompts", [whole])
            if isinstance(whole, dict)
            else whole
        )
        records = dict(enumerate(listed if isinstance(listed, list) else [listed], 1))
    rows = {}
    for number, record in records.items():
        with bad.checking(number):
            if not isinstance(record := _parse(record, "it") if by_line else record, dict):
                raise RecgapError('expected an object with the key "clean"')
            rows[number] = filled_cells(record.items(), PROMPT_ROLES)
    return rows


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except (RecursionError, ValueError) as error:
        raise RecgapError(f"{place} is not JSON: {error}") from error


def _from_table(text: str, chosen: Chosen, bad: BadRows) -> Rows:
    if not (table := read_table(text, PROMPT_ROLES, chosen, bad)):
        raise RecgapError("there is no header row with a column 'clean'; name the prompts' with --columns clean=NAME")
    if (after_separators := re.findall(r"[,;\t|](.?)", table[0])) and set(after_separators) == {" "}:
        raise RecgapError("there is a space after each separator, which would change the tokens; remove those")
    return table[1]
