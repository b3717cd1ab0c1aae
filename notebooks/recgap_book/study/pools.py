"""The circuits that the study compares, and the pairs among them that it follows up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from recgap_book.study.blocks import Round, block_means
from recgap_book.study.plan import LEVELS, PILOT_SEED
from recgap_book.study.subjects import Subject
from recgap_core.circuits.circuit import Circuit, strongest
from recgap_core.circuits.edits import FIRST_SEED, controlled_edits
from recgap_core.discovery.methods import METHODS
from recgap_core.discovery.run import Run
from recgap_core.runs.discovery import Discoveries
from recgap_core.runs.runner import Progress, Runner, Work
from recgap_core.runs.store import Record, Store
from recgap_core.scoring.metrics import Q
from recgap_core.stable import digest, random_stream

SLOW_RUNGS = 8
type Wanted = tuple[str, int, int]  # a method, a size and a seed
type Cut = tuple[Run, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Pool:
    """Circuits of one size, named as in `eap_k963_s4`."""

    source: str  # a method, "edits", or "across" for pairs of different methods
    level: str  # "poor", "good" or "reference": how its size was chosen
    circuits: list[Circuit]

    @cached_property
    def pairs(self) -> list[tuple[Circuit, Circuit]]:
        every = combinations({circuit.key: circuit for circuit in self.circuits}.values(), 2)
        return [(a, b) for a, b in every if self.source != "across" or method_of(a) != method_of(b)]

    @cached_property
    def followed(self) -> list[tuple[Circuit, Circuit]]:
        """A random sample in which no circuit is used twice. Seeds go in couples, which are independent."""
        taken, sample = set[Circuit](), []
        for index in random_stream("followed", self.source, self.level).permutation(len(self.pairs)):
            a, b = pair = self.pairs[index]
            if seed_of(a) ^ 1 == seed_of(b) and taken.isdisjoint(pair):
                taken.update(pair)
                sample.append(pair)
        return sample


def method_of(circuit: Circuit) -> str:
    return circuit.name.partition("_")[0]


def seed_of(circuit: Circuit) -> int:
    """The reference has none."""
    return int(circuit.name.partition("_s")[2] or -1)


@dataclass
class Cuts(Work[Cut]):
    """A run's circuits at some sizes. They take a hundredth of the space of its scores, so the book ships them."""

    kind = "study-circuits"
    store: Store
    device: str

    def key(self, item: Cut) -> str:
        return digest(item[0].key, item[0].settings.get("ranking"), *item[1])

    def compute(self, items: list[Cut], progress: Progress) -> list[Record]:
        ((run, sizes),) = items
        ((arrays, details),) = Runner(self.store, self.device).map(Discoveries(self.store, self.device), [run])
        ranks = strongest(arrays["scores"], run.settings.get("ranking")).argsort()
        return [Record({"members": ranks < np.array(sizes)[:, None]}, details)]


def runs_for(subject: Subject, wanted: Sequence[Wanted]) -> list[Cut]:
    """One run serves all sizes, unless its method aims at a size."""
    sizes: dict[tuple[str, int, int], set[int]] = {}
    for method, size, seed in wanted:
        sizes.setdefault((method, size if METHODS[method].aims_at_size else 1, seed), set()).add(size)

    def settings(method: str) -> dict[str, Any]:
        own = subject.plan.acdc[subject.task.name][1] if method == "acdc" else {}
        return {**own, **subject.plan.budgets.get(method, {})}

    return [(Run.of(subject.task, *run, **settings(run[0])), tuple(sorted(own))) for run, own in sizes.items()]


def discovered(subject: Subject, wanted: Sequence[Wanted], runner: Runner) -> dict[Wanted, Circuit]:
    task, cuts = subject.task, runs_for(subject, wanted)
    return {
        (run.method, size, run.seed): Circuit(
            f"{run.method}_k{size}_s{run.seed}", task.checkpoint.name, task.graph, run.unit, members
        )
        for (run, sizes), (arrays, _) in zip(cuts, runner.map(Cuts(runner.store, runner.device), cuts), strict=True)
        for size, members in zip(sizes, arrays["members"], strict=True)
    }


def size_for(target: float, sizes: Sequence[int], q: Sequence[float]) -> int | None:
    """Where Q rises past the target for the last time, between rungs on a log scale, to two digits."""
    below = [rung for rung, value in enumerate(q) if value < target]
    if not below or below[-1] == len(q) - 1:
        return None if below else sizes[0]
    between = slice(below[-1], below[-1] + 2)
    return round(float(f"{np.exp(np.interp(target, q[between], np.log(sizes[between]))):.2g}"))


def pilot_sizes(subject: Subject, runner: Runner) -> dict[str, dict[str, int]]:
    """By method and level, from a seed and prompts that the study does not use again."""
    task, plan = subject.task, subject.plan
    n_components = len(Run.of(task, "eap-ig", 1, objective="kl").components)
    ladder = sorted({max(1, round(share * n_components)) for share in plan.ladder})
    rungs = {method: ladder[: SLOW_RUNGS if METHODS[method].aims_at_size else None] for method in plan.seeds}
    circuits = discovered(subject, [(name, size, PILOT_SEED) for name in rungs for size in rungs[name]], runner)
    prompts = Round.of(task, task.splits["pilot"], "resample", sum(map(len, task.splits["pilot"])))
    q = dict(zip(circuits, block_means(task, list(circuits.values()), [prompts], runner)[:, Q, 0], strict=True))
    chosen: dict[str, dict[str, int]] = {}
    for method, sizes in rungs.items():
        found = {
            level: size_for(at, sizes, [q[method, size, PILOT_SEED] for size in sizes]) for level, at in LEVELS.items()
        }
        found["reference"] = task.reference.size if task.reference else None
        level_of = {size: level for level, size in found.items() if size}  # a size that two levels share counts once
        chosen[method] = {level: size for size, level in level_of.items()}
    return chosen


def planned(subject: Subject, sizes: dict[str, dict[str, int]]) -> Iterator[tuple[str, str, list[Wanted]]]:
    """Each pool's source, level and circuits. Methods meet at Edge-SP's sizes, since the others can be cut to any."""
    plan, task = subject.plan, subject.task
    by_acdc: list[Wanted] = []
    if task.reference and task.checkpoint.name == "gpt2" and task.name in plan.acdc:
        by_acdc = [("acdc", task.reference.size, seed) for seed in range(plan.acdc[task.name][0])]
        yield "acdc", "reference", by_acdc
    for method, own in sizes.items():
        for level, size in own.items():
            yield method, level, [(method, size, seed) for seed in range(plan.seeds[method])]
    for level, size in sizes.get("edge-sp", {}).items() if plan.few_seeds else ():
        met = [(method, size, seed) for method, n in plan.seeds.items() for seed in range(min(n, plan.few_seeds))]
        yield "across", level, met + by_acdc * (level == "reference")


def pools_of(subject: Subject, runner: Runner) -> list[Pool]:
    wanted = list(planned(subject, pilot_sizes(subject, runner)))
    circuits = discovered(subject, [each for _, _, own in wanted for each in own], runner)
    pools = [Pool(source, level, [circuits[each] for each in own]) for source, level, own in wanted]
    if (reference := subject.task.reference) and subject.plan.few_seeds:
        edits = controlled_edits(reference, range(FIRST_SEED, FIRST_SEED + subject.plan.few_seeds))
        renamed = [
            replace(each, name=f"edit_{each.name.partition('_')[0]}_s{seed_of(each) - FIRST_SEED}") for each in edits
        ]
        pools.append(Pool("edits", "reference", [reference, *renamed]))
    return pools
