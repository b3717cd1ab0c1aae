import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recgap_core as recgap
from recgap_core.circuits.edits import band_sizes, edit
from recgap_core.circuits.graph import Graph
from tests.strategies import random_circuit, seeds


@given(seeds, st.integers(1, 20))
def test_an_edit_swaps_exactly_k(seed, k):
    reference = random_circuit(Graph(3, 4, True), np.random.default_rng(seed), 0.3)
    before, after = set(reference.edges), set(edit(reference, k, seed).edges)
    assert len(before - after) == len(after - before) == k


@pytest.mark.parametrize(
    ("name", "size", "swaps", "n_candidates"),
    [
        ("ioi", 963, [1, 48, 96, 193, 482, 722], 60),
        ("greater-than", 235, [1, 12, 24, 47, 118, 176], 60),
        ("docstring-replica", 24, [1, 1, 2, 5, 12, 18], 50),
        ("acronym", 8, [1, 1, 1, 2, 4, 6], 40),
        ("interpbench-25-replica", 72, [1, 4, 7, 14, 36, 38], 60),  # only 38 edges are excluded
    ],
)
def test_pools_have_the_protocols_sizes(name, size, swaps, n_candidates):
    reference = recgap.load_task(name, n_prompts=1).reference
    candidates = recgap.controlled_edits(reference)
    assert list(band_sizes(reference).values()) == swaps
    assert [candidate.size for candidate in candidates] == [size] * n_candidates
    assert (candidates[0].name, candidates[-1].name) == ("k1_s810", f"k{swaps[-1]}_s819")
