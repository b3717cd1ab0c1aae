from itertools import combinations

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recgap_core as recgap


def table(pool):
    """From name -> (size, the score that KL, -LD and -PD all take, Q). Each split has decoys for the other's values."""
    rows = []
    for name, (size, loss, q) in pool.items():
        shared = {"circuit": name, "size": size, "intervention": "resample"}
        rows.append(shared | {"split": "validation", "kl": loss, "ld": -loss, "pd": -loss, "q": -q})
        rows.append(shared | {"split": "test", "kl": -loss, "ld": loss, "pd": loss, "q": q})
    return pd.DataFrame(rows)


def test_worked_pool_with_ties():
    pool = {
        "reference": (5, 0.30, 90),
        "a": (5, 0.20, 80),  # preferred to the reference, and 10 worse
        "b": (5, 0.10, 80),  # preferred to the reference too; ties with a in Q
        "c": (5, 0.1000000001, 50),  # ties with b in score; preferred to the reference and to a
        "small": (4, 0.01, 1),  # has no partner
    }
    counts = recgap.misranking(recgap.pairs(table(pool))).set_index(["metric", "kind"])
    for metric in ("kl", "ld", "pd"):
        assert counts.loc[(metric, "R-C"), ["misranked", "pairs", "delta_q"]].tolist() == [3, 3, 20]
        assert counts.loc[(metric, "C-C"), ["misranked", "pairs", "delta_q"]].tolist() == [1, 3, 30]
        assert counts.loc[(metric, "C-C"), "rate"] == pytest.approx(100 / 3)


@given(st.lists(st.tuples(st.integers(1, 2), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=8))
def test_pairs_match_a_double_loop(circuits):
    equal = [(a, b) for a, b in combinations(circuits, 2) if a[0] == b[0]]
    found = recgap.pairs(table({f"c{index}": circuit for index, circuit in enumerate(circuits)})).query(
        "metric == 'ld'"
    )
    assert len(found) == len(equal)
    assert found["misranked"].sum() == sum((a[1] - b[1]) * (a[2] - b[2]) > 0 for a, b in equal)


def test_tiny_probability_differences_do_not_tie():
    found = recgap.pairs(table({"a": (1, 2e-9, 90), "b": (1, 1e-9, 80)})).set_index("metric")["misranked"]
    assert found.to_dict() == {"kl": False, "ld": False, "pd": True}


def test_pairs_need_test_q():
    with pytest.raises(recgap.RecgapError, match="test split"):
        recgap.pairs(table({"a": (1, 0, 0)}).query("split == 'validation'"))
