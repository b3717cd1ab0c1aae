import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recgap_core.discovery import attribution
from recgap_core.engine import threads
from tests.core.discovery.oracles import examples, mean_loss, problems, slow_eap_ig

STEP = 1e-6


def finite_difference(cases, is_moved):
    lower, upper = (mean_loss(cases, lambda edge, by=by: 1 + by * is_moved(edge)) for by in (-STEP, STEP))
    return (lower - upper).item() / (2 * STEP)


@settings(max_examples=15)
@given(problems("ld"))
def test_eap_equals_finite_differences(problem):
    cases = examples(problem)
    expected = [finite_difference(cases, edge.__eq__) for edge in problem.graph.edges]
    np.testing.assert_allclose(attribution.eap(problem).scores, expected, rtol=1e-5, atol=1e-6)


@settings(max_examples=10)
@given(problems("ld", unit="head") | problems("ld", unit="node"))
def test_a_head_or_mlp_scores_as_the_gate_on_all_its_outputs(problem):
    cases, nodes = examples(problem), problem.graph.components(problem.unit)
    expected = [finite_difference(cases, lambda edge, h=h: edge.startswith(f"{h}->")) for h in nodes]
    np.testing.assert_allclose(attribution.eap(problem).scores, expected, rtol=1e-5, atol=1e-6)


@settings(max_examples=25)
@given(problems(most_layers=3), st.integers(1, 5))
def test_eap_ig_matches_autograd_on_the_hooked_model(problem, steps):
    np.testing.assert_allclose(attribution.eap_ig(problem, steps).scores, slow_eap_ig(problem, steps), atol=1e-9)


@settings(max_examples=5)
@given(problems("ld"))
def test_batches_and_a_second_thread_do_not_change_the_scores(problem):
    expected = attribution.eap(problem).scores
    with pytest.MonkeyPatch.context() as patch, threads.torch_threads(2):
        patch.setattr(attribution, "GRADIENT_FLOATS", 1)
        patch.setattr(attribution, "HELD_RUNS", 2)
        patch.setattr(attribution, "n_workers_for", lambda *_: 2)
        np.testing.assert_allclose(attribution.eap(problem).scores, expected, atol=1e-10)
