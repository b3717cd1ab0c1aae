"""What each replica is: its shape, its data, the causal model that it must implement, and how long it trains."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from recgap_book.panel import ORIGINALS
from recgap_core.circuits.circuit import Circuit
from recgap_core.errors import require_known
from recgap_core.models.config import Config
from recgap_core.tasks.cases import CASES, N_HEADS
from recgap_core.tasks.causal import Program, run_program
from recgap_core.tasks.docstring import docstring_sampler, word_tokenizer
from recgap_core.tasks.interpbench import Encoding
from recgap_core.tasks.prompts import Tokens
from recgap_core.tasks.sampling import Sampler
from recgap_core.tasks.task import published_reference

REPLICA_NAMES = tuple(ORIGINALS)
type Labeller = Callable[[Tokens, Tokens, Mapping[str, Bool[np.ndarray, " prompt"]]], Int[np.ndarray, "prompt scored"]]

STEPS = {97: 2500, 25: 8000}
DEFAULT_STEPS = 1500

# All Docstring prompts have one layout, so the four heads that find the next argument always find the same position.
DOCSTRING: Program = {
    "a0.h5 a1.h2 a1.h4 a2.h0": {"position": lambda v: 15},
    "a3.h0 a3.h6": {"answer": lambda v: np.take_along_axis(v.x, v.position, axis=1)},
}


@dataclass(frozen=True)
class Recipe:
    task: str  # whose prompts it trains on
    config: Config
    d_head: int
    n_tokens: int
    n_classes: int
    sample: Sampler
    program: Program
    labels: Labeller  # the causal model's output, on tokens patched from donors
    steps: int
    edges: Circuit | None = None  # a reference that is finer than the causal model's nodes


def recipe(name: str) -> Recipe:
    require_known("replica", name, REPLICA_NAMES)
    task = ORIGINALS[name]
    if task == "docstring":
        tokenizer = word_tokenizer()
        config = Config(n_layers=4, n_heads=8, d_model=64, n_ctx=41, activation=None, norm_eps=1e-5)
        size = tokenizer.get_vocab_size()

        def labels(tokens: Tokens, donors: Tokens, patched: Mapping[str, np.ndarray]) -> np.ndarray:
            return run_program(DOCSTRING, tokens, donors, patched)[:, -1:]

        edges = published_reference(task, name, config)
        return Recipe(task, config, 8, size, size, docstring_sampler(tokenizer), DOCSTRING, labels, 1000, edges)
    number = int(task.removeprefix("interpbench-"))
    encoding = Encoding(case := CASES[number])
    shape = encoding.config(case.d_model), case.d_model // N_HEADS, case.n_symbols + 2, len(case.classes)
    return Recipe(task, *shape, encoding.sample, case.program, encoding.labels, STEPS.get(number, DEFAULT_STEPS))
