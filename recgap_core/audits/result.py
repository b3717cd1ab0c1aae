"""An audit as users get it: tables, a summary in words, and a folder with a page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from recgap_core.audits import page
from recgap_core.audits.figures import Drawings
from recgap_core.audits.verdicts import headline, listed
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.paths import NO_PATH
from recgap_core.drawing.folder import Folder
from recgap_core.files import resolved
from recgap_core.tasks.task import Task

RELEASED_TABLES = ("circuits", "scores", "verdicts", "misranked", "repairs", "differences")
FOLDER = Folder("audit", "audit.html", tuple(page.TABLES), unlisted=RELEASED_TABLES)


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    task: Task
    audited: list[Circuit]
    circuits: pd.DataFrame
    baselines: pd.DataFrame
    scores: pd.DataFrame
    verdicts: pd.DataFrame
    per_prompt: pd.DataFrame
    contrasts: pd.DataFrame
    differences: pd.DataFrame
    on_the_model: str  # how well it does the task
    model_fails: bool
    misranked: pd.DataFrame = field(default_factory=pd.DataFrame)  # these have no columns until they are computed
    repairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    drawings: Drawings | None = None
    inputs: Sequence[Path | None] = ()

    @property
    def q(self) -> pd.Series:
        """By circuit, from the highest down."""
        return self.circuits.set_index("circuit")["q"].sort_values(ascending=False, kind="stable")

    @property
    def headline(self) -> str:
        return headline(self.q, self.verdicts)

    @property
    def warnings(self) -> list[str]:
        """What could make a verdict worthless."""
        weak = self.circuits.loc[~self.circuits["beats_random"].fillna(True), "circuit"]
        texts = [self.on_the_model] * self.model_fails
        texts += [f"{each.name}: {NO_PATH}" for each in self.audited if each.has_no_path]
        texts += [f"Not clearly better than a random circuit of the same size: {listed(weak)}"] * bool(len(weak))
        return [f"{text}." for text in texts]

    def save(self, folder: str | Path) -> None:
        """`audit.html`, and each table as a CSV."""
        FOLDER.save(resolved(folder), self.inputs, page.whole_page(self, FOLDER.title), vars(self))

    def __str__(self) -> str:
        both = pd.concat([self.circuits, self.baselines])[page.SUMMARY].dropna(axis=1, how="all")
        table = both.round({"q": 1, "accuracy": 1}).round(3).replace(-0.0, 0.0).to_string(index=False)
        return "\n".join([self.headline, *self.warnings, "", table, "", *self.verdicts["statement"]])

    def _repr_html_(self) -> str:
        return page.body(self, is_saved=False)
