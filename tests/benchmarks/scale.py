"""Time and peak memory as a job grows. `make benchmark` calls this. Each job has a new process and an empty store."""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time

import pandas as pd

import recgap_core as recgap
from recgap_core.edits import edit
from recgap_core.execution import Executor
from recgap_core.report.experiments import RANKING_CONDITIONS
from recgap_core.scoring import gather
from recgap_core.store import Store
from recgap_core.tasks import REPLICA_PANEL
from tests.benchmarks.speed import with_one_donor


def edits_with_one_donor(store, name, k, n_prompts, n_circuits):
    task = with_one_donor(recgap.load_task(name, n_prompts=n_prompts))
    circuits = [edit(task.reference, k, seed) for seed in range(n_circuits)]
    recgap.score(circuits, task, interventions="resample", splits="validation", store=store)


def section_3_on_interpbench(store):
    for task in (recgap.load_task(name) for name in REPLICA_PANEL if name.startswith("interpbench")):
        gather(
            task,
            [task.reference, *recgap.controlled_edits(task.reference)],
            RANKING_CONDITIONS,
            Store.of(store),
            Executor(),
        )


def measure(job, *arguments):
    with tempfile.TemporaryDirectory() as store:
        started = time.perf_counter()
        job(store, *arguments)
        seconds = time.perf_counter() - started
    return {
        "seconds": seconds,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }  # Linux: KiB


JOBS = {
    "IOI, 64 circuits, 100 prompts, converting GPT-2 first": (edits_with_one_donor, "ioi", 193, 100, 64),
    "Greater-Than, 10 circuits, 100 prompts": (edits_with_one_donor, "greater-than", 176, 100, 10),
    "Greater-Than, 10 circuits, 1,000 prompts": (edits_with_one_donor, "greater-than", 176, 1000, 10),
    "Greater-Than, 1,000 circuits, 100 prompts": (edits_with_one_donor, "greater-than", 176, 100, 1000),
    "Section 3 on the ten InterpBench replicas": (section_3_on_interpbench,),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True)
    out, rows = parser.parse_args().out, []
    with tempfile.TemporaryDirectory() as os.environ["RECGAP_CACHE"]:
        for name, job in JOBS.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                rows.append({"job": name} | pool.apply(measure, job))
            print(rows[-1], flush=True)
            pd.DataFrame(rows).to_csv(out, index=False, float_format="%.4g")
