"""Figures for any screen: each panel is a picture of its own, as wide as a phone, and a row of them wraps."""

import math
from collections.abc import Iterable
from html import escape
from typing import cast

from IPython.display import HTML
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recgap_core.drawing.picture import Picture

PANEL_INCHES = 3.4
# Inline, since JupyterLab does not have the book's style sheet.
ROW = "display: flex; flex-wrap: wrap; gap: 0.4rem; margin-bottom: 0.4rem; align-items: flex-start"
ITEM = "flex: 1 1 18rem; min-width: 0; max-width: max-content"


def panels(n: int = 1, height: float = 2.6, sharey: bool = True) -> list[Axes]:
    drawn: list[Axes] = []
    for _ in range(n):
        canvas = Figure(figsize=(PANEL_INCHES, height), layout="constrained")
        drawn.append(canvas.add_subplot(sharey=drawn[0] if drawn and sharey else None))
    return drawn


def figure(drawn: Iterable[Axes | Picture], alt: str, caption: str = "", legend: bool = False) -> HTML:
    """`alt` says what a panel shows, after its title. The `legend` has the labels of all panels, once."""
    pictures, keys = [], dict[str, Artist]()
    for each in drawn:
        if isinstance(each, Axes):
            handles, names = each.get_legend_handles_labels()
            keys.update(zip(names, handles, strict=True))
            each = Picture(cast(Figure, each.figure), ": ".join(filter(None, [each.get_title(), alt])))
        pictures.append(each)
    page = _row(pictures)
    if legend and keys:
        canvas = Figure(figsize=(PANEL_INCHES, 0.1 + 0.2 * math.ceil(len(keys) / 2)))
        canvas.legend(keys.values(), keys, loc="center", ncols=2, columnspacing=1, handletextpad=0.4)
        page += _row([Picture(canvas, f"Legend: {'; '.join(keys)}")])
    page += f"<figcaption>{escape(caption)}</figcaption>" * bool(caption)
    return HTML(f'<figure class="recgap-figure">{page}</figure>')


def _row(pictures: Iterable[Picture]) -> str:
    items = "".join(f'<div style="{ITEM}">{picture._repr_html_()}</div>' for picture in pictures)
    return f'<div style="{ROW}">{items}</div>'
