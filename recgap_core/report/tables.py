"""Tables for the book: ours with the paper's values beside them, on the page and as CSV."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import pandas as pd
from IPython.display import HTML

from recgap_core.files import DATA, IS_CHECKOUT
from recgap_core.tasks import PANEL

PAPER = DATA / "book" / "paper"
TABLES = (DATA if IS_CHECKOUT else Path()) / "_build" / "tables"
FOLD_FROM_ROWS = 16
LABELS = {
    "eap": "EAP",
    "eap-ig": "EAP-IG",
    "acdc": "ACDC",
    "edge-sp": "Edge-SP",
    "ioi": "IOI",
    "kl": "KL",
    "ld": "LD",
    "pd": "PD",
    "resample": "Resampling",
    "R-C": "R–C",
    "C-C": "C–C",
}


def label(name: str) -> str:
    """A task, metric or intervention as readers see it. A replica always says that it is one."""
    if name.endswith("-replica"):
        return f"{label(name.removesuffix('-replica'))} (replica)"
    if name.startswith("interpbench-"):
        return name.replace("interpbench-", "InterpBench ")
    return LABELS.get(name, name.title() if name.islower() and " " not in name else name)


def suite(task: str) -> str:
    return "InterpBench" if task.startswith("interpbench") else "Human"


def scope(tasks: Iterable[str]) -> str:
    """Names a pooled row, so that no replica hides in it."""
    names = set(tasks)
    n_replicas = sum(name.endswith("-replica") for name in names)
    if len(names) == 1:
        return label(*names)
    return (
        f"{len(names)} replicas"
        if n_replicas == len(names)
        else f"{len(names)} tasks with {n_replicas or 'no'} replica{'s' * (n_replicas > 1)}"
    )


def is_whole_panel(tasks: Iterable[str], of_suite: str | None = None) -> bool:
    """Whether a figure pooled over these tasks can stand beside the paper's: each of its tasks is there, once."""
    names = [name.removesuffix("-replica") for name in set(tasks) if of_suite in (None, suite(name))]
    return sorted(names) == sorted(name for name in PANEL if of_suite in (None, suite(name)))


def paper_table(number: int) -> pd.DataFrame:
    return pd.read_csv(PAPER / f"table-{number}.csv")


def with_paper(number: int, ours: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Adds the paper's values as columns `paper_*`, empty where we do not know them. A replica meets its original."""
    paper = paper_table(number)
    shared = [key for key in keys if key in paper]
    originals = ours[shared].apply(lambda column: column.astype(str).str.removesuffix("-replica"))
    matched = originals.merge(paper, on=shared, how="left", validate="many_to_one").drop(columns=shared)
    return ours.reset_index(drop=True).join(matched.add_prefix("paper_"))


def publish(number: int, table: pd.DataFrame, rows: Sequence[str], columns: Sequence[str], cell: str) -> HTML:
    """Write a tidy table as `table-N.csv`, and lay it out. `cell` formats our values, and the paper's under them."""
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
    return HTML(_frame(page, len(wide)) + download(f"table-{number}", table))


def beside_paper(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """From `with_paper`: each of our rows, and under it the paper's."""
    theirs = table[list(keys)].join(
        table.filter(like="paper_").rename(columns=lambda name: name.removeprefix("paper_"))
    )
    both = [table[theirs.columns].assign(whose="ours"), theirs.dropna().assign(whose="the paper's")]
    return pd.concat(both).sort_index(kind="stable")[[*keys, "whose", *theirs.columns[len(keys) :]]]


def show(table: pd.DataFrame, number: int | None = None, digits: int = 1) -> HTML:
    """A table as it is, with its text escaped. With the paper's `number`, it is written as CSV too."""
    page = table.to_html(index=False, border=0, na_rep="–", float_format=lambda value: f"{value:.{digits}f}")
    return HTML(_frame(page, len(table)) + (download(f"table-{number}", table) if number else ""))


def _frame(page: str, n_rows: int) -> str:
    framed = f'<div class="recgap-table">{page}</div>'
    return (
        f"<details><summary>Show all {n_rows} rows</summary>{framed}</details>" if n_rows >= FOLD_FROM_ROWS else framed
    )


def download(name: str, table: pd.DataFrame) -> str:
    """Write a CSV, and link it."""
    TABLES.mkdir(parents=True, exist_ok=True)
    table.to_csv(TABLES / f"{name}.csv", index=False)
    return f'<p><a href="../tables/{name}.csv" download>{name}.csv</a></p>'
