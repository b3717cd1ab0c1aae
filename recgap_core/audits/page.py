"""An audit as HTML that needs no other file, and no script."""

from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from recgap_core.audits.figures import leads, levels
from recgap_core.audits.verdicts import SCORE_NAMES, TOO_CLOSE, against
from recgap_core.drawing.picture import Picture
from recgap_core.ranking.uncertainty import CONFIDENCE
from recgap_core.tasks.task import Task
lazy from recgap_core.audits.result import Audit

OPEN_PAIRS, OPEN_ROWS = 6, 15  # more are folded away
UNFINISHED = "Not computed yet. Reload this page when the audit has finished."
SUMMARY = ["circuit", "q", "size", "connected_size", "accuracy", "faithfulness", "kl"]
HEADINGS = SCORE_NAMES | {"faithfulness": "Faithfulness", "connected_size": "Connected", "metric": "Score"}
HEADINGS |= {"q": "Q\xa0(%)", "accuracy": "Accuracy (%)", "delta_q": "Q lost", "level": "Level (%)"}
TABLES: dict[str, str] = {
    "circuits": "each circuit on test prompts",
    "baselines": "the same for the whole model, the empty circuit and random ones",
    "verdicts": "each pair, with intervals for its differences in Q, KL, LD, PD and faithfulness",
    "scores": "each circuit under each intervention",
    "per_prompt": "each test prompt with its text, for each circuit and donor",
    "contrasts": "the prompts on which each pair differs most",
    "differences": "the edges that not all circuits keep",
    "misranked": "the scores that prefer a lower Q",
    "repairs": "what restoring context did to those",
}
TERMS = {
    "Circuit": "The part of the model that is kept. Its size counts its edges, nodes or heads, and its connected size "
    "those on a path from the input to the logits.",
    "Intervention": "What the excluded edges carry: their activations on another prompt, the donor (resample); their "
    "mean over many prompts (mean); or nothing (zero).",
    "Baselines": "The whole model (full), the circuit with no edges (empty), and a random circuit of each size.",
    "Interval": f"The range that holds the true value with {CONFIDENCE:.0%} confidence. For a difference it is paired "
    "over prompts, and holds for its own pair, not for all pairs at once.",
    "Accuracy": "How often a circuit's top answer is a right one.",
    "KL": "How far a circuit's next-token probabilities are from the whole model's. Lower is better.",
    "LD, PD": "The right answer's logit, or its probability, less the wrong one's. Higher is better.",
    "Faithfulness": "LD on a scale from the empty circuit's (0) to the whole model's (1).",
    "Gap": "How far a score favours the circuit with the lower Q.",
}


def whole_page(audit: Audit, title: str) -> str:
    head = '<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">'
    head = f'<head><meta charset="utf-8">{title}{head}</head>'
    return f'<!doctype html><html lang="en">{head}<body style="margin: 1rem">{body(audit, True)}</body></html>'


def body(audit: Audit, is_saved: bool) -> str:
    """A saved page has the CSVs beside it."""
    level = 1 if is_saved else 2
    sections = {
        "Verdicts": _verdicts(audit),
        "Prompts on which they differ most": _contrasts(audit),
        "Where the circuits differ": _drawings(audit),
        "Faithfulness scores": _scores(audit),
        "Scores that misrank": _misranking(audit),
        "Restoring context": _restoration(audit),
        "Terms": f"<dl>{''.join(f'<dt>{term}</dt><dd>{text}</dd>' for term, text in TERMS.items())}</dl>",
    }
    if is_saved:
        links = (f'<li><a href="{name}.csv">{name}.csv</a>: {text}.</li>' for name, text in TABLES.items())
        sections["Files"] = f"<ul>{''.join(links)}</ul>"
    parts = "".join(f"<h{level + 1}>{title}</h{level + 1}>{content}" for title, content in sections.items())
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    # MathJax, in a notebook, would take a name between dollar signs for a formula.
    return (
        f'<style>{style}</style><section class="recgap-audit tex2jax_ignore mathjax_ignore">'
        f"<h{level}>Circuit audit</h{level}>{_opening(audit)}{parts}</section>"
    )


def _opening(audit: Audit) -> str:
    task, counts = audit.task, {split: sum(map(len, audit.task.splits[split])) for split in ("validation", "test")}
    about = (
        f"Q is {_meaning_of_q(task)}, on held-out test prompts, when all that it excludes runs on another prompt. "
        "Only Q decides which circuit is better. The other terms are explained at the end."
    )
    source = (
        f"The model is {task.checkpoint.name}, and the task is {task.name}, with {counts['validation']:,} validation "
        f"and {counts['test']:,} test prompts."
    )
    remarks = (f"{text}." for text in (task.reading, audit.on_the_model * (not audit.model_fails)) if text)
    ranked = audit.circuits.set_index("circuit").loc[audit.q.index].reset_index()
    return (
        f'<p class="headline"><b>{escape(audit.headline)}</b></p>'
        + "".join(f'<p class="caution">{escape(text)}</p>' for text in audit.warnings)
        + _text(about)
        + _pictures(levels(audit.circuits, audit.baselines))
        + _table(pd.concat([ranked, audit.baselines])[SUMMARY])
        + _text(" ".join([source, *remarks]))
    )


def _meaning_of_q(task: Task) -> str:
    answers = task.splits["test"][0].answers
    if answers and answers.q_is_accuracy:
        return "how often a circuit's top answer is a right one"
    if any(prompts.answers and prompts.answers.pooled for prompts in task.splits["test"]):
        return "how often a circuit's top answer is the whole model's, or with several right ones, as right or wrong"
    return f"how often a circuit's top {'answer' if answers else 'token, of all tokens,'} is the whole model's"


def _verdicts(audit: Audit) -> str:
    statements = f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in audit.verdicts['statement'])}</ul>"
    statements = _folded(statements, len(audit.verdicts), OPEN_PAIRS, "verdicts")
    text = f"A circuit is better if the interval of its lead in Q excludes zero. If not, the pair is {TOO_CLOSE}."
    return _text(text) + _pictures(leads(best := audit.q.index[0], against(best, audit.verdicts))) + statements


def _contrasts(audit: Audit) -> str:
    leaders = list(audit.q.index[:2])
    rows = audit.contrasts[audit.contrasts[["first", "second"]].isin(leaders).all(axis=1)]
    if rows.empty:
        return _text(f"{leaders[0]} and {leaders[1]} score alike on every test prompt.")
    first, second = rows[["first", "second"]].iloc[0]
    score = "ld" if rows["first_ld"].notna().any() else "kl"
    shown = rows[["text", "first_q", "second_q", f"first_{score}", f"second_{score}"]]
    headings = ["Prompt", *(f"{name}\xa0({label})" for name in ("Q", score.upper()) for label in "AB")]
    text = f"The two circuits with the highest Q: A is {first}, and B is {second}. Each value is a mean over donors."
    return _text(text) + _table(shown.set_axis(headings, axis=1), "prompts")


def _drawings(audit: Audit) -> str:
    if not audit.drawings:
        return _text(UNFINISHED)
    text = "The circuit with the highest Q against those that follow it, from the input up to the logits."
    return _text(text) + _pictures(*audit.drawings.pictures)


def _scores(audit: Audit) -> str:
    rows = audit.scores.query("split == 'validation'")[["circuit", "intervention", *SCORE_NAMES]]
    return _text(UNFINISHED) if rows.empty else _text("On validation prompts.") + _table(rows)


def _misranking(audit: Audit) -> str:
    if audit.misranked.empty:
        return _text(UNFINISHED if audit.misranked.columns.empty else "No score prefers a circuit with a lower Q.")
    text = (
        "On validation prompts, each of these prefers the circuit with the lower Q. "
        f"A pair that is not decided is {TOO_CLOSE}, so there the score may be right."
    )
    shown = ["better", "worse", "metric", "intervention", "delta_q", "gap", "decided"]
    return _text(text) + _table(audit.misranked[shown].rename(columns={"better": "Higher Q", "worse": "Lower Q"}))


def _restoration(audit: Audit) -> str:
    if audit.repairs.columns.empty:
        return _text(UNFINISHED)
    if audit.repairs.empty:
        is_skipped = audit.misranked["decided"].any()
        return _text("Not tried." if is_skipped else "No decided pair is misranked, so there is nothing to repair.")
    text = (
        "For each decided pair that is misranked, a share of the heads' and MLPs' inputs, the level, read their "
        "excluded edges from the whole model's run, in both circuits. A repair is confirmed if the score then prefers "
        "the better circuit on validation and on test prompts: a negative gap."
    )
    shown = ["better", "worse", "metric", "intervention", "level", "validation_gap", "test_gap", "confirmed"]
    return _text(text) + _table(audit.repairs[shown])


def _text(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _pictures(*pictures: Picture) -> str:
    return f'<div class="pictures">{"".join(picture._repr_html_() for picture in pictures)}</div>'


def _table(table: pd.DataFrame, kind: str = "") -> str:
    def cell(name: Any, value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, float):
            return f"{value:,}" if isinstance(value, int) else str(value).upper() if name == "metric" else str(value)
        is_percent = name in ("q", "accuracy", "delta_q") or name.startswith("Q\xa0")
        return (
            "–" if value != value else format(value, "z.1f" if is_percent else "z.3f" if abs(value) >= 0.01 else "z.2g")
        )

    table = table.dropna(axis=1, how="all")
    headings = (HEADINGS.get(name, name[0].upper() + name[1:].replace("_", " ")) for name in table.columns)
    rows = ("".join(f"<td>{escape(cell(*each))}</td>" for each in row.items()) for row in table.to_dict("records"))
    head, cells = "".join(f"<th>{text}</th>" for text in headings), "".join(f"<tr>{row}</tr>" for row in rows)
    framed = f'<div class="frame {kind}"><table><thead><tr>{head}</tr></thead><tbody>{cells}</tbody></table></div>'
    return _folded(framed, len(table), OPEN_ROWS, "rows")


def _folded(content: str, n: int, most: int, kind: str) -> str:
    return f"<details><summary>Show all {n:,} {kind}</summary>{content}</details>" if n > most else content
