"""Circuits as text: names between separators, or a table with a header."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from recgap_core.circuits.formats.listing import Listing, Request, from_names, from_values
from recgap_core.columns import CIRCUIT_ROLES, Columns, Rows, read_table
from recgap_core.errors import RecgapError

FLAGS = dict.fromkeys(["true", "yes", "y", "1", "1.0"], True) | dict.fromkeys(["false", "no", "n", "0", "0.0"], False)
PADDING = " \t\"'\xa0"


def from_text(text: str, request: Request) -> Listing:
    text = re.sub(r"#.*", "", text)
    if table := read_table(text, CIRCUIT_ROLES, request.columns):
        return _from_table(table[1], request)
    rows = [[name for cell in re.split(r"[,;\t]", line) if (name := cell.strip(PADDING))] for line in text.splitlines()]
    if any(len(row) > 1 and row[0][0].isalpha() and re.fullmatch(r"0\.\d+", row[1]) for row in rows):
        raise RecgapError("it seems to have scores, and no header; put a row such as edge,score first")
    return from_list([name for row in rows for name in row], request)


def from_list(names: list[str], request: Request) -> Listing:
    if not names:
        raise RecgapError('it lists no edges or heads; an empty circuit is the JSON object {"edges": []}')
    return from_names(names, request.graph)


def _from_table(rows: Rows, request: Request) -> Listing:
    columns = Columns.of(rows, CIRCUIT_ROLES, request.columns)
    cells = {role: [row.get(name, "").strip(PADDING) for row in rows.values()] for role, name in columns.used.items()}
    has_scores = (request.is_cut or request.keeps_scores) and "score" in cells
    columns.require_sure(*["kept"] if not request.is_cut else [] if has_scores else ["score", "kept"])
    listed = from_list(names := cells.get("edge", []), request)
    if wrong := [flag for flag in cells.get("kept", []) if flag.lower() not in FLAGS]:
        raise RecgapError(f"the column {columns.used['kept']!r} holds {wrong[0]!r}, and not true or false")

    def by_name(values: Iterable[object]) -> Listing:
        pairs = set(zip(names, values, strict=True))
        if len(pairs) > len(set(names)):
            raise RecgapError(
                f"{Counter(name for name, _ in pairs).most_common(1)[0][0]!r} is listed twice, with different values"
            )
        return from_values(dict(pairs), request.graph, listed.unit)

    members = by_name(FLAGS[flag.lower()] for flag in cells["kept"]).members if "kept" in cells else listed.members
    return replace(by_name(_numbers(cells["score"])) if has_scores else listed, members=members, reading=str(columns))


def _numbers(cells: list[str]) -> Iterator[float]:
    """With a decimal point or a decimal comma, but not where a comma may group thousands."""
    commas = [cell for cell in cells if "," in cell]
    may_group = all(re.fullmatch(r"[-−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell) for cell in commas)
    if commas and (may_group or any("." in cell for cell in cells)):
        raise RecgapError(f"the score {commas[0]!r} is ambiguous; write all with a decimal point, and no grouping")
    for cell in cells:
        try:
            yield float(cell.replace(",", ".").replace("−", "-")) if cell else math.nan
        except ValueError as error:
            raise RecgapError(f"the score {cell!r} is not a number") from error
