"""Finds a notebook's misspelt parameters, from the cells that it has run."""

import ast
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from recgap_core.errors import require_known


def check_parameters(namespace: Mapping[str, Any], valid: Sequence[str]) -> None:
    """Refuse a misspelt name, which would leave the default in force. Papermill only warns, and Jupyter cannot know.

    Parameters are what the last run of the parameters cell assigns, with the cells of plain values that follow it, as
    papermill's does. A name that starts with an underscore is the user's own.
    """
    cells = list(map(_assignments, namespace.get("In", [])[:-1]))
    starts = [index for index, cell in enumerate(cells) if len(cell.keys() & valid) > len(valid) / 2]
    for start in starts[-1:]:
        following = takewhile(lambda cell: cell and all(map(_is_plain, cell.values())), cells[start + 1 :])
        for name in (name for cell in (cells[start], *following) for name in cell if not name.startswith("_")):
            require_known("parameter", name, valid)


def _assignments(cell: str) -> dict[str, ast.expr]:
    try:
        statements = [each for each in ast.parse(cell).body if isinstance(each, ast.Assign)]
    except SyntaxError:  # an earlier slip
        return {}
    return {name.id: each.value for each in statements for name in each.targets if isinstance(name, ast.Name)}


def _is_plain(value: ast.expr) -> bool:
    return not any(isinstance(node, ast.Call | ast.Name) for node in ast.walk(value))
