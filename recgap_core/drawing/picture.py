"""A figure as a page shows it: SVG whose text stays text, so that the reader's own fonts draw any script."""

import base64
import io
import threading
import unicodedata
import warnings
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path

lazy import matplotlib
lazy from matplotlib.figure import Figure

from recgap_core.errors import require_known
from recgap_core.files import atomic, resolved

# Okabe and Ito's colour-blind-safe palette.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#999999"
PALETTE = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
PHONE_INCHES = 4.4  # at this width, 9-point text is 10 pixels high on a phone
FORMATS = (".svg", ".png", ".pdf")
_SETTINGS = threading.Lock()  # matplotlib's are global
type Drawn = Figure  # an alias, or the dataclass would import matplotlib


@dataclass(frozen=True, eq=False)
class Picture:
    """A matplotlib `figure` with a `description` in words. A notebook shows it."""

    figure: Drawn
    description: str

    @cached_property
    def svg(self) -> str:
        settings = {"svg.fonttype": "none", "svg.hashsalt": "recgap"}
        with _SETTINGS, matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            self.figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None}, facecolor="white")
        return text.getvalue().replace("font-family: 'DejaVu Sans'", "font-family: 'DejaVu Sans', Verdana, sans-serif")

    def save(self, path: str | Path) -> None:
        """As SVG, PNG or PDF. Only SVG draws the scripts that matplotlib's font lacks."""
        require_known("kind of picture", suffix := resolved(path).suffix.lower(), FORMATS)
        with atomic(resolved(path)) as scratch:
            if suffix == ".svg":
                scratch.write_text(self.svg, "utf-8")
            else:
                self.figure.savefig(scratch, format=suffix[1:], dpi=200)

    def _repr_html_(self) -> str:
        source = f"data:image/svg+xml;base64,{base64.b64encode(self.svg.encode()).decode()}"
        return f'<img alt="{escape(self.description)}" style="max-width:100%;background:white" src="{source}">'

    def __repr__(self) -> str:
        return f"<Picture: {self.description}>"


def shortened(name: str, room: int = 28) -> str:
    """A user's name as a label, in the room of so many Latin letters."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    most = room // 2 if any(unicodedata.east_asian_width(letter) in "WF" for letter in name) else room
    return name if len(name) <= most else f"{name[: (most - 1) // 2]}…{name[-(most // 2) :]}"
