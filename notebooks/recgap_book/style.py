"""One style for every figure of the book. Markers repeat what the colours say."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from recgap_core.drawing.picture import BLUE, ORANGE

GREEN, PINK = "#009E73", "#CC79A7"
INTERVENTION_STYLES = {
    "resample": {"color": BLUE, "marker": "o"},
    "mean": {"color": ORANGE, "marker": "s"},
    "zero": {"color": GREEN, "marker": "^"},
}
PAPER_STYLE = {"marker": "D", "s": 34, "facecolors": "none", "edgecolors": ORANGE, "label": "the paper's"}


def use_style() -> None:
    rcParams["figure.constrained_layout.use"] = True
    rcParams["figure.dpi"] = 130
    rcParams["font.size"] = 9
    rcParams["axes.titlesize"] = 10
    rcParams["axes.spines.top"] = rcParams["axes.spines.right"] = rcParams["legend.frameon"] = False


def draw_intervals(axes: Axes, x: ArrayLike, rows: pd.DataFrame, **style: Any) -> None:
    """Each row's `rate`, with a bar from `low` to `high`."""
    errors = np.abs([rows["rate"] - rows["low"], rows["high"] - rows["rate"]])
    axes.errorbar(x, rows["rate"], errors, linestyle="none", linewidth=1, markersize=4, **style)
