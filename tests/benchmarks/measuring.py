"""What the benchmarks share: the clock, new processes, the peers' allocator, and their CSVs."""

import argparse
import multiprocessing
import os
import platform
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch

from recgap_core.models import products

TOLERANCE = 1e-3
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_TOP_PAD_": "1000000000",
}


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", required=True, type=Path, help="the CSV to write")
    return parser


def seconds_of(function, *args, **kwargs):
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def afresh(verb, *args, **kwargs):
    """A verb's result from an empty store, and its seconds."""
    with tempfile.TemporaryDirectory() as store:
        started = time.perf_counter()
        return verb(*args, **kwargs, store=store), time.perf_counter() - started


def in_new_process(job, *arguments):
    """The seconds and peak memory of `job(store, *arguments)`, with any columns that it returns."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, job, *arguments).result()


def _measured(job, *arguments):
    own, seconds = afresh(lambda store: job(store, *arguments))
    return {"seconds": seconds, "peak_gb": peak_gb()} | (own or {})


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux: KiB


def call_peer(python, script, request, **environment):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "request.pt"), Path(folder, "reply.pt")
        torch.save(request, paths[0])
        command = [python, Path(__file__).with_name(script), *paths]
        subprocess.run(command, env=os.environ | TUNED_ALLOCATOR | environment, check=True, stdout=subprocess.DEVNULL)
        return torch.load(paths[1])


def with_prompts(task, change):
    return replace(task, splits={split: list(map(change, groups)) for split, groups in task.splits.items()})


def first_prompts(task, n_prompts):
    return with_prompts(task, lambda prompts: prompts[:n_prompts])


def with_one_donor(task):
    return with_prompts(task, lambda prompts: replace(prompts, donors=prompts.donors[:, :1]))


@cache
def matrix_product_rate():
    """The best float32 rate of torch's default, oneDNN and NumPy's BLAS, in FLOP/s."""
    a, b = torch.randn(2, 2048, 2048)
    kernels = [make(b, None) for make in (products.default, products.onednn)] + [lambda x: x.numpy() @ b.numpy()]
    return 2 * 2048**3 / min(seconds_of(kernel, a) for kernel in kernels for _ in range(6))


def record(rows, out, keys):
    """Write each row as it comes, with the machine. An earlier row stays unless a new one has the same `keys`."""
    earlier = pd.read_csv(out).to_dict("records") if out.exists() else []
    table = {tuple(row[key] for key in keys): row for row in earlier}
    for row in rows:
        print(row, flush=True)
        machine = {"machine": f"{platform.machine()}, {torch.get_num_threads()} threads", "torch": version("torch")}
        table[tuple(row[key] for key in keys)] = row | machine | {"gflops": matrix_product_rate() / 1e9}
        pd.DataFrame(table.values()).to_csv(out, index=False, float_format="%.4g")
    return pd.DataFrame(table.values())
