"""Circuits: sets of edges, of nodes or of heads."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path, PurePath

import numpy as np
from jaxtyping import Bool, Float, Int

from recgap_core.circuits.graph import UNITS, Graph, Unit
from recgap_core.circuits.paths import connected_edges
from recgap_core.errors import RecgapError, require_known
from recgap_core.files import resolved
from recgap_core.stable import digest

FILE_FORMATS = (1, 2)  # a file with nodes or positions says 2, so that a release that knows neither refuses it
RANKINGS = ("absolute", "signed")
type Rows = Bool[np.ndarray, "row component"]


@dataclass(frozen=True, eq=False)
class Circuit:
    """A set of edges, of nodes (heads and MLPs) with the input live, or of heads with the input and every MLP live.

    Nothing prunes it. With positions, `members` goes on for another row of edges at each position. Those rows mark
    where the position *differs* from the first row, so that a complement holds on prompts of any length.
    """

    name: str
    model: str
    graph: Graph
    unit: Unit
    members: Bool[np.ndarray, " component"]  # by `Graph.component_index`
    restored: frozenset[int] = frozenset()  # receivers that read excluded edges from the intact run
    spared: Circuit | None = None  # its edges are not restored

    @classmethod
    def of(cls, name: str, model: str, graph: Graph, components: Iterable[str], unit: Unit = "edge") -> Circuit:
        """From the names of edges, nodes or heads."""
        require_known("unit", unit, UNITS)
        indices = [graph.component_index(component, unit) for component in components]
        members = np.zeros(room_for(indices, graph, unit), dtype=bool)
        members[indices] = True
        return cls.listed(name, model, graph, unit, members)

    @classmethod
    def listed(cls, name: str, model: str, graph: Graph, unit: Unit, marks: Bool[np.ndarray, " component"]) -> Circuit:
        """Keeps whatever is marked: an edge that is marked both with and without a position is kept everywhere."""
        rows = marks.reshape(-1, len(graph.components(unit)))
        return cls(name, model, graph, unit, np.concatenate([rows[0], *rows[1:] & ~rows[0]]))

    @classmethod
    def placed(cls, name: str, model: str, graph: Graph, kept: Bool[np.ndarray, "pos edge"]) -> Circuit:
        """From the edges that are kept at each position."""
        return cls(name, model, graph, "edge", np.pad(kept, ((1, 0), (0, 0))).ravel())

    @cached_property
    def rows(self) -> Rows:
        """`members`, up to the last position that differs."""
        rows = self.members.reshape(-1, len(self.graph.components(self.unit)))
        return rows[: np.flatnonzero(rows.any(axis=1)).max(initial=0) + 1] if len(rows) > 1 else rows

    @property
    def n_positions(self) -> int:
        """From this position on, it keeps the same edges."""
        return len(self.rows) - 1

    @property
    def has_positions(self) -> bool:
        return self.n_positions > 0

    @property
    def size(self) -> int:
        """The number of components. An edge with a position counts once for each position."""
        return int(np.count_nonzero(self.rows[0]) + np.count_nonzero(self.rows[1:] > self.rows[0]))

    @cached_property
    def connected_size(self) -> int:
        """How many of its components lie on a path from the input to the logits."""
        return self.pruned().size

    @property
    def has_no_path(self) -> bool:
        """Whether it has edges, and still nothing of the prompt can reach the logits."""
        return bool(self.size and not self.restored and not self.connected_size)

    @property
    def components(self) -> list[str]:
        """The names of its edges, nodes or heads."""
        return self._names(np.concatenate([self.rows[:1], self.rows[1:] > self.rows[0]]))

    @property
    def exceptions(self) -> list[str]:
        """The positions at which it leaves out an edge that it keeps elsewhere, as a complement does."""
        return self._names(np.vstack([np.zeros_like(self.rows[0]), self.rows[1:] & self.rows[0]]))

    @property
    def edges(self) -> list[str]:
        """The names of the kept edges, also for a circuit of nodes or heads."""
        return self.components if self.unit == "edge" else list(compress(self.graph.edges, self.kept[self.graph.legal]))

    @property
    def kept(self) -> Bool[np.ndarray, "receiver source"]:
        """The edges that it keeps at some position."""
        kept = self.graph.legal.copy()
        if self.unit == "edge":
            kept[self.graph.legal] = self.rows.any(axis=0) if self.has_positions else self.rows[0]
            return kept
        for source in compress(self.graph.unit_sources(self.unit), ~self.members):
            kept[:, source] = False
            if self.unit == "head":
                kept[self.graph.nodes[source - 1].receivers] = False
        return kept

    def kept_at(self, positions: Int[np.ndarray, " pos"]) -> Bool[np.ndarray, "pos receiver source"]:
        kept = np.repeat(self.kept[None], len(positions), axis=0)
        if self.has_positions:
            kept[:, self.graph.legal] = self._by_position(self.n_positions)[np.minimum(positions, self.n_positions)]
        return kept

    @property
    def excludes(self) -> Bool[np.ndarray, " receiver"]:
        """The receivers that have an excluded edge."""
        always = self.kept_at(np.arange(len(self.rows))).all(axis=0) if self.has_positions else self.kept
        return np.asarray((self.graph.legal & ~always).any(axis=1))

    @property
    def unrestored(self) -> Bool[np.ndarray, "receiver source"]:
        """The edges that a restored receiver does not take from the intact run."""
        return self.kept | self.spared.kept if self.spared else self.kept

    def unrestored_at(self, positions: Int[np.ndarray, " pos"]) -> Bool[np.ndarray, "pos receiver source"]:
        return self.kept_at(positions) | self.spared.kept_at(positions) if self.spared else self.kept_at(positions)

    @cached_property
    def key(self) -> str:
        """Equal for circuits that keep and restore the same edges, whatever their names."""
        rows = [each.rows if each.has_positions else None for each in (self, self.spared) if each]
        placed = rows if any(row is not None for row in rows) else []
        return digest(self.kept, *sorted(self.restored), *([self.unrestored] if self.spared else []), *placed)

    def in_edges(self) -> Circuit:
        """The same circuit, with the edge as its unit."""
        return self if self.unit == "edge" else replace(self, unit="edge", members=self.kept[self.graph.legal])

    def pruned(self) -> Circuit:
        """Without the components that lie on no path from the input to the logits."""
        if self.unit != "edge":  # a kept node reads the input and writes to the logits
            return self
        live = connected_edges(self.graph, self.kept_at(np.arange(len(self.rows))))[:, self.graph.legal]
        whole = self.rows[0] & live.any(axis=0)
        return replace(self, members=np.concatenate([whole, *self.rows[1:] & (whole | live[:-1])]))

    def union(self, other: Circuit) -> Circuit:
        """Also written `a | b`. Circuits of two units combine as their edges, and the result restores nothing."""
        return self._combined(other, "|", np.logical_or)

    def intersection(self, other: Circuit) -> Circuit:
        """Also written `a & b`."""
        return self._combined(other, "&", np.logical_and)

    def difference(self, other: Circuit) -> Circuit:
        """Also written `a - b`."""
        return self._combined(other, "-", np.greater)

    def complement(self) -> Circuit:
        """Knocks its edges, nodes or heads out, and keeps the rest. Also written `~a`."""
        members = np.concatenate([~self.rows[0], *self.rows[1:]])
        return Circuit(f"~{self.name}", self.model, self.graph, self.unit, members)

    __or__, __and__, __sub__, __invert__ = union, intersection, difference, complement

    def named(self, name: str) -> Circuit:
        return replace(self, name=name)

    def restoring(self, receivers: Iterable[str]) -> Circuit:
        """The same circuit, with these receivers reading their excluded edges from the intact run."""
        return replace(self, restored=frozenset(map(self.graph.receiver_index, receivers)))

    def require_model(self, model: str, graph: Graph) -> None:
        if not same_model(self.model, model):
            raise RecgapError(f"circuit {self.name!r} is for the model {self.model!r}, not {model!r}")
        if self.graph != graph:
            raise RecgapError(f"circuit {self.name!r} is for the model {self.model!r}, and {model!r} has another shape")

    def save(self, path: str | Path, **extra: object) -> None:
        """Write a circuit file, with any `extra` keys."""
        version = FILE_FORMATS[self.unit == "node" or self.has_positions]
        content = {"format": version, "model": self.model, "shape": self.graph.shape, "unit": self.unit}
        content |= {f"{self.unit}s": self.components, "edges": self.edges}
        content |= {"restored": [self.graph.receivers[index] for index in sorted(self.restored)]}
        content |= {"except": self.exceptions} if self.exceptions else {}
        resolved(path).write_text(json.dumps(content | extra, indent=1) + "\n")

    def _names(self, rows: Rows) -> list[str]:
        return [self.graph.component_name(index, self.unit) for index in np.flatnonzero(rows).tolist()]

    def _by_position(self, n_positions: int) -> Rows:
        """What it keeps at each position, and in a last row at all later ones."""
        return np.pad(self.rows[1:], ((0, n_positions - self.n_positions + 1), (0, 0))) ^ self.rows[0]

    def _combined(self, other: Circuit, sign: str, keep: Callable[[Rows, Rows], Rows]) -> Circuit:
        other.require_model(self.model, self.graph)
        pair = [self, other] if self.unit == other.unit else [self.in_edges(), other.in_edges()]
        kept = keep(*(each._by_position(max(self.n_positions, other.n_positions)) for each in pair))
        members = np.concatenate([kept[-1], *kept[:-1] ^ kept[-1]])
        return Circuit(f"{self.name} {sign} {other.name}", self.model, self.graph, pair[0].unit, members)

    def __repr__(self) -> str:
        return f"<Circuit {self.name}: {self.size} {self.unit}s of {self.model}>"


def room_for(indices: Iterable[int], graph: Graph, unit: Unit) -> int:
    """The length of the whole rows that hold these components."""
    width = len(graph.components(unit))
    return (max(indices, default=0) // width + 1) * width


def strongest(scores: Float[np.ndarray, " component"], ranking: str | None = None) -> Int[np.ndarray, " component"]:
    """All components, from the strongest down. A tie goes to the one nearer the logits, and NaN comes last."""
    strengths = np.nan_to_num(abs(scores) if ranking == "absolute" else scores, nan=-np.inf)
    return np.argsort(strengths, kind="stable")[::-1]


def same_model(first: str, second: str) -> bool:
    """`gpt2` and `openai-community/gpt2` name one model. A folder may hold any model, or a fine-tuned form of it."""
    return PurePath(first).name.lower() == PurePath(second).name.lower() or any(
        name.startswith(("~", "/", ".")) or Path(name).is_dir() for name in (first, second)
    )
