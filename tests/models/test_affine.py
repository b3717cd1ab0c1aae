import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from recgap_core.models.affine import Affine
from recgap_core.models.kernels import gelu_tanh


@pytest.mark.parametrize("shape", [(2048, 512), (512, 2048), (2049, 512), (6, 4)])
@pytest.mark.parametrize("rows", [1, 2, 33])
def test_product_matches_float64(shape, rows):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(shape) / shape[1] ** 0.5, torch.randn(shape[0]), torch.randn(rows, shape[1])
    before = x.clone()
    with torch.no_grad():
        result = Affine(weight, bias)(x)
    assert_close(result.double(), F.linear(x.double(), weight.double(), bias.double()), atol=2e-5, rtol=0)
    assert torch.equal(x, before)


def test_gelu_matches_torch_with_its_gradient():
    x = torch.linspace(-60, 60, 300_001, dtype=torch.float64, requires_grad=True)
    expected = F.gelu(x, approximate="tanh")
    assert_close(gelu_tanh(x.detach().clone()), expected)
    assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (gelu_tanh(x), expected)))
