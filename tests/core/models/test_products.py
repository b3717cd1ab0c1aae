import pytest
import torch
from torch.testing import assert_close

from recgap_core.models import products
from recgap_core.models.products import Affine, fastest


@pytest.mark.parametrize("packs", [0, 10**9])
@pytest.mark.parametrize(
    ("kernel", "dtype", "error"),
    [
        ("default", torch.float32, 1e-5),
        ("onednn", torch.float32, 1e-5),
        ("default", torch.bfloat16, 0.2),
        ("widened", torch.bfloat16, 0.2),
    ],
)
def test_every_kernel_matches_float64_forward_and_backward(kernel, dtype, error, packs, monkeypatch):
    if kernel == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    monkeypatch.setattr(products, "fastest", lambda *_: getattr(products, kernel))
    monkeypatch.setattr(products, "SMALLEST_RACED", 0)
    monkeypatch.setattr(products, "LARGEST_PACKED", packs)
    torch.manual_seed(0)
    weight, bias, x = (
        torch.randn(20, 30).to(dtype).T,
        torch.randn(30),
        torch.randn(3, 7, 20).transpose(0, 1).requires_grad_(),
    )
    ours, exact = Affine(weight, bias)(x), x.double() @ weight.double().T + bias
    assert_close(ours.double(), exact, atol=error, rtol=0)
    pull = torch.randn(7, 3, 30)
    assert_close(*(torch.autograd.grad((y * pull).sum(), x)[0] for y in (ours, exact)), atol=error, rtol=0)


@pytest.mark.parametrize(("passes", "wins"), [(1, True), (40, False)])
def test_the_race_goes_to_the_kernel_that_does_less(passes, wins, monkeypatch):
    def repeating(times):
        return lambda weight, bias: lambda x: [x @ weight.T for _ in range(times)]

    monkeypatch.setattr(products, "default", repeating(6))
    monkeypatch.setitem(products.RIVALS, torch.float32, rival := repeating(passes))
    assert (fastest.__wrapped__(torch.float32, True) is rival) == wins
