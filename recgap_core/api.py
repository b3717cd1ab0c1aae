"""The verbs that users call. They take plain objects and return tidy DataFrames."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from recgap_core.arguments import CircuitLike, Circuits, Loader, path_of, task_of
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.formats import eap_ig
from recgap_core.circuits.graph import Unit
from recgap_core.columns import Chosen
from recgap_core.discovery.methods import RECOMMENDED
from recgap_core.errors import RecgapError, known_names, note, require_count, require_known
from recgap_core.files import refuse_overwriting, resolved
from recgap_core.ranking.restoration import ATTEMPTS, CONTROLS, LEVELS, Case, restoring_from_donors, search
from recgap_core.runs.evaluation import evaluate, summary_text
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import measurer
from recgap_core.runs.store import Store
from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.scoring.metrics import SCORES
from recgap_core.scoring.own_metrics import Logits, OwnMetric
from recgap_core.tasks.own import task_from_prompts
from recgap_core.tasks.task import Task
lazy from recgap_core.audits.result import FOLDER, Audit
lazy from recgap_core.audits.stages import audits
lazy from recgap_core.discovery.run import Discovery, Run
lazy from recgap_core.runs.discovery import obtain
lazy from recgap_core.scoring.logits import circuit_logits

SCORED_SPLITS = ("validation", "test")
type Folder = Store | str | Path | None


def score(
    circuits: Circuits,
    task: Task | str,
    *,
    interventions: str | Sequence[str] = tuple(INTERVENTIONS),
    splits: str | Sequence[str] = SCORED_SPLITS,
    per_prompt: bool = False,
    summary: bool = False,
    metrics: Mapping[str, OwnMetric] | None = None,
    size: int | None = None,
    ranking: str | None = None,
    columns: str | Chosen | None = None,
    store: Folder = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """KL, LD, PD, Q, accuracy and faithfulness of some circuits: a row for each circuit, intervention and split.

    A circuit is whatever `load_circuit` takes, with its `size`, `ranking` and `columns`. A mapping gives them names.
    With `per_prompt` there is a row for each prompt and donor, with its text. `summary` prints the first circuits
    beside the whole model, the empty circuit and random ones. Results are kept in `store`, a folder, by default in the
    user's cache.

    `metrics` adds a column for each of your own functions, which take the logits and a `Batch`, and give a tensor with
    a number for each prompt. Such a call is never stored.
    """
    task = task_of(task)
    conditions = list(
        product(known_names("split", splits, SCORED_SPLITS), known_names("intervention", interventions, INTERVENTIONS))
    )
    loaded, _ = Loader(task, size, ranking, columns).all(circuits)
    with Runner.of(store, device, scheduler) as runner:
        scores = evaluate(task, loaded, conditions, runner, metrics)
        if summary:
            note(summary_text(task, loaded, conditions, runner))
    if (remark := scores.remark()) and (task.reading or scores.fails):
        note(remark)
    return scores.by_prompt() if per_prompt else scores.summary()


def logits(
    circuit: CircuitLike,
    task: Task | str,
    *,
    intervention: str = "resample",
    split: str = "test",
    device: str = "auto",
    **options: Any,
) -> tuple[Logits, pd.DataFrame]:
    """A circuit's logits, as a tensor of rows by scored positions by vocabulary, and a table of the rows.

    There is a row for each prompt and donor. The `options` are those of `load_circuit`.
    """
    require_known("intervention", intervention, INTERVENTIONS)
    require_known("split", split, SCORED_SPLITS)
    return circuit_logits(task := task_of(task), load_circuit(circuit, task, **options), split, intervention, device)


def discover(
    task: Task | str,
    method: str = RECOMMENDED,
    *,
    size: int | None = None,
    unit: Unit | None = None,
    seed: int = 0,
    store: Folder = None,
    device: str = "auto",
    scheduler: str | None = None,
    **settings: object,
) -> Discovery:
    """A circuit of exactly `size` components, by default the reference's number.

    The `method` is top-k, which takes up to `seconds=300`, or one of the paper's: eap, eap-ig, acdc or edge-sp.
    The `unit` is "edge", "node" (heads and MLPs) or "head": by default the reference's, or else edges. The seed draws
    the discovery prompts, their donors and any noise. `settings` override the method's defaults. The `objective` among
    them may be a function to raise, as in the `metrics` of `score`.
    """
    run = Run.of(task_of(task), method, size, seed, unit, **settings)
    with Runner.of(store, device, scheduler) as runner:
        return obtain([run], runner)[0]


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
    task, levels = task_of(task), _levels(levels)
    task.require_prompts("validation")
    if metric != "kl" and not all(prompts.answers for prompts in task.splits["validation"]):
        raise RecgapError(f"{metric.upper()} needs the columns 'correct' and 'incorrect'")
    circuits = load_circuit(better, task), load_circuit(worse, task)
    case = Case(*circuits, intervention, metric, require_count("seed", seed, 0), shared_only=control == "shared-edges")
    if control == "other-donor":
        task.splits["validation"][0].require_donors()
        task = restoring_from_donors(task)
    with Runner.of(store, device, scheduler) as runner:
        return search([case], measurer(task, runner), levels, require_count("attempts", attempts)).drop(columns="case")


def audit(
    circuits: Circuits,
    task: Task | str | None = None,
    *,
    model: str | Path | Any = None,
    prompts: str | Path | pd.DataFrame | None = None,
    out: str | Path | None = None,
    size: int | None = None,
    ranking: str | None = None,
    columns: str | Chosen | None = None,
    interventions: str | Sequence[str] = tuple(INTERVENTIONS),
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
        task = task_from_prompts(model, prompts, columns=columns)
    elif task is None or model is not None or prompts is not None:
        raise RecgapError("give either a task, or a model and prompts")
    loaded, files = Loader(task := task_of(task), size, ranking, columns).all(circuits)
    inputs, folder = [*files, task.path], resolved(out) if out else None
    if folder:
        FOLDER.prepare(folder, inputs)
    with Runner.of(store, device, scheduler) as runner:
        for stage, result in enumerate(audits(task, loaded, *options, attempts, runner, inputs)):
            if folder:
                result.save(folder)
            if stage == 0:
                on_verdicts(result)
    return result


def load_circuit(
    circuit: CircuitLike,
    task: Task | str,
    *,
    size: int | None = None,
    ranking: str | None = None,
    columns: str | Chosen | None = None,
    spans: str | Sequence[int] | None = None,
) -> Circuit:
    """A circuit of the task's model, from a file, the word "reference", a list of edges or heads, or a dict of scores.

    With a `size`, whatever has scores gives its strongest components, by the "absolute" or the "signed" `ranking`.
    `columns` says which column of a table plays which role, as in `{"score": "eap", "kept": None}`. `spans` gives
    the position at which each span of a PEAP file starts, and last the prompts' length.
    """
    return Loader(task_of(task), size, ranking, columns, spans).one(circuit)[0]


def export_eap_ig(circuit: CircuitLike, task: Task | str, path: str | Path, **options: Any) -> None:
    """Write JSON that EAP-IG's `Graph.from_json` loads. The `options` are those of `load_circuit`."""
    refuse_overwriting([path := resolved(path)], [path_of(circuit), (task := task_of(task)).path])
    eap_ig.write_json(*Loader(task, **options).one(circuit, keeps_scores=True), task.checkpoint.config.d_model, path)


def _levels(levels: Sequence[int]) -> list[int]:
    if not isinstance(levels, Sequence) or not levels or not all(level in range(1, 101) for level in levels):
        raise RecgapError(f"levels must be a list of whole percentages from 1 to 100, not {levels!r}")
    return list(dict.fromkeys(map(int, levels)))
