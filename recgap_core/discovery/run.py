"""One discovery run on a task: what identifies it, and the circuit that comes of it. Knows nothing of the store."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recgap_core.circuits.circuit import Circuit, strongest
from recgap_core.circuits.formats.listing import Listing
from recgap_core.circuits.formats.own import ranked_as_discovered
from recgap_core.circuits.graph import UNITS, Unit
from recgap_core.discovery.finding import NO_GRADIENT, Finding, Journal
from recgap_core.discovery.methods import ANSWER_OBJECTIVES, LIKENESS, METHODS, SHARED_SETTINGS, complete_settings
from recgap_core.errors import RecgapError, require_count, require_known
from recgap_core.stable import digest, random_stream
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task
lazy from recgap_core.discovery.problem import Problem
lazy from recgap_core.models.devices import exact_float32

MOST_TOKENS = 384  # in a prompt: the gradients of all edges are held at once
PROTOCOL = 1  # of every method and objective that has no revision of its own


@dataclass(frozen=True, eq=False)
class Discovery:
    """A `circuit`, with the `scores` and `settings` that chose it."""

    circuit: Circuit
    scores: pd.DataFrame  # component, score and kept, from the strongest down
    settings: dict[str, Any]
    details: dict[str, Any]
    listing: Listing

    @property
    def connected_size(self) -> int:
        """The number of components on a path from the input to the logits."""
        return self.circuit.connected_size

    @property
    def score_of(self) -> dict[str, float]:
        """Every measured score, by name."""
        measured = self.scores.dropna()
        return dict(zip(measured["component"], measured["score"].tolist(), strict=True))

    def save(self, path: str | Path) -> None:
        """A circuit file that also holds the settings and every measured score."""
        provenance = self.settings | {"connected_size": self.connected_size, "details": self.details}
        self.circuit.save(path, provenance=provenance, scores=self.score_of)

    def __repr__(self) -> str:
        circuit = self.circuit
        return f"<Discovery {circuit.name}: {circuit.size} {circuit.unit}s, {self.connected_size} of them connected>"


@dataclass(frozen=True, eq=False)
class Run:
    task: Task
    method: str
    size: int
    seed: int
    settings: dict[str, Any]
    unit: Unit

    @classmethod
    def of(
        cls, task: Task, method: str, size: int | None = None, seed: int = 0, unit: Unit | None = None, **given: Any
    ) -> Run:
        """Checked, before any work."""
        settings = complete_settings(method, given)
        require_known("unit", unit := unit or (task.reference.unit if task.reference else "edge"), UNITS)
        if size is None:
            if task.reference is None or task.reference.unit != unit:
                raise RecgapError(f"give a size: {task.name} has no reference circuit of {unit}s to take it from")
            size = task.reference.size
        run = cls(task, method, require_count("the size", size), require_count("the seed", seed, 0), settings, unit)
        if size > len(run.components):
            raise RecgapError(f"the size {size} is beyond the graph's {len(run.components)} {run.unit}s")
        available = sum(map(len, task.splits["discovery"]))
        if not available:
            raise RecgapError(f"{task.name} has no discovery prompts; give some complete rows the split 'discovery'")
        if given.get("n_prompts", 0) > available:
            raise RecgapError(f"{task.name} has {available} discovery prompts, and {settings['n_prompts']} are wanted")
        if (objective := settings["objective"]) in ANSWER_OBJECTIVES and not task.splits["discovery"][0].answers:
            raise RecgapError(f"{objective.upper()} needs a column of answers; without one, use the objective kl")
        task.splits["discovery"][0].require_donors()
        settings["n_prompts"] = min(settings["n_prompts"], available)
        if (longest := max(prompts.run_length for prompts in run.prompts)) > MOST_TOKENS:
            raise RecgapError(f"with its answers, a prompt has {longest} tokens, and the limit is {MOST_TOKENS}")
        return run

    @property
    def components(self) -> list[str]:
        return self.task.graph.components(self.unit)

    @cached_property
    def prompts(self) -> list[Prompts]:
        """The seed's draw from the discovery split, each with one of its donors. All methods draw alike."""
        groups, stream = self.task.splits["discovery"], random_stream("discovery", self.seed)
        chosen = stream.permutation(sum(map(len, groups)))[: self.settings["n_prompts"]]
        drawn, first = [], 0
        for group in groups:
            if group.answers and self.settings["objective"] not in (*ANSWER_OBJECTIVES, LIKENESS):  # none reads tails
                group = replace(group, answers=replace(group.answers, tails=None))
            donors = group.donors[np.arange(len(group)), stream.randint(group.donors.shape[1], size=len(group)), None]
            drawn.append(
                replace(group, donors=donors)[chosen[(first <= chosen) & (chosen < first + len(group))] - first]
            )
            first += len(group)
        return [prompts for prompts in drawn if len(prompts)]

    @cached_property
    def key(self) -> str:
        size = self.size if METHODS[self.method].aims_at_size else None
        settings = json.dumps(
            {name: value for name, value in self.settings.items() if name != "ranking"}, sort_keys=True, default=id
        )
        tokens = (part for prompts in self.prompts for part in (prompts.key, prompts.donors))
        protocol = METHODS[self.method].revisions.get(self.settings["objective"], PROTOCOL)
        return digest(
            protocol, self.task.checkpoint.identity, self.method, self.unit, size, self.seed, settings, *tokens
        )

    def find(self, device: str, journal: Journal, report: Callable[[str, int, int], object]) -> Finding:
        if all((prompts.tokens == prompts.donors[:, 0]).all() for prompts in self.prompts):
            raise RecgapError("every discovery prompt equals its donor, so no edge has an effect or a gradient")
        model, objective = self.task.checkpoint.load(device), self.settings["objective"]
        problem = Problem(model, self.prompts, self.unit, self.size, self.seed, objective, journal, report)
        own = {name: value for name, value in self.settings.items() if name not in SHARED_SETTINGS}
        with exact_float32():
            finding = METHODS[self.method].run(problem, **own)
        if not np.nan_to_num(finding.scores).any():
            raise RecgapError(NO_GRADIENT)
        return replace(finding, scores=finding.scores.astype(np.float32))  # as it is stored

    def conclude(self, finding: Finding) -> Discovery:
        scores = finding.scores
        order = strongest(scores, self.settings.get("ranking"))
        members = np.zeros(len(scores), dtype=bool)
        members[order[: self.size]] = True
        circuit = Circuit(f"{self.method}_s{self.seed}", self.task.checkpoint.name, self.task.graph, self.unit, members)
        table = pd.DataFrame({"component": self.components, "score": scores, "kept": members}).iloc[order]
        settings = {"task": self.task.name, "method": self.method, "size": self.size, "seed": self.seed} | self.settings
        if callable(objective := settings["objective"]):
            settings["objective"] = f"the function {getattr(objective, '__name__', type(objective).__name__)}"
        listing = ranked_as_discovered(Listing(self.unit, members, scores), settings)
        return Discovery(circuit, table.reset_index(drop=True), settings, finding.details, listing)
