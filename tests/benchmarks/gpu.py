"""Scoring a pool on a GPU and on the CPU, with random weights of GPT-2's shape: python -m tests.benchmarks.gpu"""

import time

import numpy as np
import torch

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.edits import edit
from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import record
from recgap_core.engine.run import run_circuits
from recgap_core.models.config import Config
from recgap_core.models.devices import exact_float32
from recgap_core.models.model import Model
from recgap_core.scoring.judge import Judge, Readout
from recgap_core.scoring.metrics import all_metrics
from recgap_core.tasks.prompts import Answers, Prompts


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


def main():
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    model, prompts, pool = gpt2_shaped(n_prompts=100, n_circuits=16)
    for device, name in {"cuda": torch.cuda.get_device_name(), "cpu": f"{torch.get_num_threads()} threads"}.items():
        placed = model.to(device)
        pool_scores(placed, prompts[:2], pool)
        started = time.perf_counter()
        pool_scores(placed, prompts, pool)
        print(f"{name}: {(time.perf_counter() - started) / len(pool):.3f} s a circuit")


if __name__ == "__main__":
    main()
