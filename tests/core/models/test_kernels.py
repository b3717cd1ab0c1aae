import torch
import torch.nn.functional as F
from torch.testing import assert_close

from recgap_core.models.kernels import gelu_tanh


def test_gelu_matches_torch_with_its_gradient():
    x = torch.linspace(-60, 60, 300_001, dtype=torch.float64, requires_grad=True)
    expected = F.gelu(x, approximate="tanh")
    assert_close(gelu_tanh(x.detach().clone()), expected)
    assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (gelu_tanh(x), expected)))
