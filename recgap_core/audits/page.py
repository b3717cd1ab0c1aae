"""An audit's result: tables, and one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from recgap_core.audits.drawing import BLUE, GREY, ORANGE, draw_circuit
from recgap_core.audits.findings import TOO_CLOSE
from recgap_core.audits.folder import FOLDER
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.paths import NO_PATH
from recgap_core.files import resolved
from recgap_core.ranking.uncertainty import CONFIDENCE
from recgap_core.tasks.task import Task

MOST_DRAWINGS = 10
UNFINISHED = ["Not computed yet. Reload this page when the audit has finished."]
HEAD = f"""<meta charset="utf-8">{FOLDER.title}
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">"""
STYLE = """
.recgap-audit {max-width: 58rem; margin: auto; padding: 0 1rem; font: 1rem/1.5 system-ui, sans-serif}
.recgap-audit li {overflow-wrap: anywhere}
.recgap-audit div {overflow-x: auto}
.recgap-audit table {border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap}
.recgap-audit th, .recgap-audit td {padding: .2rem .7rem; border-bottom: 1px solid #8884; text-align: right}
.recgap-audit th:first-child, .recgap-audit td:first-child {text-align: left}
.recgap-audit img {max-width: 100%; background: white}
"""
HEADINGS = {
    "kl": "KL",
    "ld": "LD",
    "pd": "PD",
    "q": "Q (%)",
    "delta_q": "Q lost",
    "metric": "Score",
    "level": "Level (%)",
}


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    task: Task
    audited: list[Circuit]
    circuits: pd.DataFrame
    scores: pd.DataFrame
    verdicts: pd.DataFrame
    differences: pd.DataFrame
    misranked: pd.DataFrame = field(default_factory=pd.DataFrame)  # these have no columns until they are computed
    repairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    remarks: Sequence[str] = ()
    inputs: Sequence[Path | None] = ()

    def save(self, folder: str | Path) -> None:
        """`audit.html`, and each table as a CSV."""
        page = f'<!doctype html><html lang="en"><head>{HEAD}</head><body>{self._body(1)}</body></html>'
        FOLDER.save(resolved(folder), self.inputs, page, vars(self))

    def __str__(self) -> str:
        return "\n".join(self.verdicts["statement"])

    def _repr_html_(self) -> str:
        return self._body(2)

    def _body(self, level: int) -> str:
        def section(title: str, text: str, *parts: str) -> str:
            return f"<h{level + 1}>{title}</h{level + 1}><p>{text}</p>{''.join(parts)}"

        counts = {split: sum(map(len, self.task.splits[split])) for split in ("validation", "test")}
        about = (
            f"{len(self.audited)} circuits of {self.task.checkpoint.name}, on {self.task.name}: "
            f"{counts['validation']:,} validation and {counts['test']:,} test prompts."
        )
        cut_off = self.circuits.query("connected_size == 0")["circuit"]
        remarks = [*self.remarks, *(f"{name}: {NO_PATH}" for name in cut_off)]
        about = "".join(f"<p>{escape(text)}</p>" for text in (about, *(f"{remark}." for remark in remarks)))
        statements = "".join(f"<li>{escape(statement)}</li>" for statement in self.verdicts["statement"])
        sections = [
            section(
                "Verdicts",
                f"Q is {self._meaning_of_q()}, on test prompts under resampling. Each interval is paired over prompts, "
                f"and holds with {CONFIDENCE:.0%} confidence for its own pair, not for all pairs at once.",
                _image(self._intervals(), "The difference in Q for each pair, with its interval"),
                f"<ul>{statements}</ul>",
            ),
            section(
                "Circuits",
                "The connected size counts the components on a path from the input to the logits.",
                _table(self.circuits),
            ),
            section("Faithfulness", *self._faithfulness()),
            section("Scores that misrank", *self._misranking()),
            section("Restoring context", *self._restoration()),
            section("Where the circuits differ", *self._drawings()),
        ]
        # MathJax, in a notebook, would take a name between dollar signs for a formula.
        return (
            f'<style>{STYLE}</style><section class="recgap-audit tex2jax_ignore mathjax_ignore">'
            f"<h{level}>Which circuit is better?</h{level}>{about}{''.join(sections)}</section>"
        )

    def _meaning_of_q(self) -> str:
        answers = self.task.splits["test"][0].answers
        if answers and answers.q_is_accuracy:
            return "how often a circuit's top answer is a right one"
        if any(prompts.answers and prompts.answers.pooled for prompts in self.task.splits["test"]):
            return (
                "how often a circuit's top answer is the intact model's, or with several right ones, as right or wrong"
            )
        choice = "answer" if answers else "token, over the whole vocabulary,"
        return f"how often a circuit's top {choice} is the intact model's"

    def _faithfulness(self) -> list[str]:
        rows = self.scores.query("split == 'validation'").drop(columns=["size", "split", "q"]).dropna(axis=1, how="all")
        return (
            UNFINISHED
            if rows.empty
            else ["On validation prompts. Lower KL is better, and higher LD and PD.", _table(rows)]
        )

    def _misranking(self) -> list[str]:
        if self.misranked.columns.empty:
            return UNFINISHED
        if self.misranked.empty:
            return ["No score prefers a circuit with a lower Q."]
        text = (
            "Each of these prefers the circuit with the lower Q. "
            f"A pair that is not decided is {TOO_CLOSE}, so there the score may be right."
        )
        return [
            text,
            _table(self.misranked[["metric", "intervention", "better", "worse", "delta_q", "gap", "decided"]]),
        ]

    def _restoration(self) -> list[str]:
        if self.repairs.columns.empty:
            return UNFINISHED
        if self.repairs.empty:
            return [
                "Not tried."
                if self.misranked["decided"].any()
                else "No decided pair is misranked, so there is nothing to repair."
            ]
        text = (
            "For each decided pair that is misranked, a share of the receivers read their excluded edges from the "
            "intact run, in both circuits. A repair is confirmed if the score then prefers the better circuit on "
            "validation and on test prompts: a negative gap."
        )
        shown = ["metric", "intervention", "better", "worse", "level", "validation_gap", "test_gap", "confirmed"]
        return [text, _table(self.repairs[shown])]

    def _intervals(self) -> Figure:
        rows = self.verdicts
        figure = Figure(figsize=(7, 0.9 + 0.28 * len(rows)), layout="constrained")
        axes, colors = figure.subplots(), [GREY if verdict == TOO_CLOSE else BLUE for verdict in rows["verdict"]]
        axes.axvline(0, color="black", linewidth=0.6)
        axes.hlines(rows.index, rows["low"], rows["high"], colors=colors)
        axes.scatter(rows["delta_q"], rows.index, c=colors, zorder=2)
        labels = [f"{_short(first)} − {_short(second)}" for first, second in rows[["first", "second"]].to_numpy()]
        axes.set_yticks(rows.index, labels, parse_math=False)
        axes.set(xlabel="difference in Q (points); grey is too close to call", ylim=(len(rows) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
        return figure

    def _drawings(self) -> list[str]:
        """Each circuit beside the one with the highest Q."""
        best, *others = (self.audited[index] for index in (-self.circuits["q"]).argsort(kind="stable"))
        parts = [
            "Each circuit beside the one with the highest Q. Grey is shared, and colour is a circuit's own. "
            f"Dots are heads, and squares MLPs. At most {MOST_DRAWINGS} are drawn; differences.csv lists every edge."
        ]
        for other in others[:MOST_DRAWINGS]:
            figure = Figure(figsize=(8, 2.4 + 0.12 * best.graph.n_layers), layout="constrained")
            for axes, own, rest, color in zip(
                figure.subplots(1, 2), (best, other), (other, best), (BLUE, ORANGE), strict=True
            ):
                draw_circuit(axes, own, color, against=rest)
                only = (own.kept & ~rest.kept).sum()
                axes.set_title(
                    f"{_short(own.name)}: {only:,} edges of its own", color=color, fontsize=10, parse_math=False
                )
            parts.append(_image(figure, f"{best.name} beside {other.name}"))
        return parts


def _table(table: pd.DataFrame) -> str:
    readable = table.rename(columns=lambda name: HEADINGS.get(name, name.replace("_", " ").capitalize()))
    for column in readable.select_dtypes(bool):
        readable[column] = readable[column].map({True: "yes", False: "no"})
    if "Score" in readable:
        readable["Score"] = readable["Score"].str.upper()
    return f"<div>{readable.to_html(index=False, border=0, na_rep='–', float_format='{:.4g}'.format)}</div>"


def _image(figure: Figure, description: str) -> str:
    figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'


def _short(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:13]}…{name[-14:]}"
