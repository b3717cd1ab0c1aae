"""Discovers circuits through the store: a finished run is read, and a broken one resumes."""

import time
from dataclasses import replace

from tqdm import tqdm

from recgap_core.discovery.problem import Finding, Journal
from recgap_core.discovery.runs import Discovery, Run
from recgap_core.store import Store

SAVE_EVERY_SECONDS = 10


def obtain(run: Run, store: Store, device: str) -> Discovery:
    if record := store.read_record("discoveries", run.key):
        return run.conclude(Finding(record[0]["scores"], record[1]))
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

        finding = run.find(device, Journal(arrays, save), report)
    finding = replace(finding, details=finding.details | cost())
    store.write_record("discoveries", run.key, {"scores": finding.scores}, finding.details)
    store.remove_record("checkpoints", run.key)
    return run.conclude(finding)
