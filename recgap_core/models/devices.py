"""Which device runs a model, how exactly, and in how much memory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

SHARE_OF_FREE_MEMORY = 1 / 4  # for one buffer; activations and contexts need the rest


@contextmanager
def exact_float32() -> Iterator[None]:
    """No TF32, bfloat16, autocast or inference mode, whatever the rest of the process has asked for."""
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.inference_mode(False), torch.no_grad(), ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def floats_to_use(like: torch.Tensor, on_cpu: int) -> int:
    """A batch's largest buffer. A CPU gains nothing beyond `on_cpu`; a GPU takes a share of what is free."""
    if not like.is_cuda:
        return on_cpu
    cached = torch.cuda.memory_reserved(like.device) - torch.cuda.memory_allocated(like.device)
    return int(SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(like.device)[0] + cached)) // like.element_size()


@contextmanager
def torch_threads(n_threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
