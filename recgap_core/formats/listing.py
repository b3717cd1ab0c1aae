"""What a circuit file says about each component, and the circuit that follows from it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
from jaxtyping import Bool, Float

from recgap_core.circuits import RANKINGS, Unit, strongest
from recgap_core.errors import RecgapError, require_known
from recgap_core.graph import Graph

# auto-circuit's names, and the usual ways to write a head.
SPELLINGS = {
    r"resid\s*start": "input",
    r"resid\s*end": "logits",
    r"mlp\s*(\d+)": r"m\1",
    r"(?<![\w.])[al]?(\d+)(?:\.|h)(\d+)": r"a\1.h\2",
    r"\.([qkv])\s*$": r"<\1>",
    "→": "->",
}


@dataclass(frozen=True)
class Listing:
    unit: Unit
    members: Bool[np.ndarray, " component"] | None  # None: the file has scores only
    scores: Float[np.ndarray, " component"] | None = None  # NaN where it has none
    restored: Iterable[str] = ()

    def choose(self, size: int | None, ranking: str | None) -> Bool[np.ndarray, " component"]:
        """The `size` strongest components if there is a size and there are scores, and otherwise the file's own."""
        if ranking is not None:
            require_known("ranking", ranking, RANKINGS)
        if size is None or self.scores is None:
            if self.members is None:
                raise RecgapError("it has scores but marks no circuit; give a size (--size)")
            return self.members
        n_scored = np.count_nonzero(~np.isnan(self.scores))
        if not isinstance(size, int | np.integer) or not 0 < size <= n_scored:
            raise RecgapError(f"cannot take {size!r} of its {n_scored} scored {self.unit}s")
        if ranking is None and (self.scores < 0).any():
            raise RecgapError("some scores are negative; say whether the ranking (--ranking) is absolute or signed")
        members = np.zeros(len(self.scores), dtype=bool)
        members[strongest(self.scores, ranking)[:size]] = True
        return members


def from_names(names: Iterable[str], graph: Graph, unit: Unit | None = None) -> Listing:
    """Edges or heads, in our spelling or auto-circuit's."""
    values = _by_component(dict.fromkeys(names, True), graph, unit)
    return Listing(values[0], values[1] == 1)


def from_values(values: Mapping[str, object], graph: Graph, unit: Unit | None = None) -> Listing:
    """Names with a flag each, or with a score each."""
    if wrong := [name for name, value in values.items() if not isinstance(value, Real)]:
        raise RecgapError(f"expected a score, or true or false, for {wrong[0]!r}")
    unit, numbers = _by_component(values, graph, unit)
    are_flags = all(isinstance(value, bool) for value in values.values())
    return Listing(unit, numbers == 1) if are_flags else Listing(unit, None, numbers)


def _by_component(values: Mapping[str, object], graph: Graph, unit: Unit | None) -> tuple[Unit, np.ndarray]:
    unit = unit or ("edge" if not values or any(re.search("->|→", name) for name in values) else "head")
    numbers = np.full(len(graph.edges if unit == "edge" else graph.heads), np.nan)
    for name, value in values.items():
        numbers[_indices(name, graph, unit)] = value
    return unit, numbers


def _indices(name: str, graph: Graph, unit: Unit) -> list[int]:
    if name in graph.edge_indices and unit == "edge":
        return [graph.edge_indices[name]]
    ours = name
    for pattern, replacement in SPELLINGS.items():
        ours = re.sub(pattern, replacement, ours, flags=re.IGNORECASE)
    if unit == "head":
        return [graph.head_index(ours)]
    has_merged_ports = re.search(r">\s*a\d+\.\d+\s*$", name, flags=re.IGNORECASE)  # auto-circuit, without separate_qkv
    return [graph.edge_index(ours + port) for port in (("<q>", "<k>", "<v>") if has_merged_ports else ("",))]
