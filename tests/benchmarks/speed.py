"""recgap against auto-circuit, on the same circuits and prompts, in one run. `make benchmark` calls this.

recgap is timed through `score` over a whole Section 3 pool with an empty store, so its donor and intact passes, its
metrics and its writes all count. auto-circuit does the same work on every circuit, so it is timed on a sample of the
pool, with its donor pass cached and its allocator tuned. Loading the model is outside the clock for both.
"""

import argparse
import os
import platform
import subprocess
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import recgap_core as recgap
from recgap_core.engine.run import run_circuits
from recgap_core.engine.threads import torch_threads
from recgap_core.evaluation import INTERVENTIONS, Evaluator, list_jobs
from recgap_core.stable import random_stream
from recgap_core.tasks import REPLICA_PANEL
from tests.oracles import lens_config, lens_state

TUNED_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_TOP_PAD_": "1000000000",
}
TOLERANCE = 1e-3  # in log-probability


def matrix_product_rate():
    """The machine's best float32 rate through torch, in FLOP/s."""
    a, b, out = torch.randn(3, 2048, 2048)
    return 2 * 2048**3 / min(seconds_of(torch.mm, a, b, out=out) for _ in range(10))


def seconds_of(function, *args, **kwargs):
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def with_one_donor(task):
    return replace(
        task, splits={split: [replace(part, donors=part.donors[:, :1])] for split, (part,) in task.splits.items()}
    )


def score_afresh(task, circuits, intervention):
    with tempfile.TemporaryDirectory() as store:
        return seconds_of(recgap.score, circuits, task, interventions=intervention, splits="validation", store=store)


class DenseProducts(TorchDispatchMode):
    """Counts the operations of dense matrix products. torch's own counter takes sparse products for dense ones."""

    LEFT_FACTOR = {"mm": 0, "bmm": 0, "linear": 0, "_linear_pointwise": 0, "addmm": 1, "baddbmm": 1}
    flops = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        index = self.LEFT_FACTOR.get(operator.overloadpacket.__name__)
        if index is not None and args[index].layout == torch.strided:
            self.flops += 2 * result.numel() * args[index].shape[-1]
        return result


def flops(task, circuits, intervention):
    """What recgap executes for the job. Counting is slow, so this extrapolates from runs on a few prompts."""

    def count(n_prompts):
        few = replace(task, splits={split: [part[:n_prompts]] for split, (part,) in task.splits.items()})
        with torch_threads(1), DenseProducts() as counter:  # the counter sees one thread
            score_afresh(few, circuits, intervention)
        return counter.flops

    two, four = count(2), count(4)
    return two + (four - two) / 2 * (len(task.splits["validation"][0]) - 2)


def ask_peer(python, task, trials, batch_size):
    model, prompts = task.checkpoint.load(), task.splits["validation"][0]
    is_gpt2 = task.checkpoint.name == "gpt2"
    everyone = np.concatenate([prompts.tokens, prompts.donors[:, 0]])
    request = {
        "config": None if is_gpt2 else lens_config(model),
        "state": None if is_gpt2 else lens_state(model),
        "tokens": torch.tensor(prompts.tokens),
        "donors": torch.tensor(prompts.donors[:, 0]),
        "bank": torch.tensor(task.splits["bank"][0].tokens),
        "n_scored": prompts.n_scored,
        "prefix": int((everyone == everyone[0]).all(axis=0).cumprod().sum()) if is_gpt2 else 0,
        "batch_size": batch_size,
        "trials": trials,
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "request.pt"), Path(folder, "reply.pt")
        torch.save(request, paths[0])
        command = [python, Path(__file__).with_name("peer.py"), *paths]
        subprocess.run(command, env=os.environ | TUNED_ALLOCATOR, check=True, stdout=subprocess.DEVNULL)
        return torch.load(paths[1])


def largest_difference(task, circuits, intervention, log_probs):
    model, (job,) = task.checkpoint.load(), list_jobs(task, [("validation", intervention)])
    context = Evaluator(task).context(job)
    streams = run_circuits(model, circuits, torch.tensor(job.prompts.tokens), context, job.prompts.n_scored)
    return (model.logits(streams).log_softmax(-1) - log_probs).abs().max().item()


def benchmark(name, python, rate):
    task = with_one_donor(recgap.load_task(name))
    is_gpt2 = task.checkpoint.name == "gpt2"
    pool = [task.reference, *recgap.controlled_edits(task.reference)]
    stream = random_stream("benchmark", name)
    workloads = [("pool", intervention, pool) for intervention in INTERVENTIONS]
    if name == "ioi":
        half = stream.permutation(len(task.graph.edges)) % 2 == 0
        workloads.append(("half of all edges", "resample", [replace(task.reference, members=half)]))
    samples = [stream.permutation(np.array(circuits))[: 1 if is_gpt2 else 10].tolist() for *_, circuits in workloads]
    trials = [
        {"intervention": intervention, "circuits": [circuit.edges for circuit in sample], "prefix_cached": False}
        for (_, intervention, _), sample in zip(workloads, samples, strict=True)
    ]
    if is_gpt2:  # exact under resampling only
        trials.append(trials[0] | {"prefix_cached": True})
    replies = ask_peer(python, task, trials, batch_size=25 if is_gpt2 else 100)
    for (workload, intervention, circuits), sample, reply in zip(workloads, samples, replies, strict=False):
        difference = largest_difference(task, sample, intervention, reply["log_probs"])  # warms recgap up too
        assert difference < TOLERANCE, f"{name}, {intervention}: log-probabilities differ by {difference}"
        seconds = np.median([score_afresh(task, circuits, intervention) for _ in range(1 if is_gpt2 else 3)])
        cached = is_gpt2 and reply is replies[0]
        yield {
            "task": name,
            "workload": workload,
            "intervention": intervention,
            "circuits": len(circuits),
            "recgap_seconds": seconds / len(circuits),
            "peer_seconds": np.median(reply["seconds"]),
            "peer_prefix_cached_seconds": np.median(replies[-1]["seconds"]) if cached else np.nan,
            "largest_difference": difference,
            "share_of_rate": flops(task, circuits, intervention) / seconds / rate,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--tasks", nargs="+", default=REPLICA_PANEL)
    arguments = parser.parse_args()
    rate, rows = matrix_product_rate(), []
    machine = {
        "machine": f"{platform.machine()}, {torch.get_num_threads()} threads",
        "gflops": rate / 1e9,
        "torch": version("torch"),
    }
    for name in arguments.tasks:
        for row in benchmark(name, arguments.peer_python, rate):
            print(
                f"{name}, {row['workload']}, {row['intervention']}: {row['peer_seconds'] / row['recgap_seconds']:.1f}x",
                flush=True,
            )
            rows.append(row | machine)
            pd.DataFrame(rows).to_csv(arguments.out, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
