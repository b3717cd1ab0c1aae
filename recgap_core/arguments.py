"""Turns what users pass as circuits into circuits."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import torch

from recgap_core.circuits.baselines import empty, full, random_like
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.formats.listing import Listing, Request
from recgap_core.circuits.formats.memory import content_of, is_one_circuit
from recgap_core.circuits.formats.reading import from_content, read_listing
from recgap_core.circuits.paths import NO_PATH
from recgap_core.columns import Chosen, chosen_columns
from recgap_core.discovery.run import Discovery
from recgap_core.errors import RecgapError, about, note, require_count
from recgap_core.files import resolved
from recgap_core.tasks.built_in import load_task
from recgap_core.tasks.task import Task

WORDS = ("reference", "full", "empty", "random")  # that stand for circuits
type Tabular = pd.Series | pd.DataFrame | np.ndarray | torch.Tensor
type CircuitLike = Circuit | Discovery | str | Path | Sequence[str] | Mapping[Any, Any] | Tabular
type Circuits = CircuitLike | Iterable[CircuitLike] | Mapping[str, CircuitLike]


@dataclass(frozen=True)
class Loader:
    task: Task
    size: int | None = None
    ranking: str | None = None
    columns: str | Chosen | None = None
    spans: str | Sequence[int] | None = None

    def one(self, given: CircuitLike, name: str | None = None, keeps_scores: bool = False) -> tuple[Circuit, Listing]:
        """With the listing that chose it. Says what it read, and what the user may not expect."""
        task, path = self.task, path_of(given)
        if isinstance(given, str) and not path:
            given = self._word(given, task.reference)
        if isinstance(given, Circuit):
            given.require_model(task.checkpoint.name, task.graph)
            return given if name is None else given.named(name), Listing.of(given)
        name = name or _own_name(given)
        with about(path or name):
            listing = self._listing(given, self.size is not None, keeps_scores).cut(self.size, self.ranking)
            circuit = listing.circuit(name, task.checkpoint.name, task.graph)
        remarks = [
            listing.reading,
            "it has no scores, so the size does not apply" * (self.size not in (None, circuit.size)),
        ]
        remarks.append(NO_PATH * circuit.has_no_path)
        if path or (any(remarks) and not isinstance(given, Discovery)):
            note(_joined(f"{name}: {circuit.size:,} {circuit.unit}s", *remarks))
        return circuit, listing

    def all(self, circuits: Circuits) -> tuple[list[Circuit], list[Path | None]]:
        """With the files that they came from."""
        given, names = _named(circuits)
        pairs = list(zip(given, names, strict=True))
        loaded = [None if _is(each, "random") else self.one(each, name)[0] for each, name in pairs]
        files = (circuit for circuit, each in zip(loaded, given, strict=True) if not _is(each, "full", "empty"))
        like = next(filter(None, files), self.task.reference)
        return [
            circuit or self._word("random", like).named(name or "random")
            for circuit, name in zip(loaded, names, strict=True)
        ], list(map(path_of, given))

    def listings(self, circuits: Circuits) -> tuple[dict[str, Listing], list[Path | None]]:
        """By name, with all the scores that they have, and the files that they came from."""
        given, names = _named(circuits)
        listings = {}
        for each, name in zip(given, names, strict=True):
            if _is(each, "random"):
                continue
            if (name := name or _own_name(each)) in listings:
                raise RecgapError(f"two circuits are called {name!r}; give each once, or name them in a dict")
            if isinstance(each, Circuit) or _is(each, *WORDS):
                listings[name] = self.one(each)[1]
                continue
            with about(path_of(each) or name):
                listings[name] = listing = self._listing(each, wants_scores=True)
            if remarks := _joined(listing.reading, "it has no scores, so it is one point" * (listing.scores is None)):
                note(f"{name}: {remarks}")
        return listings, list(map(path_of, given))

    def _word(self, word: str, like: Circuit | None) -> Circuit:
        """A random circuit has the given size, or else that of the circuit that it is `like`."""
        model, graph = self.task.checkpoint.name, self.task.graph
        if word in ("full", "empty"):
            return (full if word == "full" else empty)(model, graph)
        if word == "reference":
            if self.task.reference is None:
                raise RecgapError("only a built-in task, on its own model, has a reference circuit")
            return self.task.reference
        if self.size is not None and not (like and like.size == self.size):
            unit = like.unit if like else "edge"
            if require_count("size", self.size) > (n_components := len(graph.components(unit))):
                raise RecgapError(f"cannot draw {self.size:,} of the graph's {n_components:,} {unit}s")
            like = Circuit(word, model, graph, unit, np.arange(n_components) < self.size)
        if like is None:
            raise RecgapError("a random circuit needs a size (--size), or another circuit whose size it takes")
        return random_like(like)

    def _listing(self, given: Any, wants_scores: bool, keeps_scores: bool = False) -> Listing:
        request = Request(
            self.task.checkpoint.name,
            self.task.graph,
            wants_scores,
            chosen_columns(self.columns),
            keeps_scores,
            whole_numbers("spans", self.spans),
        )
        if path := path_of(given):
            return read_listing(path, request)
        if isinstance(given, Discovery):
            given.circuit.require_model(request.model, request.graph)
            return given.listing
        return from_content(content_of(given, request), request)


def task_of(task: Task | str) -> Task:
    return load_task(task) if isinstance(task, str) else task


def path_of(given: object) -> Path | None:
    return resolved(given) if isinstance(given, str | os.PathLike) and not _is(given, *WORDS) else None  # type: ignore[arg-type]


def whole_numbers(name: str, given: str | Sequence[int] | None) -> list[int] | None:
    """From a list, or from text with commas."""
    if given is None:
        return None
    try:
        listed = [int(part) for part in given.split(",")] if isinstance(given, str) else list(given)
    except TypeError, ValueError:
        listed = []
    if not listed:
        raise RecgapError(f"{name} must be a list of whole numbers, such as 2,10,15, not {given!r}")
    return [require_count(f"each of the {name}", number, 0) for number in listed]


def _joined(*remarks: str) -> str:
    return "; ".join(filter(None, remarks))


def _is(given: object, *words: str) -> bool:
    return isinstance(given, str) and given in words


def _own_name(given: object) -> str:
    if path := path_of(given):
        return path.stem
    given = given.circuit if isinstance(given, Discovery) else given
    return given.name if isinstance(given, Circuit) else given if isinstance(given, str) else "circuit"


def _named(circuits: Circuits) -> tuple[list[Any], list[Any]]:
    """Each circuit that was passed, and the name that the call gives it, if any."""
    is_one = isinstance(circuits, Circuit | Discovery | str | os.PathLike) or is_one_circuit(circuits)
    if isinstance(circuits, Mapping) and not is_one:
        return list(circuits.values()), list(circuits)
    given = [circuits] if is_one else list(circuits)  # type: ignore[arg-type]
    return given, _names(given)


def _names(given: Sequence[object]) -> list[Any]:
    """A file takes its stem. Where stems clash, files take the shortest ends of their paths that tell them apart."""
    paths = list(map(path_of, given))
    others = {_own_name(each) for each, path in zip(given, paths, strict=True) if not path}
    by_stem = defaultdict[str, set[Path]](set)
    for path in filter(None, paths):
        by_stem[path.stem].add(path)

    def name(path: Path) -> str:
        rivals = by_stem[path.stem] - {path}
        for depth, with_suffix in product(range(1, len(path.parts) + 1), (False, True)):
            ends = [
                Path(*each.parts[-depth:-1], each.name if with_suffix else each.stem).as_posix()
                for each in (path, *rivals)
            ]
            if ends[0] not in ends[1:] and ends[0] not in others:
                break
        return ends[0]

    return [path and name(path) for path in paths]
