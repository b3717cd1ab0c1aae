"""Shares torch's CPU threads between batches that run side by side.

All threads on one batch wait for memory together, and wait for Python together. Side by side, one batch multiplies
while another sums or dispatches.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from recgap_core.models.devices import torch_threads
from recgap_core.models.model import Model

TWO_WORKERS_FROM_WIDTH = 256  # below it, operations are so short that two workers gain nothing


def n_workers_for(model: Model, n_batches: int) -> int:
    pays = model.device.type == "cpu" and model.config.d_model >= TWO_WORKERS_FROM_WIDTH
    return 2 if pays and min(n_batches, torch.get_num_threads()) > 1 else 1


def side_by_side[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], n_workers: int
) -> Iterator[Result]:
    """`map`, without gradients."""
    if n_workers == 1:
        yield from map(function, batches)
        return
    share = torch.get_num_threads() // n_workers
    # The thread count and the gradient mode belong to a thread, so each worker sets its own.
    with (
        torch_threads(share),
        ThreadPoolExecutor(n_workers, initializer=torch.set_num_threads, initargs=(share,)) as pool,
    ):
        yield from pool.map(torch.no_grad()(function), batches)
