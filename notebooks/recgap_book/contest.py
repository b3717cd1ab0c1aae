"""The recommended method against the paper's, at equal size, time and prompts.

Each seed has discovery prompts and test prompts of its own, the same for every method. So a seed's difference between
two methods is paired, and the five differences are independent. Only the scores are shipped, not the circuits.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import stdtrit

from recgap_book.discovery import size_of
from recgap_book.grouped import Interval
from recgap_book.panel import ON, label
from recgap_book.settings import Settings
from recgap_core.api import score
from recgap_core.discovery.methods import RECOMMENDED
from recgap_core.discovery.run import Run
from recgap_core.ranking.uncertainty import CONFIDENCE
from recgap_core.runs.discovery import obtain
from recgap_core.runs.runner import Progress, Runner, Work
from recgap_core.runs.store import Record
from recgap_core.scoring.jobs import PROTOCOL
from recgap_core.stable import digest
from recgap_core.tasks.built_in import load_task
from recgap_core.tasks.task import Task

N_SEEDS, N_DISCOVERY, N_TEST = 5, 100, 160  # prompts for each seed
MODELS = {"gpt2": "GPT-2", "EleutherAI/pythia-70m": "Pythia-70m"}
MEASURES = ("q", "kl", "faithfulness")


class Entrant(NamedTuple):
    name: str
    method: str
    size: int
    settings: Mapping[str, Any]
    n_seeds: int = N_SEEDS


class Entry(NamedTuple):
    name: str
    run: Run


@dataclass(frozen=True)
class Match:
    task: str
    model: str
    entrants: Sequence[Entrant]
    remark: str
    has_margin: bool = True  # otherwise faithfulness divides by nearly nothing

    @property
    def name(self) -> str:
        return label(self.task) + ON + MODELS[self.model]


def rivals(size: int, eap_ig_steps: int, **edge_sp: Any) -> list[Entrant]:
    return [
        Entrant("EAP", "eap", size, {}),
        Entrant("EAP-IG", "eap-ig", size, {"steps": eap_ig_steps}),
        Entrant("Edge-SP", "edge-sp", size, edge_sp),
    ]


def ours(size: int, steps: int, variant: str = "", **settings: Any) -> Entrant:
    return Entrant("Top-k" + f", {variant}" * bool(variant), RECOMMENDED, size, {"steps": steps, **settings})


# Sizes and Edge-SP's settings come from trials on validation prompts. Steps stand in for time, so that a run is the
# same on any machine: they were set to make the processor time about equal, and each run's own is recorded.
MATCHES = (
    Match(
        "ioi-mixed",
        "gpt2",
        [
            *(each for size in (900, 1200) for each in rivals(size, 5, steps=65, learning_rate=0.5, penalty=5)),
            ours(900, 64),
            ours(1200, 57),
            ours(1200, 10, "a quarter of the time", n_prompts=16),
            ours(900, 64, "KL alone", objective="kl")._replace(n_seeds=3),
            ours(900, 1, "no training")._replace(n_seeds=3),
        ],
        "The method was developed on this pair.",
    ),
    Match(
        "ioi-mixed",
        "EleutherAI/pythia-70m",
        [
            *rivals(700, 6, steps=50, learning_rate=0.3, penalty=0.3),
            *rivals(1600, 6, steps=50, learning_rate=0.3, penalty=0.15),
            ours(700, 48),
            ours(1600, 45),
            ours(1600, 10, "a quarter of the time", n_prompts=16),
        ],
        "The method first ran on this model once it was frozen. The model hardly does the task, so Q asks for its "
        "narrow choices, right or wrong.",
        has_margin=False,
    ),
)


@dataclass
class Contest(Work[Entry]):
    kind = "contest"
    is_local = True
    runner: Runner

    def key(self, item: Entry) -> str:
        tests = (part for prompts in item.run.task.splits["test"] for part in (prompts.key, prompts.donors))
        return digest(PROTOCOL, item.run.key, item.run.size, *tests)

    def batches(self, items: list[Entry]) -> Iterable[list[Entry]]:
        """A seed's circuits share their test prompts' runs."""
        return (list(own) for _, own in groupby(items, lambda item: item.run.task))

    def compute(self, items: list[Entry], progress: Progress) -> list[Record]:
        task, runner = items[0].run.task, self.runner
        task.checkpoint.load(runner.device)  # or the first run's time would hold that
        found = obtain([item.run for item in items], runner)
        circuits = {str(index): each.circuit for index, each in enumerate(found)}
        options: dict[str, Any] = {"interventions": "resample", "splits": "test", "device": runner.device}
        scores = score(circuits | {"empty": "empty"}, task, store=runner.store, **options).set_index("circuit")
        empty_q, rows = float(scores["q"]["empty"]), scores.loc[list(circuits), list(MEASURES)].to_numpy(float)
        return [
            Record({"measures": row}, {"empty_q": empty_q, "connected": each.connected_size} | each.details)
            for row, each in zip(rows, found, strict=True)
        ]


def dealt(task: Task, seed: int, n_seeds: int) -> Task:
    """With the seed's share of the test prompts, one donor each."""
    shares = (replace(each, donors=each.donors[:, :1])[seed::n_seeds] for each in task.splits["test"])
    return replace(task, splits=task.splits | {"test": [each for each in shares if len(each)]})


def entries_of(task: Task, entrants: Sequence[Entrant], n_seeds: int, n_prompts: int) -> list[Entry]:
    return [
        Entry(name, Run.of(own, method, size, seed, **{"n_prompts": n_prompts, **settings}))
        for seed in range(n_seeds)
        for own in [dealt(task, seed, n_seeds)]
        for name, method, size, settings, own_seeds in entrants
        if seed < own_seeds
    ]


def planned(match: Match) -> list[Entry]:
    task = load_task(match.task, model=match.model, n_prompts=N_SEEDS * N_TEST)
    return entries_of(task, match.entrants, N_SEEDS, N_DISCOVERY)


def improvised(task: Task, settings: Settings) -> list[Entry]:
    """On any task, at the book's size, with no claim to equal time."""
    profile, size = settings.profile, size_of(task, settings.profile)
    steps = 100 if profile.thorough else 10
    entrants = [*rivals(size, 5, steps=steps), ours(size, steps), ours(size, steps, "KL alone", objective="kl")]
    budgeted = [each._replace(settings={**each.settings, **profile.budgets.get(each.method, {})}) for each in entrants]
    n_discovery, n_test = (sum(map(len, task.splits[split])) for split in ("discovery", "test"))
    return entries_of(task, budgeted, min(N_SEEDS, profile.n_seeds, n_test), min(N_DISCOVERY, n_discovery))


def contest(settings: Settings, is_planned: bool) -> pd.DataFrame:
    """A row for each task, entrant, size and seed: of the `MATCHES`, or else on the tasks that the settings name."""
    if is_planned:
        games = {match.name: planned(match) for match in MATCHES}
    else:
        games = {label(task.name): improvised(task, settings) for task in settings.tasks()}
    rows = pd.DataFrame(
        {"pair": pair, "entrant": name, "method": run.method, "size": run.size, "seed": run.seed}
        | dict(zip(MEASURES, record.arrays["measures"], strict=True))
        | record.details
        for pair, entries in games.items()
        for (name, run), record in zip(entries, settings.runner.map(Contest(settings.runner), entries), strict=True)
    )
    is_unscaled = rows["pair"].isin([match.name for match in MATCHES if not match.has_margin])
    return rows.assign(faithfulness=rows["faithfulness"].mask(is_unscaled))


def mean_interval(by_seed: pd.Series) -> Interval:
    """Student's."""
    mean, margin = by_seed.mean(), stdtrit(by_seed.count() - 1, (1 + CONFIDENCE) / 2) * by_seed.sem()
    return Interval(mean, mean - margin, mean + margin)
