from dataclasses import replace
from itertools import compress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recgap_core.circuits.circuit import strongest
from recgap_core.discovery.acdc import acdc
from tests.core.discovery.oracles import problems, slow_acdc

thresholds = st.sampled_from([1e-4, 3e-3, 0.05])


def one_sweep(problem, threshold):
    return acdc(problem, threshold, tolerance=np.inf, reuse=False)


def above(names, scores, threshold):
    return set(compress(names, scores >= threshold))


@settings(max_examples=20)
@given(problems(most_layers=3), thresholds)
def test_a_sweep_decides_and_measures_as_the_naive_algorithm_does(problem, threshold):
    scores = one_sweep(problem, threshold).scores
    kept, effects = slow_acdc(problem, threshold)
    assert above(problem.graph.edges, scores, threshold) == kept
    np.testing.assert_allclose(scores, [effects.get(edge, np.nan) for edge in problem.graph.edges], atol=1e-9)


@settings(max_examples=15)
@given(st.one_of(problems(unit=unit, most_layers=3) for unit in ("head", "node")), thresholds)
def test_a_sweep_over_heads_or_nodes_does_too(problem, threshold):
    effects = slow_acdc(problem, threshold)[1]
    expected = [effects[f"{node}->logits"] for node in problem.graph.components(problem.unit)]
    np.testing.assert_allclose(one_sweep(problem, threshold).scores, expected, atol=1e-9)


@pytest.mark.parametrize("reuse", [False, True])
@settings(max_examples=4)
@given(problem=problems("kl"))
def test_every_sweep_of_the_search_is_naive_acdc_from_its_start(reuse, problem):
    problem = replace(problem, size=max(2, len(problem.graph.edges) // 5))
    finding = acdc(problem, 1e-4, tolerance=0.05, reuse=reuse)
    start, results = None, []
    for sweep in finding.details["sweeps"]:
        results.append(kept := slow_acdc(problem, sweep["threshold"], start)[0])
        assert len(kept) == sweep["size"]
        if reuse and start is None and len(kept) > problem.size:
            start = kept
    nearest = min(results, key=lambda kept: abs(len(kept) / problem.size - 1))
    chosen = {problem.graph.edges[index] for index in strongest(finding.scores)[: problem.size]}
    assert len(chosen) == problem.size
    assert chosen <= nearest or nearest <= chosen
