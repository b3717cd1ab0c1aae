"""Reads a table of prompts, from a file or a DataFrame, with each cell exactly as it was typed."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy import pandas as pd

from recgap_core.columns import PROMPT_ROLES, Chosen, Columns, Rows, filled_cells, read_table
from recgap_core.errors import RecgapError
from recgap_core.files import as_text, read_limited
from recgap_core.tasks.task import SPLITS

MAX_BYTES = 20_000_000
ANSWERS, ANSWER_IDS = ("correct", "incorrect"), ("correct_idx", "incorrect_idx")


def read_prompts(prompts: Path | pd.DataFrame, chosen: Chosen) -> tuple[Rows, Columns]:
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
            _from_json(text) if prompts.suffix.lower() in (".json", ".jsonl", ".ndjson") else _from_table(text, chosen)
        )
    if not (rows := {number: row for number, row in rows.items() if row.keys() - {"index"}}):
        raise RecgapError("there are no prompts")
    columns = _columns(rows, chosen)
    return {
        number: {role: row.get(name) for role, name in columns.used.items()} for number, row in rows.items()
    }, columns


def _columns(rows: Rows, chosen: Chosen) -> Columns:
    """Answers come as text or as ids: whichever the user named, and else text if there is any."""
    if any(chosen.get(role, "") is None for role in ANSWERS + ANSWER_IDS):
        chosen = dict.fromkeys(ANSWERS + ANSWER_IDS) | dict(chosen)
    columns = Columns.of(rows, PROMPT_ROLES, chosen)
    as_ids = any(map(chosen.get, ANSWER_IDS)) or not (
        columns.used.keys() >= set(ANSWERS) or columns.used.keys().isdisjoint(ANSWER_IDS)
    )
    answers, unused = (ANSWER_IDS, ANSWERS) if as_ids else (ANSWERS, ANSWER_IDS)
    columns = replace(columns, used={role: name for role, name in columns.used.items() if role not in unused})
    if "clean" not in columns.used:
        raise RecgapError(f"none of the columns {', '.join(columns.present)} is 'clean'; use --columns clean=NAME")
    if len(given := [role for role in answers if role in columns.used]) == 1:
        raise RecgapError(
            f"there is a column for {given[0]!r} alone, among {', '.join(columns.present)}; give both of the columns "
            f"{answers[0]!r} and {answers[1]!r}, name them with --columns, or use none with --columns correct=none"
        )
    names_splits = any(all(str(row.get(name)).lower() in SPLITS for row in rows.values()) for name in columns.present)
    columns.require_sure("corrupted", answers[0], *["split"] * names_splits)
    return columns


def _from_json(text: str) -> Rows:
    """JSON Lines, a list of objects, or auto-circuit's object with such a list as its "prompts"."""
    lines = dict(enumerate(io.StringIO(text, newline=None), 1))
    filled = [line.strip() for line in lines.values() if line.strip()]
    if len(filled) > 1 and filled[0].startswith("{") and filled[0].endswith("}"):
        records = {number: _parse(line, f"row {number}") for number, line in lines.items() if line.strip()}
    else:
        whole = _parse(text, "the file")
        listed = (
            {key.lower(): value for key, value in whole.items()}.get("prompts", [whole])
            if isinstance(whole, dict)
            else whole
        )
        records = dict(enumerate(listed if isinstance(listed, list) else [listed], 1))
    if wrong := [number for number, record in records.items() if not isinstance(record, dict)]:
        raise RecgapError(f'row {wrong[0]}: expected an object with the key "clean"')
    return {number: filled_cells(record.items(), PROMPT_ROLES) for number, record in records.items()}


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except (RecursionError, ValueError) as error:
        raise RecgapError(f"{place} is not JSON: {error}") from error


def _from_table(text: str, chosen: Chosen) -> Rows:
    if not (table := read_table(text, PROMPT_ROLES, chosen)):
        raise RecgapError("there is no header row with a column 'clean'; name the prompts' with --columns clean=NAME")
    if (after_separators := re.findall(r"[,;\t|](.?)", table[0])) and set(after_separators) == {" "}:
        raise RecgapError("there is a space after each separator, which would change the tokens; remove those")
    return table[1]
