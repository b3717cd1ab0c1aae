"""The verbs that users call. They take plain objects and return tidy DataFrames."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from recgap_core.circuits import Circuit
from recgap_core.discovering import obtain
from recgap_core.discovery.runs import Discovery, Run
from recgap_core.errors import RecgapError, known_names, require_count, require_known
from recgap_core.evaluation import INTERVENTIONS
from recgap_core.execution import Executor
from recgap_core.formats import eap_ig
from recgap_core.formats.listing import from_names
from recgap_core.formats.reading import read_circuit
from recgap_core.ranking import SCORES
from recgap_core.restoration import ATTEMPTS, CONTROLS, LEVELS, Case, restoring_from_donors, search
from recgap_core.scoring import gather, measurer, prompt_table, summary_table
from recgap_core.store import Store
from recgap_core.tasks import load_task
from recgap_core.tasks.own import task_from_prompts
from recgap_core.tasks.task import Task
lazy from recgap_core.auditing.page import Audit, prepare_folder
lazy from recgap_core.auditing.run import audits

SCORED_SPLITS = ("validation", "test")
CircuitLike = Circuit | Discovery | str | Path
type Circuits = CircuitLike | Iterable[CircuitLike] | Mapping[str, CircuitLike | Sequence[str]]
type Folder = Store | str | Path | None


def score(
    circuits: Circuits,
    task: Task | str,
    *,
    interventions: str | Sequence[str] = INTERVENTIONS,
    splits: str | Sequence[str] = SCORED_SPLITS,
    per_prompt: bool = False,
    size: int | None = None,
    ranking: str | None = None,
    store: Folder = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """KL, LD, PD and Q of some circuits: a row for each circuit, intervention and split.

    A circuit is a `Circuit`, a file, or the word "reference". A mapping gives them names, and may also hold lists of
    edges or heads. With `per_prompt` there is a row for each prompt and donor. Results are kept in `store`, a folder,
    by default in the user's cache. `size` and `ranking` are as for `load_circuit`.
    """
    task = _task(task)
    conditions = list(
        product(known_names("split", splits, SCORED_SPLITS), known_names("intervention", interventions, INTERVENTIONS))
    )
    loaded = _circuits(circuits, task, size, ranking)
    results = gather(task, loaded, conditions, Store.of(store), Executor(device, scheduler))
    return prompt_table(loaded, results) if per_prompt else summary_table(loaded, results)


def discover(
    task: Task | str,
    method: str,
    *,
    size: int | None = None,
    seed: int = 0,
    store: Folder = None,
    device: str = "auto",
    scheduler: str | None = None,
    **settings: object,
) -> Discovery:
    """A circuit of exactly `size` components, by default the reference's number, by eap, eap-ig, acdc or edge-sp.

    The seed draws the discovery prompts, their donors and any noise. `settings` override the method's defaults.
    """
    run = Run.of(_task(task), method, size, seed, **settings)
    return obtain([run], Store.of(store), Executor(device, scheduler))[0]


def restore(
    better: CircuitLike,
    worse: CircuitLike,
    task: Task | str,
    *,
    intervention: str = "resample",
    metric: str = "kl",
    levels: Sequence[int] = LEVELS,
    attempts: int = ATTEMPTS,
    seed: int = 0,
    control: str | None = None,
    store: Folder = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Search for intact context under which a score prefers `better`: a row for each level, in percent of receivers.

    The control "other-donor" restores from another prompt's donor, and "shared-edges" only what both circuits exclude.
    """
    if control is not None:
        require_known("control", control, CONTROLS)
    require_known("intervention", intervention, INTERVENTIONS)
    require_known("metric", metric, SCORES)
    task, levels = _task(task), _levels(levels)
    if metric != "kl" and not all(prompts.answers for prompts in task.splits["validation"]):
        raise RecgapError(f"{metric.upper()} needs the columns 'correct' and 'incorrect'")
    circuits = load_circuit(better, task), load_circuit(worse, task)
    case = Case(*circuits, intervention, metric, require_count("seed", seed, 0), shared_only=control == "shared-edges")
    task = restoring_from_donors(task) if control == "other-donor" else task
    measure = measurer(task, Store.of(store), Executor(device, scheduler))
    return search([case], measure, levels, require_count("attempts", attempts)).drop(columns="case")


def audit(
    circuits: Circuits,
    task: Task | str | None = None,
    *,
    model: str | Path | Any = None,
    prompts: str | Path | pd.DataFrame | None = None,
    out: str | Path | None = None,
    size: int | None = None,
    ranking: str | None = None,
    interventions: str | Sequence[str] = INTERVENTIONS,
    levels: Sequence[int] = (80,),
    attempts: int = 1,
    on_verdicts: Callable[[Audit], object] = lambda audit: None,
    store: Folder = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> Audit:
    """Which circuits behave better, and which scores say otherwise? On a task, or on a `model` and its `prompts`.

    The verdicts come first, and go to `on_verdicts` and into the folder `out`. The page and the CSVs there are written
    again with the faithfulness scores, and after restoration, which makes `attempts` at each of the `levels`.
    """
    options = known_names("intervention", interventions, INTERVENTIONS), _levels(levels)
    require_count("attempts", attempts, 0)
    if task is None and model is not None and prompts is not None:
        task = task_from_prompts(model, prompts)
    elif task is None or model is not None or prompts is not None:
        raise RecgapError("give either a task, or a model and prompts")
    task = _task(task)
    loaded = _circuits(circuits, task, size, ranking)
    if out:
        prepare_folder(Path(out))
    for stage, result in enumerate(
        audits(task, loaded, *options, attempts, Store.of(store), Executor(device, scheduler))
    ):
        if out:
            result.save(out)
        if stage == 0:
            on_verdicts(result)
    return result


def load_circuit(
    circuit: CircuitLike | Sequence[str], task: Task, *, size: int | None = None, ranking: str | None = None
) -> Circuit:
    """A circuit of the task's model, from a file, the word "reference", or a list of edges or of heads.

    With a `size`, a file that has scores gives its strongest components, by the "absolute" or the "signed" `ranking`.
    """
    if isinstance(circuit, Circuit | Discovery):
        return circuit if isinstance(circuit, Circuit) else circuit.circuit
    if circuit == "reference":
        if task.reference is None:
            raise RecgapError("only a built-in task has a reference circuit")
        return task.reference
    if isinstance(circuit, str | Path):
        return read_circuit(Path(circuit).expanduser(), task.checkpoint.name, task.graph, size, ranking)
    listing = from_names(map(str, circuit), task.graph)
    return Circuit("circuit", task.checkpoint.name, task.graph, listing.unit, listing.choose(None, None))


def export_eap_ig(circuit: CircuitLike, task: Task | str, path: str | Path) -> None:
    """Write JSON that EAP-IG's `Graph.from_json` loads."""
    task, scores = _task(task), circuit.score_of if isinstance(circuit, Discovery) else {}
    loaded = load_circuit(circuit, task)
    loaded.require_model(task.checkpoint.name, task.graph)
    eap_ig.write_json(loaded, task.checkpoint.config.d_model, Path(path), scores)


def _task(task: Task | str) -> Task:
    return load_task(task) if isinstance(task, str) else task


def _circuits(circuits: Circuits, task: Task, size: int | None, ranking: str | None) -> list[Circuit]:
    if isinstance(circuits, Mapping):
        loaded = (load_circuit(circuit, task, size=size, ranking=ranking) for circuit in circuits.values())
        return [replace(circuit, name=name) for name, circuit in zip(circuits, loaded, strict=True)]
    listed = [circuits] if isinstance(circuits, CircuitLike) else circuits
    return [load_circuit(circuit, task, size=size, ranking=ranking) for circuit in listed]


def _levels(levels: Sequence[int]) -> list[int]:
    if not isinstance(levels, Sequence) or not levels or not all(level in range(1, 101) for level in levels):
        raise RecgapError(f"levels must be a list of whole percentages from 1 to 100, not {levels!r}")
    return list(dict.fromkeys(map(int, levels)))
