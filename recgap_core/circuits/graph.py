"""The computational graph of a transformer: its sources, its receivers, and the edges between them."""

import re
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from itertools import groupby

import numpy as np
from jaxtyping import Bool

from recgap_core.errors import RecgapError
from recgap_core.models.config import Config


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

    @classmethod
    @cache
    def of(cls, config: Config) -> Graph:
        return cls(config.n_layers, config.n_heads, config.activation is not None, config.parallel)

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
        return [f"{self.sources[source]}->{self.receivers[receiver]}" for receiver, source in np.argwhere(self.legal)]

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

    def head_index(self, name: str) -> int:
        if _canonical(name) not in self.heads:
            raise RecgapError(f"unknown head {name!r} in {self}")
        return self.heads.index(_canonical(name))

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
