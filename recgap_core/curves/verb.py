"""`curve`, as users call it."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from recgap_core.arguments import Circuits, Loader, task_of, whole_numbers
from recgap_core.circuits.circuit import RANKINGS
from recgap_core.columns import Chosen
from recgap_core.curves.nested import points
from recgap_core.curves.result import FOLDER, Curves
from recgap_core.curves.tables import area_tables, curve_table, evaluate_points
from recgap_core.errors import RecgapError, require_known
from recgap_core.files import resolved
from recgap_core.ranking.uncertainty import CONFIDENCE, Samples
from recgap_core.runs.runner import Runner
from recgap_core.runs.store import Store
from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.tasks.task import Task

OTHER_SIGN = "no better than random. Scores of a loss have the other sign: negate them, or rank them as absolute"


def curve(
    rankings: Circuits,
    task: Task | str,
    *,
    ranking: str | None = None,
    sizes: str | Sequence[int] | None = None,
    convention: str | None = None,
    intervention: str = "resample",
    split: str = "test",
    random: bool = True,
    out: str | Path | None = None,
    columns: str | Chosen | None = None,
    spans: str | Sequence[int] | None = None,
    store: Store | str | Path | None = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> Curves:
    """Every score against size for some rankings and a `random` one, with the areas CPR and CMD.

    A ranking is anything that has scores, in the "absolute" or the "signed" order; a circuit without is one point.
    The `sizes` are by default 0.1% to 100% of the graph. The `convention` "mib" has MIB's sizes and pruning.
    """
    require_known("intervention", intervention, INTERVENTIONS)
    require_known("split", split, ("validation", "test"))
    require_known("ranking", ranking or RANKINGS[0], RANKINGS)
    require_known("convention", "mib" if convention is None else convention, ["mib"])
    if convention and sizes is not None:
        raise RecgapError("the convention mib has its own sizes; give one or the other")
    listings, files = Loader(task := task_of(task), columns=columns, spans=spans).listings(rankings)
    chance = ("random (baseline)" if "random" in listings else "random") if random else None
    found = points(
        listings, task.checkpoint.name, task.graph, ranking, whole_numbers("sizes", sizes), bool(convention), chance
    )
    inputs = [*files, task.path]
    if out:
        FOLDER.prepare(resolved(out), inputs)
    with Runner.of(store, device, scheduler) as runner:
        evaluation = evaluate_points(task, found, (split, intervention), runner)
    summary, samples = evaluation.summary(), Samples(evaluation.by_prompt())
    areas, comparisons = area_tables(found, samples)
    remarks = [
        f"Intervals are {CONFIDENCE:.0%}. MIB reports CPR for the signed ranking, and CMD for the absolute one"
        if areas["cpr"].notna().any()
        else "There are no areas: they need two sizes, and answers on which the model differs from the empty circuit",
        "These areas cover only your sizes, so they cannot be compared with MIB's" * (sizes is not None),
        *(f"{name} is {OTHER_SIGN}" for name in _no_better_than(chance, areas, comparisons)),
        evaluation.remark(),
    ]
    table, sentences = curve_table(found, summary, samples), [f"{remark}." for remark in remarks if remark]
    result = Curves(table, areas, comparisons, summary[-2:], found[0].circuit.unit, sentences, inputs)
    if out:
        result.save(out)
    return result


def _no_better_than(chance: str | None, areas: pd.DataFrame, comparisons: pd.DataFrame) -> pd.Series:
    """The signed rankings whose CPR is not above the random one's."""
    signed = comparisons["first"].isin(areas.loc[areas["ranking"] == "signed", "circuit"])
    return comparisons.loc[signed & (comparisons["second"] == chance) & (comparisons["cpr"] <= 0), "first"]
