"""Reads a table of prompts as text, exactly as it was typed."""

import csv
import io
from pathlib import Path

from recgap_core.errors import RecgapError

COLUMNS = ("clean", "corrupted", "correct", "incorrect", "split")
MAX_BYTES = 20_000_000
Rows = dict[int, dict[str, str]]  # by row number, as a spreadsheet shows it


def read_prompt_file(path: Path) -> Rows:
    """The rows below the header, which is the first row with a cell `clean`. Empty rows and columns are dropped."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RecgapError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise RecgapError(f"cannot read the prompts file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RecgapError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    readings = [(header, delimiter) for delimiter in ",;\t|" if (header := _header(text, delimiter))]
    if not readings:
        raise RecgapError(f"{path} has no header row with a column 'clean'")
    (header_row, names), delimiter = min(readings, key=lambda reading: reading[0][0])
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise RecgapError(f"{path} has two columns called {repeated[0]!r}")
    rows: Rows = {}
    number = 0
    try:
        for number, cells in enumerate(
            csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, strict=True), 1
        ):
            if number > header_row and any(cell.strip() for cell in cells):
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise RecgapError(
                        f"{path}, row {number}: more cells than the header; quote text that holds {delimiter!r}"
                    )
                rows[number] = {name: cell for name, cell in zip(names, cells, strict=False) if name in COLUMNS}
    except csv.Error as error:
        raise RecgapError(f"{path}, row {number + 1}: {error}") from error
    return rows


def _header(text: str, delimiter: str) -> tuple[int, list[str]] | None:
    for number, line in enumerate(text[:10_000].splitlines(), 1):
        names = [cell.strip().strip('"').lower() for cell in line.split(delimiter)]
        if "clean" in names:
            if line.count(f"{delimiter} ") == len(names) - 1 > 0:
                raise RecgapError(
                    "the prompts file has a space after each separator, which would change the tokens; remove those"
                )
            return number, names
    return None
