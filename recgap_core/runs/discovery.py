"""Discovery as work for the runner. A broken run resumes from its checkpoint."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from recgap_core.discovery.finding import Finding, Journal
from recgap_core.discovery.run import Discovery, Run
from recgap_core.runs.runner import Progress, Runner, Work, progress_bar
from recgap_core.runs.store import Record, Store

SAVE_EVERY_SECONDS = 10
CHECKPOINTS = "checkpoints"


@dataclass
class Discoveries(Work[Run]):
    kind = "discoveries"
    store: Store
    device: str
    is_stored: bool = True

    def key(self, item: Run) -> str:
        return item.key

    def compute(self, items: list[Run], progress: Progress) -> list[Record]:
        (run,) = items
        arrays, before = self.store.read_record(CHECKPOINTS, run.key) or ({}, {"cpu_seconds": 0})
        started, last_saved = time.process_time() - before["cpu_seconds"], time.monotonic()

        def cost() -> dict[str, float]:
            return {"cpu_seconds": round(time.process_time() - started, 3)}

        def save() -> None:
            nonlocal last_saved
            if self.is_stored and time.monotonic() - last_saved >= SAVE_EVERY_SECONDS:
                self.store.write_record(CHECKPOINTS, run.key, arrays, cost())
                last_saved = time.monotonic()

        with progress_bar(bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}]", miniters=0) as bar:

            def report(step: str, done: int, total: int) -> None:
                bar.desc, bar.total = f"{run.task.name}, {run.method}, seed {run.seed}, {step}", total
                bar.update(done - bar.n)

            finding = run.find(self.device, Journal(arrays, save), report)
        return [Record({"scores": finding.scores}, finding.details | cost())]

    def write(self, store: Store, keys: list[str], results: Sequence[Record], cpu_seconds: float) -> None:
        super().write(store, keys, results, cpu_seconds)
        store.remove_record(CHECKPOINTS, *keys)


def obtain(runs: Sequence[Run], runner: Runner) -> list[Discovery]:
    is_stored = not any(callable(run.settings["objective"]) for run in runs)
    records = runner.map(Discoveries(runner.store, runner.device, is_stored), runs)
    return [
        run.conclude(Finding(arrays["scores"], details)) for run, (arrays, details) in zip(runs, records, strict=True)
    ]
