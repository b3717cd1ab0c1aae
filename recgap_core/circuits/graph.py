"""The computational graph of a transformer: its sources, its receivers, and the edges between them."""

import re
from dataclasses import astuple, dataclass, field
from functools import cache, cached_property
from itertools import groupby
from typing import Literal

import numpy as np
from jaxtyping import Bool

from recgap_core.errors import RecgapError
from recgap_core.models.config import Config

UNITS = ("edge", "node", "head")
MOST_COMPONENTS = 10**8  # edges times positions
type Unit = Literal["edge", "node", "head"]


@dataclass(frozen=True)
class Node:
    """A head or an MLP: it reads through its receivers and writes as one source."""

    name: str
    layer: int
    head: int | None
    stage: int  # how many attention and MLP sublayers precede it
    source: int
    receivers: slice  # q, k and v for a head

    @property
    def ports(self) -> range:
        return range(self.receivers.start, self.receivers.stop)


@dataclass(frozen=True)
class Sublayer:
    """A layer's heads, or its MLP."""

    stage: int
    nodes: list[Node]
    sources: slice
    receivers: slice
    n_upstream: int  # its receivers read the first so many sources

    @property
    def layer(self) -> int:
        return self.nodes[0].layer

    @property
    def is_attention(self) -> bool:
        return self.nodes[0].head is not None


@dataclass(frozen=True)
class Graph:
    n_layers: int
    n_heads: int
    has_mlps: bool
    parallel: bool = False  # a layer's MLP does not read its heads
    causal: bool = field(default=True, compare=False)  # a head reads no later position

    @classmethod
    @cache
    def of(cls, config: Config) -> Graph:
        return cls(config.n_layers, config.n_heads, config.activation is not None, config.parallel, config.causal)

    @property
    def shape(self) -> dict[str, int]:
        return {"layers": self.n_layers, "heads": self.n_heads, "mlps": self.has_mlps, "parallel": self.parallel}

    @property
    def n_stages(self) -> int:
        return self.n_layers * (1 + self.has_mlps)

    @cached_property
    def nodes(self) -> list[Node]:
        """In the order of the forward pass."""
        nodes: list[Node] = []
        for layer in range(self.n_layers):
            for head in [*range(self.n_heads), *([None] if self.has_mlps else [])]:
                name, n_ports = (f"m{layer}", 1) if head is None else (f"a{layer}.h{head}", 3)
                stage = layer * (1 + self.has_mlps) + (head is None)
                start = nodes[-1].receivers.stop if nodes else 0
                nodes.append(Node(name, layer, head, stage, len(nodes) + 1, slice(start, start + n_ports)))
        return nodes

    @cached_property
    def sublayers(self) -> list[Sublayer]:
        sublayers = []
        for stage, members in groupby(self.nodes, lambda node: node.stage):
            nodes = list(members)
            sources = slice(nodes[0].source, nodes[-1].source + 1)
            receivers = slice(nodes[0].receivers.start, nodes[-1].receivers.stop)
            sublayers.append(Sublayer(stage, nodes, sources, receivers, int(self.legal[receivers.start].sum())))
        return sublayers

    @cached_property
    def heads(self) -> list[str]:
        return [node.name for node in self.nodes if node.head is not None]

    @cached_property
    def sources(self) -> list[str]:
        return ["input", *(node.name for node in self.nodes)]

    @cached_property
    def receivers(self) -> list[str]:
        ports = ("<q>", "<k>", "<v>")
        return [node.name + port for node in self.nodes for port in ([""] if node.head is None else ports)] + ["logits"]

    @cached_property
    def legal(self) -> Bool[np.ndarray, "receiver source"]:
        """Which pairs are edges: those whose source is upstream of the receiver."""
        legal = np.ones((len(self.receivers), len(self.sources)), dtype=bool)
        source_stages = np.array([-1, *(node.stage for node in self.nodes)])
        for node in self.nodes:
            legal[node.receivers] = source_stages < node.stage - (self.parallel and node.head is None)
        return legal

    @cached_property
    def edges(self) -> list[str]:
        """In the order in which `legal` selects them."""
        rows = zip(self.receivers, self.legal.sum(axis=1).tolist(), strict=True)  # upstream sources come first
        return [f"{source}->{receiver}" for receiver, n_upstream in rows for source in self.sources[:n_upstream]]

    def components(self, unit: Unit) -> list[str]:
        """What a circuit of this unit chooses among. A node is a head or an MLP."""
        return self.edges if unit == "edge" else self.heads if unit == "head" else self.sources[1:]

    def unit_sources(self, unit: Unit) -> list[int]:
        """The source of each head, or of each node."""
        return [node.source for node in self.nodes if unit == "node" or node.head is not None]

    def component_index(self, name: str, unit: Unit) -> int:
        """After the edges come the edges at position 0, such as `m0->logits@0`, then those at position 1, and so on."""
        if unit != "edge":
            if _canonical(name) not in self.components(unit):
                raise RecgapError(f"unknown {unit} {name!r} in {self}" + "; only edges take positions" * ("@" in name))
            return self.components(unit).index(_canonical(name))
        edge, at, position = name.partition("@")
        if at and not re.fullmatch(r"\s*[0-9]{1,9}\s*", position):
            raise RecgapError(f"the position in {name!r} must be a whole number, counted from 0 at the first token")
        index = self.edge_index(edge) + (1 + int(position) if at else 0) * len(self.edges)
        if index >= MOST_COMPONENTS:
            raise RecgapError(f"{name!r} is past position {MOST_COMPONENTS // len(self.edges) - 2}, the last in {self}")
        return index

    def component_name(self, index: int, unit: Unit) -> str:
        row, column = divmod(index, len(names := self.components(unit)))
        return f"{names[column]}@{row - 1}" if row else names[column]

    def edge_index(self, name: str) -> int:
        edge = _canonical(name)
        if edge in self.edge_indices:
            return self.edge_indices[edge]
        source, arrow, receiver = edge.partition("->")
        if not arrow:
            raise RecgapError(f"{name!r} is not an edge: write source->receiver, as in 'input->a0.h1<q>'")
        if source not in self.sources:
            raise RecgapError(f"unknown edge {name!r}: {self} has no source {source!r}")
        if receiver in self.heads:
            raise RecgapError(f"unknown edge {name!r}: a head receives through <q>, <k> or <v>")
        if receiver not in self.receivers:
            raise RecgapError(f"unknown edge {name!r}: {self} has no receiver {receiver!r}")
        raise RecgapError(f"impossible edge {name!r}: {source} is not upstream of {receiver}")

    def receiver_index(self, name: str) -> int:
        if _canonical(name) not in self.receivers:
            raise RecgapError(f"unknown receiver {name!r} in {self}")
        return self.receivers.index(_canonical(name))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Graph, astuple(self)  # without the cached names, which are megabytes

    def __str__(self) -> str:
        return (
            f"{'a' if self.has_mlps else 'an attention-only'} model of {self.n_layers} layers and {self.n_heads} heads"
        )

    @cached_property
    def edge_indices(self) -> dict[str, int]:
        return {edge: index for index, edge in enumerate(self.edges)}


def _canonical(name: str) -> str:
    return re.sub(r"\s", "", name).lower()
