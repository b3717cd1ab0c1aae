"""A GPU against the CPU, on random weights of GPT-2's shape. Needs no download, and nothing of the tasks' libraries."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recgap_core.discovery.acdc import acdc
from recgap_core.discovery.attribution import eap_ig
from recgap_core.discovery.edge_sp import edge_sp
from recgap_core.discovery.problem import Problem
from recgap_core.models.devices import exact_float32
from tests.benchmarks.gpu import gpt2_shaped, pool_scores

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def workload():
    with exact_float32():
        yield gpt2_shaped(n_prompts=4, n_circuits=4)


def test_scores_match(workload):
    model, prompts, pool = workload
    on_gpu, on_cpu = (pool_scores(model.to(device), prompts, pool) for device in ("cuda", "cpu"))
    assert_close(on_gpu[:, :3], on_cpu[:, :3], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("unit", "method"),
    [
        ("edge", lambda problem: eap_ig(problem, steps=2)),
        ("edge", lambda problem: edge_sp(problem, steps=1, batch_size=4, learning_rate=1e-4, penalty=2)),
        ("head", lambda problem: acdc(problem, threshold=1e9, tolerance=np.inf, reuse=False)),
    ],
)
def test_discovery_matches(workload, unit, method):
    model, prompts, _ = workload
    on_gpu, on_cpu = (
        method(Problem(model.to(device), [prompts], unit, 8, 0, "kl")).scores for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3 * abs(on_cpu).max())
