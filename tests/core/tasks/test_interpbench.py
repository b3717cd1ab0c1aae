import numpy as np
import pytest
import torch
from torch.testing import assert_close

import recgap_core as recgap
from recgap_core.engine.context import record
from recgap_core.engine.run import run_circuits
from recgap_core.tasks.cases import CASES
from recgap_core.tasks.causal import run_program
from recgap_core.tasks.interpbench import Encoding
from tests.oracles import run_hooked

# Each case's function, number of classes and circuit nodes, as InterpBench publishes them.
PUBLISHED = {
    113: (lambda x: x[::-1] if x == sorted(x) else x, 30, "a0.h0 a0.h1 m0 m1 a2.h0 m2 m3 m4 m5 a6.h0"),
    97: (lambda x: [v / max(x) if max(x) else 0 for v in x], 64, "a0.h0 m0 a1.h0 m1 a2.h0 m2"),
    2: (lambda x: x[::-1], 26, "a0.h0 m0 m1 m2 a3.h0"),
    82: (lambda x: x[:4] + [v / 2 for v in x[4:]], 16, "a0.h0 m0 m1 m2 m3"),
    111: (lambda x: [x[8]] + [0] * 8, 11, "a0.h0 m0 m1 a2.h0 m2"),
    45: (lambda x: [2 * v for v in x[:5]] + x[5:], 16, "a0.h0 m0 m1 m2"),
    58: (lambda x: [x[i] for i in (0, 1, 2, 3, 4, 3, 2, 1, 0)], 11, "a0.h0 m0 m1 a2.h0"),
    93: (lambda x: [x[i] for i in (0, 2, 1, 4, 3, 6, 5, 8, 7)], 11, "a0.h0 m0 m1 a2.h0"),
    103: (lambda x: [x[i] for i in (1, 0, 3, 2, 5, 4, 7, 6, 8)], 11, "a0.h0 m0 m1 a2.h0"),
    25: (lambda x: [x.count(v) / 9 for v in x], 56, "a0.h0 a0.h1 m0 m1"),
}


@pytest.mark.parametrize("number", CASES)
def test_causal_model_computes_the_published_function(number):
    (function, n_classes, _), encoding = PUBLISHED[number], Encoding(CASES[number])
    x = np.random.default_rng(0).integers(encoding.case.n_symbols, size=(50, 9))
    x = np.concatenate([x, np.sort(x), 0 * x[:1]])
    labels = encoding.labels(np.column_stack([np.full(len(x), encoding.bos), x + encoding.first_symbol]))
    assert len(encoding.case.classes) == n_classes
    assert np.array(encoding.case.classes)[labels].tolist() == [function(row) for row in x.tolist()]


def test_published_token_and_class_ids():
    letters, integers = Encoding(CASES[25]), Encoding(CASES[113])
    assert (letters.decode([0, 2, 4]), integers.decode([30, 0, 29])) == ("BOS a c", "BOS 0 29")
    assert letters.labels(np.array([[0, 2, 3, 3, 4, 4, 4, 4, 4, 4]])).tolist() == [[1, 6, 6, *[19] * 6]]


def test_interchange_takes_only_that_components_variables():
    x, donor = np.array([[1, 2, 3, 4, 5, 6, 7, 8, 4]]), np.array([[0, 9, 0, 0, 0, 0, 0, 0, 0]])
    for component, divisor in {"a0.h0": 8, "m1": 2, "a2.h0": 9}.items():  # m1 says where the largest is; a2.h0, what
        assert (run_program(CASES[97].program, x, donor, {component: np.array([True])}) == x / divisor).all()


@pytest.mark.parametrize("number", CASES)
def test_edge_level_reference_is_node_level_ablation(number):
    task = recgap.load_task(f"interpbench-{number}-replica", n_prompts=3)
    model, (prompts,) = task.checkpoint.load().to(torch.float64), task.splits["test"]
    tokens, donors = torch.tensor(prompts.tokens), torch.tensor(prompts.donors[:, 0])
    ours = model.logits(run_circuits(model, [task.reference], tokens, record(model, donors), 9))[0]
    for prompt, donor, logits in zip(tokens, donors, ours, strict=True):
        donated, live = run_hooked(model, donor)[1], {"input", *PUBLISHED[number][2].split()}
        patch = {name: output for name, output in donated.items() if name not in live}.get
        assert_close(logits, run_hooked(model, prompt, patch=patch)[0][1:])
