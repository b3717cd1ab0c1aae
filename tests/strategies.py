"""Random models, circuits and prompts for property-based tests."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import strategies as st

import recgap_core as recgap
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import mean_context, record, zero_context
from recgap_core.engine.run import run_circuits
from recgap_core.models.model import Model
from recgap_core.scoring.interventions import INTERVENTIONS
from tests.oracles import STYLES, by_branch, random_model, random_style, run_hooked, slow_logits

seeds = st.integers(0, 10**6)
interventions = st.sampled_from(list(INTERVENTIONS))


def random_circuit(graph, rng, density, unit="edge", name="random", model="tiny"):
    return Circuit(name, model, graph, unit, rng.random(len(graph.components(unit))) < density)


def random_placed(graph, rng, density, n_positions):
    """Edges at some positions, and a few that hold everywhere."""
    placed = Circuit.placed("placed", "tiny", graph, rng.random((n_positions, len(graph.edges))) < density)
    return placed | random_circuit(graph, rng, rng.choice([0, 0.15]))


@dataclass
class Scene:
    model: Model
    tokens: torch.Tensor
    donors: torch.Tensor
    bank: list
    n_scored: int
    circuits: list
    branches: tuple = ()

    @property
    def view(self):
        return self.model.branched(self.tokens.shape[1] - sum(self.branches), self.branches)

    def slow(self, circuit, intervention, restorers=None):
        bank = [prompt for part in self.bank for prompt in part]

        def run(prompt, donor, restorer):
            return slow_logits(self.model, circuit, prompt, intervention, donor, bank, restorer)

        rows = zip(self.tokens, self.donors, self.tokens if restorers is None else restorers, strict=True)
        return torch.stack([by_branch(run, self.branches, *row)[-self.n_scored :] for row in rows])

    def plain(self, tokens):
        rows = [by_branch(lambda prompt: run_hooked(self.model, prompt)[0], self.branches, row) for row in tokens]
        return torch.stack(rows)[:, -self.n_scored :]

    def logits(self, circuits, intervention, device="cpu", **options):
        model = self.view.to(device)
        context = {
            "resample": lambda: record(model, self.donors.to(device)),
            "mean": lambda: mean_context(model, [part.to(device) for part in self.bank]),
            "zero": lambda: zero_context(model),
        }[intervention]()
        return model.logits(
            run_circuits(model, circuits, self.tokens.to(device), context, self.n_scored, **options)
        ).cpu()

    def uniform(self, kept):
        return replace(self.circuits[0], members=np.full_like(self.circuits[0].members, kept), restored=frozenset())


@st.composite
def scenes(draw, placed=False):
    """A pool of related circuits, so that they share some nodes, on prompts that may share a prefix, and may branch."""
    seed = draw(seeds)
    rng = np.random.default_rng(seed)
    model = random_model(
        seed,
        n_layers=int(rng.integers(1, 4)),
        n_heads=int(rng.integers(1, 4)),
        activation=draw(st.sampled_from(["gelu_new", "gelu", None])),
        norm=rng.random() < 0.7,
        causal=rng.random() < 0.75,
        style=random_style(rng, STYLES),
    )
    length, graph = int(rng.integers(1, 7)), Graph.of(model.config)
    branches = tuple(rng.integers(3, size=rng.choice([0, 0, 2, 3]) * model.config.causal).tolist())
    tokens, donors = torch.tensor(rng.integers(13, size=(2, rng.integers(1, 5), length + sum(branches))))
    prefix = rng.integers(length + 1)
    tokens[:, :prefix] = tokens[0, :prefix].clone()
    idle = rng.choice([0, prefix, rng.integers(length + 1), length - 1])
    donors[:, :idle] = tokens[:, :idle]
    bank = [torch.tensor(rng.integers(13, size=(2, size))) for size in (max(1, length - 2), length + rng.integers(2))]
    density, unit = rng.choice([0.1, 0.3, 0.6, 0.95]), draw(st.sampled_from(["edge", "edge", "head", "node"]))
    if placed:
        base = random_placed(graph, rng, density, rng.integers(1, length + 3))
    else:
        base = random_circuit(graph, rng, density, unit)
    circuits = [
        replace(base, members=base.members ^ (rng.random(len(base.members)) < share)) for share in (0, 0.05, 0.3)
    ]
    circuits.append(circuits[1].restoring(name for name in graph.receivers if rng.random() < 0.4))
    circuits.append(replace(circuits[2], spared=base).restoring(name for name in graph.receivers if rng.random() < 0.7))
    if placed:
        circuits += [~base, replace(random_circuit(graph, rng, density), spared=base).restoring(graph.receivers[::2])]
    return Scene(
        model,
        tokens,
        donors,
        bank,
        int(rng.choice([1, rng.integers(1, length + 1)])) + sum(branches),
        circuits,
        branches,
    )


def read_circuit(path, model, graph, size=None, ranking=None, columns=None):
    """Through the public function, on a task that has only a graph."""
    task = SimpleNamespace(checkpoint=SimpleNamespace(name=model), graph=graph)
    return recgap.load_circuit(path, task, size=size, ranking=ranking, columns=columns)
