"""Verdicts on simulated prompts, whose true differences are known."""

import re

import numpy as np
import pandas as pd
import pytest

from recgap_core.audits.verdicts import TOO_CLOSE, headline, verdict_table
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.ranking.uncertainty import Samples, paired_difference

GRAPH = Graph(1, 3, has_mlps=False)
A, B, C = (
    Circuit.of(name, "m", GRAPH, [f"input->a0.h{head}<v>", f"a0.h{head}->logits"]) for head, name in enumerate("abc")
)


def samples(values, n_donors=1):
    """From each circuit's q, kl and ld, as arrays of prompts by donors."""
    tables = []
    for name, (q, kl, ld) in ({"full": (100, 0, 4), "empty": (0, 3, 0)} | values).items():
        q, kl, ld, _ = (each.ravel() for each in np.broadcast_arrays(q, kl, ld, values["a"][0] * np.ones(n_donors)))
        text = np.arange(len(q)) // n_donors
        tables.append(pd.DataFrame({"circuit": name, "text": text, "q": q, "kl": kl, "ld": ld, "pd": ld / 10}))
    return Samples(pd.concat(tables, ignore_index=True).assign(prompt=0, donor=0))


def test_each_interval_covers_although_a_prompts_donors_are_alike():
    rng, truth, covered = np.random.default_rng(0), {"q": 10, "kl": -0.35, "ld": 1, "faithfulness": 0.25}, []
    for _ in range(200):
        ease, margin, other = rng.random((2, 60, 1)), rng.gamma(4, 1, (60, 1)), rng.normal(size=(60, 1))
        q = 100.0 * (np.where(rng.random((2, 60, 3)) < 0.7, ease, rng.random((2, 60, 3))) < [[[0.9]], [[0.8]]])
        kl, noise = rng.gamma(0.7, size=(2, 60, 1)) * rng.gamma(9, 1 / 9, (2, 60, 3)), rng.normal(0, 0.3, (60, 3))
        values = {"a": (q[0], kl[0], 0.75 * margin + other + noise), "b": (q[1], 1.5 * kl[1], 0.5 * margin)}
        drawn = samples(values | {"full": (100, 0, margin)}, 3)
        found = {metric: drawn.difference(metric, "a", "b") for metric in truth}
        covered.append([found[metric].low <= value <= found[metric].high for metric, value in truth.items()])
    assert np.mean(covered, axis=0) == pytest.approx(0.955, abs=0.035)  # the simulation's own error is 0.015


NOISE = np.random.default_rng(0).normal(0, 0.1, (100, 1))
ALWAYS = np.full((100, 1), 100.0)


def right_on(n):
    return ALWAYS * (np.arange(100) < n)[:, None]


def test_scores_separate_what_q_cannot_and_name_no_winner():
    table = verdict_table([A, B], samples({"a": (ALWAYS, 1 + NOISE, 2 + NOISE), "b": (right_on(99), 2, 3)}))
    row = table.iloc[0]
    assert (row["verdict"], row["separated_by"]) == (TOO_CLOSE, "kl ld pd faithfulness")
    assert "KL favours a, while LD, PD and faithfulness favour b. That does not show which" in row["statement"]
    assert f"about {row['prompts_needed']:,.0f} test prompts" in row["statement"]
    assert headline(pd.Series({"a": 100, "b": 99}), table).startswith("There is no clear winner: a and b")


def test_q_decides_against_every_score():
    table = verdict_table(
        [A, B, C], samples({"a": (right_on(70), 1, 3), "b": (ALWAYS, 2, 1), "c": (right_on(50), 0, 4)})
    )
    assert table["verdict"].tolist() == ["worse", "better", "better"] and not table["separated_by"].any()
    expected = "b is the best of the 3 circuits: its Q is 100.0%, against 70.0% for a."
    assert headline(pd.Series({"a": 70, "b": 100, "c": 50}), table) == expected


def test_rounding_separates_nothing_and_a_tie_says_how_many_prompts_would_show_a_point():
    row = verdict_table([A, B], samples({"a": (ALWAYS, 1, 2), "b": (ALWAYS, 1 + 1e-7, 2 + 1e-7)})).iloc[0]
    assert row["separated_by"] == "" and "No faithfulness score separates them" in row["statement"]
    needed = int(re.search(r"about ([\d,]+) test prompts would show", row["statement"])[1].replace(",", ""))
    draws = 100 * (np.random.default_rng(0).random((500, needed)) < 0.01)
    assert np.mean([paired_difference(draw, np.zeros(needed)).low > 0 for draw in draws]) >= 0.8
