"""Tables for the book: ours with the paper's values beside them, on the page and as CSV."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import pandas as pd
from IPython.display import HTML

from recgap_core.files import DATA, IS_CHECKOUT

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


def with_paper(number: int, ours: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Adds the paper's values as columns `paper_*`, empty where we do not know them. A replica meets its original."""
    paper = pd.read_csv(PAPER / f"table-{number}.csv")
    shared = [key for key in keys if key in paper]
    originals = ours[shared].apply(lambda column: column.astype(str).str.removesuffix("-replica"))
    matched = originals.merge(paper, on=shared, how="left", validate="many_to_one").drop(columns=shared)
    return ours.reset_index(drop=True).join(matched.add_prefix("paper_"))


def publish(number: int, table: pd.DataFrame, rows: Sequence[str], columns: Sequence[str], cell: str) -> HTML:
    """Write a tidy table as `table-N.csv`, and lay it out. `cell` formats our values, and the paper's under them."""
    if table.empty:
        return HTML(f"<p>Table {number} has none of the chosen tasks.</p>")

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
    page = wide.to_html(index_names=False, escape=False, border=0, na_rep="")
    return HTML(_frame(page, len(wide)) + _download(number, table))


def show(table: pd.DataFrame, number: int | None = None, digits: int = 1) -> HTML:
    """A table as it is, with its text escaped. With the paper's `number`, it is written as CSV too."""
    page = table.to_html(index=False, border=0, na_rep="–", float_format=lambda value: f"{value:.{digits}f}")
    return HTML(_frame(page, len(table)) + (_download(number, table) if number else ""))


def _frame(page: str, n_rows: int) -> str:
    framed = f'<div class="recgap-table">{page}</div>'
    return (
        f"<details><summary>Show all {n_rows} rows</summary>{framed}</details>" if n_rows >= FOLD_FROM_ROWS else framed
    )


def _download(number: int, table: pd.DataFrame) -> str:
    TABLES.mkdir(parents=True, exist_ok=True)
    table.to_csv(TABLES / f"table-{number}.csv", index=False)
    return f'<p><a href="../tables/table-{number}.csv" download>table-{number}.csv</a></p>'
