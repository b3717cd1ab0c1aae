"""Tables for the book: ours with the paper's values beside them, on the page and as CSV."""

import time
import uuid
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from inspect import getsource
from pathlib import Path
from typing import Self

import pandas as pd
from IPython.display import HTML, Markdown

from recgap_book.panel import ORIGINALS, label, on_replica
from recgap_core.files import DATA, as_csv, atomic, resolved
from recgap_core.ranking.pairs import misranking

PAPER = DATA / "book" / "paper"
FOLD_FROM_ROWS = 16
# The columns of the paper's tables of misranked pairs, and their two kinds of cell.
CELLS = ["intervention", "kind"]
RATE, RATE_KEY = "{rate:.1f} ({delta_q:.2f})", "Misranked pairs in percent and, in parentheses, their mean loss in Q."
COUNT, COUNT_KEY = "{misranked:.0f}/{pairs:.0f}", "Misranked pairs over all pairs, ties included."


def paper_table(number: int) -> pd.DataFrame:
    return pd.read_csv(PAPER / f"table-{number}.csv")


def paper_rate(number: int, row: str) -> float:
    """The paper's rate among candidate pairs under resampling, for a method or a score of one of its pooled tables."""
    table = paper_table(number).query("intervention == 'resample' and kind == 'C-C'")
    return float(table.set_index(table.columns[0])["rate"][row])


def paper_repairs() -> pd.Series:
    """The paper's `confirmed` repairs and `cases`, over its whole cohort."""
    return paper_table(26).query("stratum == 'all' and level == 'Any'").iloc[0]


def with_paper(number: int, ours: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Adds the paper's values as columns `paper_*`, empty where we do not know them. A replica meets its original."""
    paper = paper_table(number)
    shared = [key for key in keys if key in paper]
    originals = ours[shared].apply(lambda column: column.astype(str).replace(ORIGINALS))
    matched = originals.merge(paper, on=shared, how="left", validate="many_to_one").drop(columns=shared)
    return ours.reset_index(drop=True).join(matched.add_prefix("paper_"))


def counted(number: int, pairs: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The misranked pairs in some groups, with the paper's."""
    return with_paper(number, misranking(pairs, [*by, *CELLS]), [*by, *CELLS])


def beside_paper(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """From `with_paper`: each of our rows, and under it the paper's."""
    theirs = table[list(keys)].join(
        table.filter(like="paper_").rename(columns=lambda name: name.removeprefix("paper_"))
    )
    both = [table[theirs.columns].assign(whose="ours"), theirs.dropna().assign(whose="the paper's")]
    return pd.concat(both).sort_index(kind="stable")[[*keys, "whose", *theirs.columns[len(keys) :]]]


def show(table: pd.DataFrame, digits: int = 1, caption: str = "") -> HTML:
    """A table as it is, with its text escaped."""
    return _captioned(escape(caption), _grid(table, digits))


def source_of(*functions: Callable[..., object]) -> Markdown:
    """For a rule that several chapters must share."""
    return Markdown(f"```python\n{'\n\n'.join(map(getsource, functions))}```")


@dataclass(frozen=True)
class Tables:
    """Where one run writes its tables. One of the paper's goes by its number, and any other by a name."""

    folder: Path

    @classmethod
    def of(cls, folder: object) -> Self:
        """By default a new folder, so that no run overwrites another's numbers."""
        return cls(resolved(str(folder or f"tables/{time.strftime('%Y-%m-%d-%H%M%S')}-{uuid.uuid4().hex[:6]}")))

    def publish(
        self,
        name: int | str,
        table: pd.DataFrame,
        rows: Sequence[str],
        columns: Sequence[str],
        cell: str,
        caption: str = "",
    ) -> HTML:
        """Write a tidy table, and lay it out. `cell` formats our values, and the paper's under them."""
        return self._apart(name, table, caption, lambda part: _pivoted(part, rows, columns, cell))

    def plain(self, name: int | str, table: pd.DataFrame, digits: int = 1, caption: str = "") -> HTML:
        """Write a table, and show it as it is, but for a column `task`, which gets its labels."""
        readable = {"task": lambda part: part["task"].map(label)} if "task" in table else {}
        return self._apart(
            name, table, caption, lambda part: _grid(part.assign(**readable).rename(columns={"task": "Task"}), digits)
        )

    def download(self, name: str, table: pd.DataFrame) -> str:
        """Write a CSV. The link holds a copy, so that it works wherever the page or the notebook goes."""
        content = as_csv(table).encode()
        with atomic(self.folder / f"{name}.csv") as scratch:
            scratch.write_bytes(content)
        return f'<a href="data:text/csv;base64,{b64encode(content).decode()}" download="{name}.csv">{name}.csv</a>'

    def _apart(
        self, name: int | str, table: pd.DataFrame, caption: str, lay_out: Callable[[pd.DataFrame], str]
    ) -> HTML:
        """Published models first, and under them the replicas."""
        if table.empty:
            return HTML("<p>The chosen tasks have no rows in this table.</p>")
        is_replica = on_replica(table).to_numpy() if "task" in table else [False] * len(table)
        parts = [lay_out(part) for _, part in table.groupby(is_replica)]
        link = self.download(f"table-{name}" if isinstance(name, int) else name, table)
        return _captioned(f"{escape(caption)} {link}", '<p class="recgap-apart">On replicas:</p>'.join(parts))


def _pivoted(table: pd.DataFrame, rows: Sequence[str], columns: Sequence[str], cell: str) -> str:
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
    return _frame(page, len(wide))


def _grid(table: pd.DataFrame, digits: int) -> str:
    page = table.to_html(index=False, border=0, na_rep="–", float_format=lambda value: f"{value:.{digits}f}")
    return _frame(page, len(table))


def _frame(page: str, n_rows: int) -> str:
    framed = f'<div class="recgap-table">{page}</div>'
    return (
        f"<details><summary>Show all {n_rows} rows</summary>{framed}</details>" if n_rows >= FOLD_FROM_ROWS else framed
    )


def _captioned(caption: str, body: str) -> HTML:
    return HTML(f'<figure class="recgap-figure">{f"<figcaption>{caption}</figcaption>" * bool(caption)}{body}</figure>')
