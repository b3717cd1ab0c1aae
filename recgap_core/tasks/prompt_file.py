"""Reads prompts as text, exactly as they were typed."""

import csv
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recgap_core.errors import RecgapError
from recgap_core.files import as_text, read_limited

COLUMNS = ("clean", "corrupted", "correct", "incorrect", "correct_idx", "incorrect_idx", "split")
AUTO_CIRCUIT_KEYS = {"corrupt": "corrupted", "answers": "correct", "wrong_answers": "incorrect"}
MAX_BYTES = 20_000_000
type Row = dict[str, list[str]]  # an empty cell is an empty list; only JSON has several answers in one
type Rows = dict[int, Row]  # by row number, as a spreadsheet or an editor shows it


def read_prompt_file(path: Path) -> Rows:
    data = read_limited(path, "prompts", MAX_BYTES)
    try:
        text = as_text(data)
        return _from_json(text) if path.suffix.lower() in (".json", ".jsonl", ".ndjson") else _from_table(text)
    except RecgapError as error:
        raise RecgapError(f"{path}: {error}") from error


def row_of(record: Mapping[Any, object], aliases: Mapping[str, str] | None = None) -> Row:
    row: Row = {}
    for key, value in record.items():
        name = str(key).strip().lower()
        if (name := (aliases or {}).get(name, name)) in row:
            raise RecgapError(f"there are two columns called {name!r}")
        if name in COLUMNS:
            row[name] = [
                str(item) for item in (value if isinstance(value, list) else [value]) if item not in (None, "")
            ]
    return row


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
    return {number: row_of(record, AUTO_CIRCUIT_KEYS) for number, record in records.items() if record}


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except (RecursionError, ValueError) as error:
        raise RecgapError(f"{place} is not JSON: {error}") from error


def _from_table(text: str) -> Rows:
    """The rows below the header, which is the first row with a cell `clean`. Empty rows and columns are dropped."""
    readings = [(header, delimiter) for delimiter in ",;\t|" if (header := _header(text, delimiter))]
    if not readings:
        raise RecgapError("there is no header row with a column 'clean'")
    (header_row, names), delimiter = min(readings, key=lambda reading: reading[0][0])
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise RecgapError(f"there are two columns called {repeated[0]!r}")
    rows: Rows = {}
    number = 0
    try:
        for number, cells in enumerate(
            csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, strict=True), 1
        ):
            if number > header_row and any(cell.strip() for cell in cells):
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise RecgapError(f"row {number}: more cells than the header; quote text that holds {delimiter!r}")
                rows[number] = row_of(dict(zip(names, cells, strict=False)))
    except csv.Error as error:
        raise RecgapError(f"row {number + 1}: {error}") from error
    return rows


def _header(text: str, delimiter: str) -> tuple[int, list[str]] | None:
    for number, line in enumerate(text[:10_000].splitlines(), 1):
        names = [cell.strip().strip('"').lower() for cell in line.split(delimiter)]
        if "clean" in names:
            if line.count(f"{delimiter} ") == len(names) - 1 > 0:
                raise RecgapError("there is a space after each separator, which would change the tokens; remove those")
            return number, names
    return None
