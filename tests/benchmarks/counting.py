"""Counts what the engine executes, which no other load on the machine changes."""

from unittest.mock import patch

import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from recgap_core.engine.context import record
from recgap_core.engine.run import run_circuits
from recgap_core.models.devices import torch_threads
from tests.benchmarks.measuring import first_prompts


class Counter(TorchDispatchMode):
    """Dispatched operations, views too, and the arithmetic of dense products. It sees one thread."""

    LEFT_FACTOR = {"mm": 0, "bmm": 0, "linear": 0, "_linear_pointwise": 0, "addmm": 1, "baddbmm": 1}
    flops = operations = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.operations += 1
        if (index := self.LEFT_FACTOR.get(operator.overloadpacket.__name__)) is not None:
            self.flops += 2 * result.numel() * args[index].shape[-1]
        return result


def flops(job, task):
    with torch_threads(1), Counter() as counter:
        job(task)
    return counter.flops


def extrapolated_flops(job, task, n_prompts):
    """From runs on a few prompts, since counting is slow."""
    two, four = (flops(job, first_prompts(task, n_few)) for n_few in (2, 4))
    return two + (four - two) / 2 * (n_prompts - 2)


def operations(task, circuits, device):
    """To run some circuits on 100 prompts, or with none, a plain pass. The meta device takes an accelerator's path."""
    model, prompts = task.checkpoint.load().to(device), task.splits["validation"][0]
    tokens, context = model.place(prompts.tokens), record(model, model.place(prompts.donors[:, 0]))
    counter, attention = Counter(), F.scaled_dot_product_attention

    def fused(*args, **kwargs):
        """Counted as one operation, although the meta device spells it out."""
        before, result = counter.operations, attention(*args, **kwargs)
        counter.operations = before + 1
        return result

    with torch_threads(1), patch.object(F, "scaled_dot_product_attention", fused), counter:
        run_circuits(model, circuits, tokens, context, prompts.n_scored) if circuits else model.forward(tokens)
    return counter.operations
