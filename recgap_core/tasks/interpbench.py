"""InterpBench cases as tasks, on published weights or on our replicas."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from jaxtyping import Bool, Int

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.models.config import Config
from recgap_core.models.published import open_interpbench
from recgap_core.models.saved import open_replica
from recgap_core.tasks.cases import CASES, LENGTH, N_HEADS, Case
from recgap_core.tasks.causal import components, run_program
from recgap_core.tasks.checking import checked
from recgap_core.tasks.prompts import Answers
from recgap_core.tasks.sampling import Design, one_of
from recgap_core.tasks.task import Task

LEAST_ACCURACY = 97  # well above the 90% that case 111 scores by always answering 0


@dataclass(frozen=True)
class Encoding:
    """A case in the published token ids: the symbols, BOS and PAD, sorted together."""

    case: Case

    @property
    def bos(self) -> int:
        return 0 if self.case.letters else self.case.n_symbols

    @property
    def first_symbol(self) -> int:
        return 2 if self.case.letters else 0

    def config(self, d_model: int) -> Config:
        return Config(self.case.n_layers, N_HEADS, d_model, 1 + LENGTH, "gelu", norm_eps=None, causal=False)

    def sample(self, stream: np.random.RandomState, n: int) -> tuple[Int[np.ndarray, "prompt pos"], Answers]:
        symbols = stream.randint(self.case.n_symbols, size=(n, LENGTH))
        tokens = np.column_stack([np.full(n, self.bos), symbols + self.first_symbol])
        return tokens, one_of(np.arange(len(self.case.classes)), self.labels(tokens))

    def labels(
        self,
        tokens: Int[np.ndarray, "prompt pos"],
        donors: Int[np.ndarray, "prompt pos"] | None = None,
        patched: Mapping[str, Bool[np.ndarray, " prompt"]] | None = None,
    ) -> Int[np.ndarray, "prompt scored"]:
        donor = None if donors is None else donors[:, 1:] - self.first_symbol
        outputs = run_program(self.case.program, tokens[:, 1:] - self.first_symbol, donor, patched)
        return np.searchsorted(self.case.classes, outputs)

    def decode(self, tokens: list[int]) -> str:
        symbols = ascii_lowercase if self.case.letters else range(self.case.n_symbols)
        return " ".join("BOS" if token == self.bos else str(symbols[token - self.first_symbol]) for token in tokens)

    def decode_answer(self, labels: list[int]) -> str:
        are_letters = self.case.letters and self.case.classes == range(self.case.n_symbols)
        return " ".join(
            ascii_lowercase[label] if are_letters else f"{self.case.classes[label]:.2g}" for label in labels
        )


def interpbench_task(name: str, n_prompts: int, weights_dir: Path | None, is_replica: bool = False) -> Task:
    number = int(name.split("-")[1])
    encoding = Encoding(case := CASES[number])
    if is_replica:
        checkpoint = open_replica(name)
    else:
        checkpoint = open_interpbench(number, encoding.config(case.d_model), case.sha256, weights_dir)
    # The benchmark's own test ablates whole nodes, which is to keep every edge that leaves a circuit node.
    graph = Graph.of(checkpoint.config)
    leaves_circuit = np.isin(graph.sources, ["input", *components(case.program)])
    reference = Circuit("reference", name, graph, "edge", (graph.legal & leaves_circuit)[graph.legal])
    splits = Design(encoding.sample).splits(f"interpbench-{number}", n_prompts)
    checkpoint = checked(checkpoint, encoding.sample, LEAST_ACCURACY)
    return Task(name, checkpoint, splits, reference, encoding.decode, encoding.decode_answer, is_replica)
