"""Figures for any screen: each panel is a picture of its own, as wide as a phone, and a row of them wraps."""

import re
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from io import BytesIO
from typing import cast

from IPython.display import HTML
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PANEL_INCHES = 3.4
# Inline, since JupyterLab does not have the book's style sheet.
ROW = "display: flex; flex-wrap: wrap; gap: 0.4rem; align-items: flex-start"


def panels(n: int = 1, height: float = 2.6, sharey: bool = True) -> list[Axes]:
    drawn: list[Axes] = []
    for _ in range(n):
        canvas = Figure(figsize=(PANEL_INCHES, height), layout="constrained")
        drawn.append(canvas.add_subplot(sharey=drawn[0] if drawn and sharey else None))
    return drawn


def figure(drawn: Iterable[Axes], alt: str, caption: str = "", legend: bool = False) -> HTML:
    """`alt` says what a panel shows, after its title. The `legend` has the labels of all panels, once."""
    drawn = list(drawn)
    images = [
        image(cast(Figure, axes.figure), ": ".join(filter(None, [axes.get_title().replace("\n", " "), alt])))
        for axes in drawn
    ]
    keys = {name: key for axes in drawn for key, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    if legend and keys:
        canvas = Figure(figsize=(PANEL_INCHES, 0.1 + 0.2 * -(-len(keys) // 2)))
        canvas.legend(keys.values(), keys, loc="center", ncols=2, columnspacing=1, handletextpad=0.4)
        images.append(f'<div style="width: 100%">{image(canvas, f"Legend: {'; '.join(keys)}")}</div>')
    return framed(images, caption)


def framed(images: Iterable[str], caption: str = "") -> HTML:
    """Pictures that are HTML already, as one figure."""
    below = f"<figcaption>{escape(caption)}</figcaption>" * bool(caption)
    return HTML(f'<figure class="recgap-figure"><div style="{ROW}">{"".join(images)}</div>{below}</figure>')


def image(canvas: Figure, alt: str) -> str:
    canvas.savefig(svg := BytesIO(), format="svg", metadata={"Date": None})
    data = b64encode(re.sub(rb"\s+", b" ", svg.getvalue())).decode()
    return f'<img src="data:image/svg+xml;base64,{data}" alt="{escape(alt)}" style="max-width: 100%">'
