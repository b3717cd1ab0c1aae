"""Tables for the book: ours with the paper's values beside them, on the page and as CSV."""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from inspect import getsource
from pathlib import Path
from typing import Self
from urllib.parse import quote

import pandas as pd
from IPython.display import HTML, Markdown

from recgap_book.panel import ORIGINALS, label
from recgap_core.files import DATA, atomic, resolved

PAPER = DATA / "book" / "paper"
BOOK_TABLES = DATA / "_build" / "tables"  # `make book` copies these beside its pages
FOLD_FROM_ROWS = 16


def paper_table(number: int) -> pd.DataFrame:
    return pd.read_csv(PAPER / f"table-{number}.csv")


def with_paper(number: int, ours: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Adds the paper's values as columns `paper_*`, empty where we do not know them. A replica meets its original."""
    paper = paper_table(number)
    shared = [key for key in keys if key in paper]
    originals = ours[shared].apply(lambda column: column.astype(str).replace(ORIGINALS))
    matched = originals.merge(paper, on=shared, how="left", validate="many_to_one").drop(columns=shared)
    return ours.reset_index(drop=True).join(matched.add_prefix("paper_"))


def beside_paper(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """From `with_paper`: each of our rows, and under it the paper's."""
    theirs = table[list(keys)].join(
        table.filter(like="paper_").rename(columns=lambda name: name.removeprefix("paper_"))
    )
    both = [table[theirs.columns].assign(whose="ours"), theirs.dropna().assign(whose="the paper's")]
    return pd.concat(both).sort_index(kind="stable")[[*keys, "whose", *theirs.columns[len(keys) :]]]


def show(table: pd.DataFrame, digits: int = 1) -> HTML:
    """A table as it is, with its text escaped."""
    page = table.to_html(index=False, border=0, na_rep="–", float_format=lambda value: f"{value:.{digits}f}")
    return HTML(_frame(page, len(table)))


def source_of(*functions: Callable[..., object]) -> Markdown:
    """For a rule that several chapters must share."""
    return Markdown(f"```python\n{'\n\n'.join(map(getsource, functions))}```")


def _frame(page: str, n_rows: int) -> str:
    framed = f'<div class="recgap-table">{page}</div>'
    return (
        f"<details><summary>Show all {n_rows} rows</summary>{framed}</details>" if n_rows >= FOLD_FROM_ROWS else framed
    )


@dataclass(frozen=True)
class Tables:
    """Where one run writes its numbered tables."""

    folder: Path

    @classmethod
    def of(cls, folder: object) -> Self:
        """By default a new folder, so that no run overwrites another's numbers."""
        return cls(resolved(str(folder or f"tables/{time.strftime('%Y-%m-%d-%H%M%S')}-{uuid.uuid4().hex[:6]}")))

    def publish(self, number: int, table: pd.DataFrame, rows: Sequence[str], columns: Sequence[str], cell: str) -> HTML:
        """Write a tidy table, and lay it out. `cell` formats our values, and the paper's under them."""
        if table.empty:
            return HTML(f"<p>Table {number} has no rows for the chosen tasks.</p>")

        def content(row: pd.Series) -> str:
            values = {str(name): value for name, value in row.items()}
            paper = {name.removeprefix("paper_"): value for name, value in values.items() if name.startswith("paper_")}
            text = cell.format_map(values)
            if any(map(pd.notna, paper.values())):
                text += f'<br><span class="paper">paper {cell.format_map(paper)}</span>'
            return text.replace("(nan)", "(–)")

        cells = table[[*rows, *columns]].map(lambda name: escape(label(name))).assign(cell=table.apply(content, axis=1))
        wide = cells.pivot_table(index=list(rows), columns=list(columns), values="cell", aggfunc="first", sort=False)
        wide = wide[list(cells[columns[0]].unique())]  # brings the columns under one heading together
        page = wide.to_html(index_names=False, escape=False, border=0, na_rep="").replace("–C", "–&NoBreak;C")
        return HTML(_frame(page, len(wide)) + self.download(f"table-{number}", table))

    def plain(self, number: int, table: pd.DataFrame, digits: int = 1) -> HTML:
        return HTML(show(table, digits).data + self.download(f"table-{number}", table))

    def download(self, name: str, table: pd.DataFrame) -> str:
        """Write a CSV, and link it."""
        with atomic(self.folder / f"{name}.csv") as scratch:
            table.to_csv(scratch, index=False)
        link = "../tables" if self.folder == BOOK_TABLES else quote(os.path.relpath(self.folder))
        return f'<p><a href="{link}/{name}.csv" download>{name}.csv</a></p>'
