"""The verbs that users call. They take plain objects and return tidy DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import pandas as pd

from recgap_core.circuits import Circuit, read_circuit
from recgap_core.discovering import obtain
from recgap_core.discovery.runs import Discovery, Run
from recgap_core.errors import RecgapError, require_known
from recgap_core.evaluation import INTERVENTIONS
from recgap_core.scoring import gather, prompt_table, summary_table
from recgap_core.store import Store
from recgap_core.tasks import load_task
from recgap_core.tasks.task import Task

SCORED_SPLITS = ("validation", "test")
CircuitLike = Circuit | str | Path
Circuits = CircuitLike | Iterable[CircuitLike] | Mapping[str, CircuitLike | Sequence[str]]


def score(
    circuits: Circuits,
    task: Task | str,
    *,
    interventions: str | Sequence[str] = INTERVENTIONS,
    splits: str | Sequence[str] = SCORED_SPLITS,
    per_prompt: bool = False,
    store: Store | str | Path | None = None,
    device: str = "cpu",
) -> pd.DataFrame:
    """KL, LD, PD and Q of some circuits: a row for each circuit, intervention and split.

    A circuit is a `Circuit`, a file, or the word "reference". A mapping gives them names, and may also hold lists of
    edges or heads. With `per_prompt` there is a row for each prompt and donor. Results are kept in `store`, a folder,
    by default in the user's cache.
    """
    task = load_task(task) if isinstance(task, str) else task
    conditions = list(
        product(_names("split", splits, SCORED_SPLITS), _names("intervention", interventions, INTERVENTIONS))
    )
    if not any(task.splits[split] for split, _ in conditions):
        raise RecgapError(f"{task.name} has no prompts in the split {conditions[0][0]!r}")
    if isinstance(circuits, Mapping):
        loaded = [replace(load_circuit(circuit, task), name=name) for name, circuit in circuits.items()]
    else:
        loaded = [
            load_circuit(circuit, task) for circuit in ([circuits] if isinstance(circuits, CircuitLike) else circuits)
        ]
    results = gather(task, loaded, conditions, Store.of(store), device)
    return prompt_table(loaded, results) if per_prompt else summary_table(loaded, results)


def discover(
    task: Task | str,
    method: str,
    *,
    size: int | None = None,
    seed: int = 0,
    store: Store | str | Path | None = None,
    device: str = "cpu",
    **settings: object,
) -> Discovery:
    """A circuit of exactly `size` components, by default the reference's number, by eap, eap-ig, acdc or edge-sp.

    The seed draws the discovery prompts, their donors and any noise. `settings` override the method's defaults.
    """
    task = load_task(task) if isinstance(task, str) else task
    return obtain(Run.of(task, method, size, seed, **settings), Store.of(store), device)


def load_circuit(circuit: CircuitLike | Sequence[str], task: Task) -> Circuit:
    """A circuit of the task's model, from a file, the word "reference", or a list of edges or of heads."""
    if isinstance(circuit, Circuit):
        return circuit
    if circuit == "reference":
        if task.reference is None:
            raise RecgapError("only a built-in task has a reference circuit")
        return task.reference
    if isinstance(circuit, str | Path):
        return read_circuit(Path(circuit), task.checkpoint.name, task.graph)
    are_heads = len(circuit) > 0 and not any("->" in component for component in circuit)
    return Circuit.of("circuit", task.checkpoint.name, task.graph, circuit, "head" if are_heads else "edge")


def _names(kind: str, names: str | Sequence[str], valid: Sequence[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in listed or [""]:
        require_known(kind, name, valid)
    return listed
