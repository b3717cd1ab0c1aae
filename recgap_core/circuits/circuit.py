"""Circuits: sets of edges or of heads."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path, PurePath
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError
from recgap_core.files import resolved
from recgap_core.stable import digest

FILE_FORMAT = 1
RANKINGS = ("absolute", "signed")
type Unit = Literal["edge", "head"]


@dataclass(frozen=True, eq=False)
class Circuit:
    """A set of edges, or a set of heads with the input and every MLP live. Nothing prunes it."""

    name: str
    model: str
    graph: Graph
    unit: Unit
    members: Bool[np.ndarray, " component"]  # over the graph's edges or heads
    restored: frozenset[int] = frozenset()  # receivers that read excluded edges from the intact run
    spared: Circuit | None = None  # its edges are not restored

    @classmethod
    def of(cls, name: str, model: str, graph: Graph, components: Iterable[str], unit: Unit = "edge") -> Circuit:
        """From the names of edges or heads."""
        universe, index = (graph.edges, graph.edge_index) if unit == "edge" else (graph.heads, graph.head_index)
        members = np.zeros(len(universe), dtype=bool)
        members[[index(component) for component in components]] = True
        return cls(name, model, graph, unit, members)

    @property
    def size(self) -> int:
        """The number of components."""
        return int(np.count_nonzero(self.members))

    @property
    def components(self) -> list[str]:
        """The names of its edges, or of its heads."""
        return list(compress(self.graph.edges if self.unit == "edge" else self.graph.heads, self.members))

    @property
    def edges(self) -> list[str]:
        """The names of the kept edges, also for a circuit of heads."""
        return list(compress(self.graph.edges, self.kept[self.graph.legal]))

    @property
    def kept(self) -> Bool[np.ndarray, "receiver source"]:
        kept = self.graph.legal.copy()
        if self.unit == "edge":
            kept[self.graph.legal] = self.members
        else:
            for head in compress((node for node in self.graph.nodes if node.head is not None), ~self.members):
                kept[head.receivers] = kept[:, head.source] = False
        return kept

    @property
    def excludes(self) -> Bool[np.ndarray, " receiver"]:
        """The receivers that have an excluded edge."""
        return np.asarray((self.graph.legal & ~self.kept).any(axis=1))

    @property
    def unrestored(self) -> Bool[np.ndarray, "receiver source"]:
        """The edges that a restored receiver does not take from the intact run."""
        return self.kept | self.spared.kept if self.spared else self.kept

    @cached_property
    def key(self) -> str:
        """Equal for circuits that keep and restore the same edges, whatever their names."""
        return digest(self.kept, *sorted(self.restored), *([self.unrestored] if self.spared else []))

    def restoring(self, receivers: Iterable[str]) -> Circuit:
        """The same circuit, with these receivers reading their excluded edges from the intact run."""
        return replace(self, restored=frozenset(map(self.graph.receiver_index, receivers)))

    def require_model(self, model: str, graph: Graph) -> None:
        if not same_model(self.model, model) or self.graph != graph:
            raise RecgapError(f"circuit {self.name!r} is for the model {self.model!r}, not {model!r}")

    def save(self, path: str | Path, **extra: object) -> None:
        """Write a circuit file, with any `extra` keys."""
        content = {"format": FILE_FORMAT, "model": self.model, "unit": self.unit, f"{self.unit}s": self.components}
        content |= {"edges": self.edges, "restored": [self.graph.receivers[index] for index in sorted(self.restored)]}
        resolved(path).write_text(json.dumps(content | extra, indent=1) + "\n")

    def __repr__(self) -> str:
        return f"<Circuit {self.name}: {self.size} {self.unit}s of {self.model}>"


def strongest(scores: Float[np.ndarray, " component"], ranking: str | None = None) -> Int[np.ndarray, " component"]:
    """All components, from the strongest down. A tie goes to the one nearer the logits, and NaN comes last."""
    strengths = np.nan_to_num(abs(scores) if ranking == "absolute" else scores, nan=-np.inf)
    return np.argsort(strengths, kind="stable")[::-1]


def same_model(first: str, second: str) -> bool:
    """`gpt2`, `openai-community/gpt2` and a folder called gpt2 name one model."""
    return PurePath(first).name.lower() == PurePath(second).name.lower()
