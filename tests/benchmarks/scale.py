"""Time and peak memory as a job grows. `make benchmark` calls this. Each job has a new process and an empty store."""

import os
import tempfile
import time
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd

import recgap_core as recgap
from recgap_book.discovery import discoveries, discovery_scores, runs_of
from recgap_book.panel import PAPER_METHODS, REPLICA_PANEL
from recgap_book.pools import RANKING_CONDITIONS, edit_pool, edit_scores
from recgap_book.settings import PROFILES, Settings, with_shipped
from recgap_core.circuits.edits import edit
from recgap_core.ranking.restoration import Case
from recgap_core.runs.discovery import obtain
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import gather
from recgap_core.scoring.jobs import list_jobs
from tests.benchmarks.measuring import in_new_process, parser_for, record, with_one_donor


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
            Runner.of(store),
        )


def restored_or_not(store, level):
    """Circuits of the 10% band, each with receivers of its own restored."""
    task = with_one_donor(recgap.load_task("ioi"))
    edits = [edit(task.reference, 96, seed) for seed in range(4)]
    circuits = [each.restoring(Case(each, each, "resample").receivers(level, 0) if level else []) for each in edits]
    recgap.score(circuits, task, interventions="resample", splits="validation", store=store)


def ioi_prompts(n_prompts):
    task = recgap.load_task("ioi", n_prompts=n_prompts)
    (prompts,) = task.splits["bank"]
    rows = [
        [task.decode(tokens.tolist()), *(task.decode([token]) for token in options[0])]
        for tokens, options in zip(prompts.tokens, prompts.answers.tokens, strict=True)
    ]
    return task, pd.DataFrame(rows, columns=["clean", "correct", "incorrect"])


def audit_of_five(store):
    """IOI's reference and a circuit of each method, from the shipped results."""
    task, prompts = ioi_prompts(300)
    runs = [runs_of(recgap.load_task("ioi"), method, PROFILES["paper"])[0] for method in PAPER_METHODS]
    circuits, times = [task.reference, *obtain(runs, Runner.of(with_shipped(store), "cpu"))], [time.perf_counter()]
    recgap.audit(
        circuits,
        model="gpt2",
        prompts=prompts,
        out=f"{store}/audit",
        store=store,
        on_verdicts=lambda _: times.append(time.perf_counter()),
    )
    return {"verdict_seconds": times[1] - times[0]}


def discover_and_audit(store, model):
    rows = [
        {"clean": f"When {a} and {b} went out, {b} gave a key to", "correct": f" {a}", "incorrect": f" {b}"}
        for a, b in permutations(["Mary", "John", "Paul", "Mark", "Tom"], 2)
    ]
    task = recgap.task_from_prompts(
        model, pd.DataFrame(rows + [row | {"clean": "So. " + row["clean"]} for row in rows])
    )
    found = [recgap.discover(task, method, size=300, store=store) for method in ("eap", "eap-ig")]
    recgap.audit(found, task, attempts=0, store=store)


def long_prompts(store, length, method=None, **settings):
    """At the limits: a dense circuit with most receivers restored, or a discovery."""
    texts = ["".join(np.random.default_rng(seed).choice([" a", " the", " of"], length - 1)) for seed in range(6)]
    splits = {"split": ["test"] * 2 + ["bank"] * 4, "correct": " a", "incorrect": " of"}
    task = recgap.task_from_prompts("gpt2", pd.DataFrame({"clean": texts, "corrupted": texts[::-1]} | splits))
    if method:
        recgap.discover(task, method, size=100, store=store, **settings)
    else:
        circuit = recgap.load_circuit(task.graph.edges[::2], task).restoring(task.graph.receivers[::2])
        recgap.score(circuit, task, interventions="resample,mean", store=store)


def tables_of_the_large_profile(store):
    """Only the reading is timed, so the store is filled with noise."""
    settings = Settings(REPLICA_PANEL, PROFILES["large"], "", Runner.of(store))
    tasks, rng = settings.tasks(), np.random.default_rng(0)
    for task in tasks:
        for run in (run for method in PAPER_METHODS for run in runs_of(task, method, settings.profile)):
            settings.runner.store.write_record(
                "discoveries", run.key, {"scores": rng.random(len(run.components), "f4")}, {}
            )
        keys = [
            each.key for each in edit_pool(task, settings) + [found.circuit for found in discoveries(task, settings)]
        ]
        for job in list_jobs(task, RANKING_CONDITIONS):
            for group in np.array_split(keys, 5):
                settings.runner.store.write(
                    job.key, group.tolist(), rng.random((len(group), 4, len(job.prompts)), "f4"), 0
                )
    started = time.perf_counter()
    for task in tasks:
        recgap.misranking(recgap.pairs(edit_scores(task, settings)))
        for _, pool in discovery_scores(task, discoveries(task, settings), settings).groupby("method"):
            recgap.misranking(recgap.pairs(pool))
    return {"seconds": time.perf_counter() - started}


JOBS = {
    "IOI, 64 circuits, 100 prompts, converting GPT-2 first": (edits_with_one_donor, "ioi", 193, 100, 64),
    "Greater-Than, 10 circuits, 100 prompts": (edits_with_one_donor, "greater-than", 176, 100, 10),
    "Greater-Than, 10 circuits, 1,000 prompts": (edits_with_one_donor, "greater-than", 176, 1000, 10),
    "Greater-Than, 1,000 circuits, 100 prompts": (edits_with_one_donor, "greater-than", 176, 100, 1000),
    "Section 3 on the ten InterpBench replicas": (section_3_on_interpbench,),
    "IOI, 4 circuits, 100 prompts": (restored_or_not, 0),
    "The same with 80% of receivers restored": (restored_or_not, 80),
    "An audit of five GPT-2 circuits of IOI's size, on 300 prompts": (audit_of_five,),
    "SmolLM2-135M: converting, EAP, EAP-IG and an audit, on 40 prompts": (
        discover_and_audit,
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ),
    "Half of all edges, restored, on two prompts of 1,024 tokens": (long_prompts, 1024),
    "EAP-IG on four prompts of 384 tokens": (long_prompts, 384, "eap-ig"),
    "Two steps of Edge-SP on four prompts of 384 tokens": (partial(long_prompts, steps=2), 384, "edge-sp"),
    "Counting all misrankings of Sections 3 and 4 from a store of the large profile": (tables_of_the_large_profile,),
}

if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", type=int, default=range(len(JOBS)), help="jobs by number, from 0")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty_cache:
        if 0 in arguments.only:
            os.environ["RECGAP_CACHE"] = empty_cache
        names = [list(JOBS)[number] for number in arguments.only]
        record(({"job": name} | in_new_process(*JOBS[name]) for name in names), arguments.out, ["job"])
