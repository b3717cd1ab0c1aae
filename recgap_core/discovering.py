"""Discovers circuits through the store: a finished run is read, and a broken one resumes."""

import time
from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

from recgap_core.discovery.problem import Finding, Journal
from recgap_core.discovery.runs import Discovery, Run
from recgap_core.execution import Executor
from recgap_core.store import Store

SAVE_EVERY_SECONDS = 10


def stored_finding(run: Run, store: Store) -> Finding | None:
    record = store.read_record("discoveries", run.key)
    return record and Finding(record[0]["scores"], record[1])


def obtain(runs: Sequence[Run], store: Store, executor: Executor) -> list[Discovery]:
    known = {run.key: finding for run in runs if (finding := stored_finding(run, store))}
    missing = list({run.key: run for run in runs if run.key not in known}.values())
    finished = executor.map(_find, (store, executor), missing)
    for index, finding in tqdm(finished, "discovery", len(missing), leave=False, delay=2, disable=len(missing) < 2):
        key = missing[index].key
        store.write_record("discoveries", key, {"scores": finding.scores}, finding.details)
        store.remove_record("checkpoints", key)
        known[key] = finding
    return [run.conclude(known[run.key]) for run in runs]


def _find(run: Run, shared: tuple[Store, Executor]) -> Finding:
    store, executor = shared
    arrays, before = store.read_record("checkpoints", run.key) or ({}, {"cpu_seconds": 0})
    started, last_saved = time.process_time() - before["cpu_seconds"], time.monotonic()

    def cost() -> dict[str, float]:
        return {"cpu_seconds": round(time.process_time() - started, 3)}

    def save() -> None:
        nonlocal last_saved
        if time.monotonic() - last_saved >= SAVE_EVERY_SECONDS:
            store.write_record("checkpoints", run.key, arrays, cost())
            last_saved = time.monotonic()

    with tqdm(delay=2, leave=False, bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}]", miniters=0) as bar:

        def report(step: str, done: int, total: int) -> None:
            bar.desc, bar.total = f"{run.task.name}, {run.method}, seed {run.seed}, {step}", total
            bar.update(done - bar.n)

        finding = run.find(executor.device, Journal(arrays, save), report)
    return replace(finding, details=finding.details | cost())
