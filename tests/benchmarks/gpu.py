"""A GPU against the same machine's CPU, with random weights of GPT-2's shape: python -m tests.benchmarks.gpu"""

import argparse
import platform
import time

import numpy as np
import pandas as pd
import torch

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.edits import edit
from recgap_core.circuits.graph import Graph
from recgap_core.discovery.attribution import eap_ig
from recgap_core.discovery.edge_sp import edge_sp
from recgap_core.discovery.problem import Problem
from recgap_core.engine.context import record
from recgap_core.engine.run import run_circuits
from recgap_core.models.config import Config
from recgap_core.models.devices import exact_float32, torch_threads
from recgap_core.models.model import Model
from recgap_core.scoring.judge import Judge, Readout
from recgap_core.scoring.metrics import all_metrics
from recgap_core.tasks.prompts import Answers, Prompts

CPU_THREADS = 2


def gpt2_shaped(n_prompts, n_circuits):
    """A model, prompts of IOI's length, and edits of a circuit that joins the MLPs and a sixth of the heads."""
    torch.manual_seed(0)
    shapes = {"W_E": (50257, 768), "W_pos": (15, 768), "W_QKV": (12, 3, 12, 64, 768), "b_QKV": (12, 3, 12, 64)}
    shapes |= {"W_O": (12, 12, 64, 768), "b_O": (12, 768), "W_in": (12, 3072, 768), "b_in": (12, 3072)}
    shapes |= {"W_out": (12, 768, 3072), "b_out": (12, 768), "W_U": (50257, 768), "b_U": (50257,)}
    model = Model(
        Config(12, 12, 768, 15, "gelu_new", 1e-5), **{name: 0.03 * torch.randn(shape) for name, shape in shapes.items()}
    )
    rng, graph = np.random.RandomState(0), Graph.of(model.config)
    tokens, options = rng.randint(50257, size=(n_prompts, 2, 15)), rng.randint(50257, size=(n_prompts, 1, 2))
    answers = Answers(options, np.broadcast_to([True, False], options.shape))
    base = Circuit.of("base", "random", graph, Circuit.of("", "random", graph, graph.heads[::6], "head").edges)
    pool = [edit(base, base.size // 10, seed) for seed in range(n_circuits)]
    return model, Prompts(np.arange(n_prompts), tokens[:, 0], tokens[:, 1:], answers), pool


@exact_float32()
def pool_scores(model, prompts, pool):
    tokens, donors = (torch.tensor(ids, device=model.device) for ids in (prompts.tokens, prompts.donors[:, 0]))
    return all_metrics(
        Readout(Judge(model, prompts), run_circuits(model, pool, tokens, record(model, donors), 1))
    ).cpu()


def timed(work, model, prompts):
    """Every work ends by reading its result, which waits for the device."""
    work(model, prompts if model.W_E.is_cuda else prompts[:1])
    started = time.perf_counter()
    result = np.asarray(work(model, prompts))
    return time.perf_counter() - started, result


@exact_float32()
@torch_threads(CPU_THREADS)
def measure():
    model, prompts, pool = gpt2_shaped(n_prompts=100, n_circuits=4)

    def problem(model, prompts):
        return Problem(model, [prompts], "edge", 963, 0, "kl")

    works = {
        f"Scoring {len(pool)} circuits": (100, lambda model, prompts: pool_scores(model, prompts, pool)[:, :3]),
        "EAP-IG": (24, lambda model, prompts: eap_ig(problem(model, prompts), 5).scores),
        "Ten Edge-SP steps": (4, lambda model, prompts: edge_sp(problem(model, prompts), 10, 4, 1e-4, 2).scores),
    }
    models = model.to("cuda"), model
    for name, (n_prompts, work) in works.items():
        (gpu_seconds, on_gpu), (cpu_seconds, on_cpu) = (timed(work, each, prompts[:n_prompts]) for each in models)
        yield {
            "work": name,
            "prompts": n_prompts,
            "gpu_seconds": gpu_seconds,
            "cpu_seconds": cpu_seconds,
            "difference": abs(on_gpu - on_cpu).max() / abs(on_cpu).max(),
            "gpu": torch.cuda.get_device_name(),
            "cpu_threads": CPU_THREADS,
            "python": platform.python_version(),
            "torch": torch.__version__,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="book/results/gpu.csv")
    out = parser.parse_args().out
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    table = pd.DataFrame(measure())
    table.to_csv(out, index=False, float_format="%.4g")
    print(table.to_string())


if __name__ == "__main__":
    main()
