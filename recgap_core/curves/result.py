"""Curves as users get them: tables, a picture, and a summary in words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import cycle
from pathlib import Path

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from recgap_core.drawing.folder import Folder
from recgap_core.drawing.picture import GREY, PALETTE, PHONE_INCHES, Picture, shortened
from recgap_core.files import resolved
from recgap_core.ranking.uncertainty import CONFIDENCE

FOLDER = Folder("curve", "curve.svg", ("curve", "areas", "comparisons"))
PANELS = {
    "faithfulness": "Faithfulness (1 is the model's LD)",
    "q": "Q (%)",
    "accuracy": "Accuracy (%)",
    "kl": "KL (lower is better)",
    "ld": "LD",
    "pd": "PD",
}


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    curve: pd.DataFrame
    areas: pd.DataFrame
    comparisons: pd.DataFrame
    baselines: pd.DataFrame  # the scores of the whole model and of the empty circuit
    unit: str
    remarks: Sequence[str] = ()
    inputs: Sequence[Path | None] = ()

    def save(self, folder: str | Path) -> None:
        """`curve.svg`, and each table as a CSV."""
        page = re.sub("<svg .*?>", lambda tag: tag[0] + FOLDER.title, self.picture.svg, count=1, flags=re.DOTALL)
        FOLDER.save(resolved(folder), self.inputs, page, vars(self))

    @cached_property
    def picture(self) -> Picture:
        """The first score across the page, and the others two abreast."""
        first, *others = shown = [metric for metric in PANELS if self.curve[metric].notna().any()]
        others = others[:1] * (len(others) % 2) + others
        mosaic = [[first, first], *(others[start : start + 2] for start in range(0, len(others), 2))]
        height = 1.75 * len(mosaic) + 0.2 * self.curve["circuit"].nunique() + 0.7
        figure = Figure(figsize=(PHONE_INCHES, height), layout="constrained")
        panels = figure.subplot_mosaic(mosaic)  # type: ignore[arg-type]
        for metric, axes in panels.items():
            self._draw(axes, str(metric))
        lines = panels[first].get_lines()
        labels = [*(shortened(name, 44) for name in self.curve["circuit"].unique()), "whole model", "empty circuit"]
        for text in figure.legend(lines, labels, loc="outside upper left", frameon=False, fontsize=9).get_texts():
            text.set_parse_math(False)
        figure.supxlabel(f"{self.unit}s kept; bands are {CONFIDENCE:.0%} intervals over prompts", size=9)
        return Picture(figure, f"{', '.join(PANELS[metric] for metric in shown)} against the number of {self.unit}s.")

    def _draw(self, axes: Axes, metric: str) -> None:
        styles, rankings = cycle(zip(PALETTE, "osD^vP*", strict=True)), self.areas.set_index("circuit")["ranking"]
        for name, rows in self.curve.groupby("circuit", sort=False):
            color, marker = (GREY, ".") if rankings.get(name) == "" else next(styles)
            sizes, low, high = rows["size"], rows[f"{metric}_low"], rows[f"{metric}_high"]
            is_alone = len(rows) == 1
            style = {"markersize": 6, "linestyle": "none"} if is_alone else {"markersize": 3, "linewidth": 1.2}
            axes.plot(sizes, rows[metric], color=color, marker=marker, **style)
            axes.fill_between(sizes, low, high, color=color, alpha=0.7 if is_alone else 0.2, linewidth=int(is_alone))
        for value, dashes in zip(self.baselines[metric], ("--", ":"), strict=True):
            axes.axhline(value, color="black", linestyle=dashes, linewidth=0.7, zorder=0)
        if (self.curve["size"] == 0).any():
            axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        else:
            axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("{x:,.0f}" if self.curve["size"].max() < 10 else "")
        axes.set_title(PANELS[metric], size=10, loc="left")
        axes.tick_params(labelsize=9)
        axes.spines[["top", "right"]].set_visible(False)

    def __str__(self) -> str:
        def areas(row: pd.Series, sign: str = "") -> str:
            bounds = {name: row[[name, f"{name}_low", f"{name}_high"]] for name in ("cpr", "cmd")}
            numbers = {name: [f"{number:{sign}.3f}" for number in each] for name, each in bounds.items()}
            return ", ".join("{} {} ({} to {})".format(name.upper(), *each) for name, each in numbers.items())

        own = self.areas.dropna(subset="cpr")
        pairs = self.comparisons[self.comparisons["second"].isin(own.loc[own["ranking"] != "", "circuit"])]
        lines = [f"{row['circuit']}: {areas(row)}" for _, row in own.iterrows()]
        lines += [f"{row['first']} − {row['second']}: {areas(row, '+')}" for _, row in pairs.iterrows()]
        return "\n".join([*lines, *self.remarks])

    def _repr_html_(self) -> str:
        text = escape(str(self)).replace("\n", "<br>")
        return f'{self.picture._repr_html_()}<p class="tex2jax_ignore mathjax_ignore">{text}</p>'
