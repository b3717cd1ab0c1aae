"""What a circuit file says about each component, and the circuit that follows from it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from recgap_core.circuits.circuit import RANKINGS, Circuit, room_for, strongest
from recgap_core.circuits.graph import Graph, Unit
from recgap_core.columns import Chosen
from recgap_core.errors import RecgapError, require_known

# auto-circuit's names, and the usual ways to write a head.
SPELLINGS = {
    r"resid\s*start": "input",
    r"resid\s*end": "logits",
    r"mlp\s*(\d+)": r"m\1",
    r"(?<![\w.])[al]?(\d+)(?:\.|h)(\d+)": r"a\1.h\2",
    r"\.([qkv])\s*(?=@|$)": r"<\1>",
    "→": "->",
}


@dataclass(frozen=True)
class Request:
    """What a file is read for."""

    model: str
    graph: Graph
    is_cut: bool = False  # to a size, so its scores matter
    columns: Chosen = field(default_factory=dict)
    keeps_scores: bool = False  # although it is not cut
    spans: Sequence[int] | None = None  # for PEAP: where each span starts, and the prompts' length


@dataclass(frozen=True)
class Listing:
    unit: Unit
    members: Bool[np.ndarray, " component"] | None  # None: the file has scores only
    scores: Float[np.ndarray, " component"] | None = None  # NaN where it has none
    restored: Iterable[str] = ()
    ranking: str | None = None  # the one that its scores were made for, if it says
    is_attribution: bool = True  # otherwise a score's absolute value means nothing
    not_a_number: str | None = None  # a component that it gives NaN as a score
    reading: str = ""  # which columns were read
    exceptions: Sequence[str] = ()  # edges with a position, which are left out there

    @classmethod
    def of(cls, circuit: Circuit) -> Listing:
        restored = [circuit.graph.receivers[index] for index in circuit.restored]
        return cls(circuit.unit, circuit.members, restored=restored, exceptions=circuit.exceptions)

    def cut(self, size: int | None, ranking: str | None) -> Listing:
        """To the `size` strongest components, if there is a size and there are scores."""
        if ranking is not None:
            require_known("ranking", ranking, RANKINGS)
        if size is None or self.scores is None:
            return self
        order, strengths, ranking = self.ranked(ranking)
        if self.members is not None and self.ranking and (size, ranking) == (self.members.sum(), self.ranking):
            return self
        n_scored = np.count_nonzero(~np.isnan(self.scores))
        if not isinstance(size, int | np.integer) or not 0 < size <= n_scored:
            raise RecgapError(f"cannot take {size!r} of its {n_scored} scored {self.unit}s")
        n_tied = np.count_nonzero(strengths == (last := strengths[size - 1]))
        splits_a_tie = size < n_scored and strengths[size] == last
        if splits_a_tie and (np.isinf(last) or n_tied == n_scored):
            raise RecgapError(f"{n_tied:,} of its scores are {last:g}, so any {size:,} of them would be arbitrary")
        tie = [f"{n_tied:,} scores tie at the cut, and those nearer the logits are kept"] * bool(splits_a_tie)
        members, reading = (
            np.isin(np.arange(len(self.scores)), order[:size]),
            "; ".join(filter(None, [self.reading, *tie])),
        )
        return replace(self, members=members, ranking=ranking, reading=reading)

    def ranked(
        self, ranking: str | None
    ) -> tuple[Int[np.ndarray, " component"], Float[np.ndarray, " component"], str | None]:
        """The components from the strongest down, their strengths, and the ranking that applies to these scores."""
        if self.not_a_number:
            raise RecgapError(f"the score of {self.not_a_number!r} is NaN or empty, so it cannot be ranked")
        scores, ranking = np.asarray(self.scores), ranking if ranking and self.is_attribution else self.ranking
        if ranking is None and (scores < 0).any():
            raise RecgapError("some scores are negative; say whether the ranking (--ranking) is absolute or signed")
        order = strongest(scores, ranking)
        return order, abs(scores[order]) if ranking == "absolute" else scores[order], ranking

    def circuit(self, name: str, model: str, graph: Graph) -> Circuit:
        if self.members is None:
            raise RecgapError("it has scores but marks no circuit; give a size (--size)")
        circuit = Circuit.listed(name, model, graph, self.unit, self.members)
        if self.exceptions:
            circuit = (circuit - from_names(self.exceptions, graph, "edge").circuit(name, model, graph)).named(name)
        return circuit.restoring(self.restored)


def from_names(names: Iterable[str], graph: Graph, unit: Unit | None = None) -> Listing:
    """Edges, nodes or heads, in our spelling or auto-circuit's."""
    values = _by_component(dict.fromkeys(names, True), graph, unit)
    return Listing(values[0], values[1] == 1)


def from_values(values: Mapping[str, object], graph: Graph, unit: Unit | None = None) -> Listing:
    """Names with a flag each, or with a score each."""
    if wrong := [name for name, value in values.items() if not isinstance(value, Real | np.bool_)]:
        raise RecgapError(f"expected a score, or true or false, for {wrong[0]!r}")
    unit, numbers = _by_component(values, graph, unit)
    if all(isinstance(value, bool | np.bool_) for value in values.values()):
        return Listing(unit, numbers == 1)
    return Listing(unit, None, numbers, not_a_number=next((name for name, x in values.items() if x != x), None))


def as_array(values: Any) -> np.ndarray:
    """From a tensor of any type on any device, or from an array."""
    if hasattr(values, "detach"):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)


def from_array(
    scores: Float[np.ndarray, " component"], is_listed: Bool[np.ndarray, " component"], graph: Graph
) -> Listing:
    missing = np.flatnonzero(np.isnan(scores) & is_listed)
    first = graph.component_name(int(missing[0]), "edge") if len(missing) else None
    return Listing("edge", None, np.where(is_listed, scores, np.nan), not_a_number=first)


def _by_component(values: Mapping[str, object], graph: Graph, unit: Unit | None) -> tuple[Unit, np.ndarray]:
    unit, by_index = unit or _unit_of(values), dict[int, object]()
    for name, value in values.items():
        for index in _indices(name, graph, unit):
            if (earlier := by_index.get(index, math.nan)) != value and earlier == earlier:
                raise RecgapError(f"{name!r} is listed twice, with different values")
            by_index[index] = value
    numbers = np.full(room_for(by_index, graph, unit), np.nan)
    numbers[list(by_index)] = list(by_index.values())
    return unit, numbers


def _unit_of(names: Collection[str]) -> Unit:
    if not names or any(re.search("->|→", name) for name in names):
        return "edge"
    return "node" if any(re.match(r"\s*m(lp)?\s*\d", name, flags=re.IGNORECASE) for name in names) else "head"


def _indices(name: str, graph: Graph, unit: Unit) -> list[int]:
    if unit == "edge" and (edge := name.partition("@")[0]) in graph.edge_indices:
        return [graph.edge_indices[edge] if edge == name else graph.component_index(name, unit)]
    ours = name
    for pattern, replacement in SPELLINGS.items():
        ours = re.sub(pattern, replacement, ours, flags=re.IGNORECASE)
    if unit == "node" and ours.strip().lower() in ("input", "logits"):  # other tools list them; they are always live
        return []
    if re.search(r">\s*a\d+\.\d+\s*(@|$)", name, flags=re.IGNORECASE):  # auto-circuit, without separate_qkv
        return [graph.component_index(re.sub("(?=@)|$", f"<{port}>", ours, count=1), unit) for port in "qkv"]
    return [graph.component_index(ours, unit)]
