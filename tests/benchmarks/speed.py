"""recgap against auto-circuit, on the same circuits and prompts, in one run. `make benchmark` calls this.

recgap is timed through `score` over a whole Section 3 pool with an empty store, so its donor and intact passes, its
metrics and its writes all count. auto-circuit does the same work on every circuit, so it is timed on a sample of the
pool, with its donor pass cached and its allocator tuned. Loading the model is outside the clock for both.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import torch

import recgap_core as recgap
from recgap_book.panel import REPLICA_PANEL
from recgap_core.engine.run import run_circuits
from recgap_core.models.pretrained import open_model
from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.scorer import Scorer
from recgap_core.stable import random_stream
from recgap_core.tasks.sampling import WORDS
from tests.benchmarks.counting import extrapolated_flops, operations
from tests.benchmarks.measuring import (
    TOLERANCE,
    afresh,
    call_peer,
    matrix_product_rate,
    parser_for,
    record,
    seconds_of,
    with_one_donor,
)
from tests.oracles import lens_config, lens_state

PLAIN_ERRORS = 3  # the tolerance in log-probability is so many times plain float32's own error, if that is larger
MIXED = {"mixed": "gpt2", "mixed on Pythia-160m": "EleutherAI/pythia-160m"}
TEMPLATES = [  # of one length
    "When {} and {} got to the {place}, {} gave a {thing} to",
    "After {} and {} left for the {place}, {} threw a {thing} at",
    "Then {} and {} met at the {place}. {} had a {thing} for",
    "While {} and {} were in the {place}, {} sold a {thing} to",
]


def mixed_task(name):
    """Several templates in both name orders, with donors of three other names, and a circuit of EAP-IG's."""
    stream, opened, rows = random_stream("benchmark", "mixed"), open_model(MIXED[name]), {}
    names, places, things = (
        [word for word in WORDS[kind] if len(opened.tokenizer.encode(f" {word}", add_special_tokens=False).ids) == 1]
        for kind in ("names", "places", "objects")
    )
    while len(rows) < 300:
        a, b, *others = stream.choice(names, 5, replace=False)
        fill = partial(str(stream.choice(TEMPLATES)).format, place=stream.choice(places), thing=stream.choice(things))
        rows[fill(*stream.permutation([a, b]), b)] = fill(*others), f" {a}", f" {b}"
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="clean"), ["corrupted", "correct", "incorrect"])
    task = recgap.task_from_prompts(MIXED[name], table.reset_index())
    found, _ = afresh(recgap.discover, task, "eap-ig", size=963, n_prompts=24)
    return replace(task, reference=replace(found.circuit, name="reference"))


def score_afresh(task, circuits, intervention):
    return afresh(recgap.score, circuits, task, interventions=intervention, splits="validation")[1]


def ask_peer(python, task, trials):
    model, prompts = task.checkpoint.load(), task.splits["validation"][0]
    is_real = not task.is_replica
    everyone = np.concatenate([prompts.tokens, prompts.donors[:, 0]])
    request = {
        "name": task.checkpoint.name,
        "dtype": model.W_E.dtype,
        "config": None if is_real else lens_config(model),
        "state": None if is_real else lens_state(model),
        "tokens": torch.tensor(prompts.tokens),
        "donors": torch.tensor(prompts.donors[:, 0]),
        "bank": torch.tensor(task.splits["bank"][0].tokens),
        "n_scored": prompts.n_scored,
        "prefix": int((everyone == everyone[0]).all(axis=0).cumprod().sum()) if is_real else 0,
        "batch_size": 25 if is_real else 100,
        "trials": trials,
    }
    return call_peer(python, "peer.py", request)


def prepared_run(task, circuits, intervention):
    """What auto-circuit is timed on: circuits to log-probabilities, with the replacements made beforehand."""
    model, (job,) = task.checkpoint.load(), list_jobs(task, [("validation", intervention)])
    tokens, context = torch.tensor(job.prompts.tokens), Scorer(task).context(job)
    return lambda: model.logits(run_circuits(model, circuits, tokens, context, job.prompts.n_scored)).log_softmax(-1)


def trial_of(circuits, intervention, prefix_cached=False):
    edges = [circuit.edges for circuit in circuits]
    return {"intervention": intervention, "circuits": edges, "prefix_cached": prefix_cached}


def checked_difference(python, task, circuits, intervention, reply):
    """Each tool's largest error in log-probability, from recgap in float64. This warms recgap up too."""
    precise = replace(task, checkpoint=task.checkpoint.in_dtype("float64"))
    exact, ours = (prepared_run(each, circuits, intervention)() for each in (precise, task))
    error, peer_error = ((values - exact).abs().max().item() for values in (ours, reply["log_probs"]))
    agrees = error < max(TOLERANCE, PLAIN_ERRORS * peer_error)
    if peer_error >= TOLERANCE:  # is that float32's rounding, or do the tools compute different things?
        (reply,) = ask_peer(python, precise, [trial_of(circuits, intervention)])
        agrees &= (reply["log_probs"] - exact).abs().max().item() < TOLERANCE
    return {"error": error, "peer_error": peer_error, "agrees": agrees}


def pool_rows(name, python):
    task = mixed_task(name) if name in MIXED else with_one_donor(recgap.load_task(name))
    is_real = not task.is_replica
    pool = [task.reference, *recgap.controlled_edits(task.reference, range(810, 815 if name in MIXED else 820))]
    stream = random_stream("benchmark", name)
    samples = [stream.permutation(np.array(pool))[: 1 if is_real else 10].tolist() for _ in INTERVENTIONS]
    trials = list(map(trial_of, samples, INTERVENTIONS, strict=True))
    if is_real:  # exact under resampling only
        trials.append(trial_of(samples[0], "resample", prefix_cached=True))
    replies = ask_peer(python, task, trials)
    for intervention, sample, reply in zip(INTERVENTIONS, samples, replies, strict=False):
        agreement = checked_difference(python, task, sample, intervention, reply)
        seconds = np.median([score_afresh(task, pool, intervention) for _ in range(1 if is_real else 3)])
        cached = is_real and intervention == "resample"  # and it counts only if it gives the peer's own outputs
        allowed = max(TOLERANCE, PLAIN_ERRORS * agreement["peer_error"])
        cached = cached and (replies[-1]["log_probs"] - reply["log_probs"]).abs().max().item() < allowed
        job = partial(score_afresh, circuits=pool, intervention=intervention)
        arithmetic = extrapolated_flops(job, task, len(task.splits["validation"][0]))
        yield {
            "task": name,
            "workload": "pool",
            "intervention": intervention,
            "circuits": len(pool),
            "recgap_seconds": seconds / len(pool),
            "peer_seconds": np.median(reply["seconds"]),
            "peer_prefix_cached_seconds": np.median(replies[-1]["seconds"]) if cached else np.nan,
            **agreement,
            "share_of_rate": arithmetic / seconds / matrix_product_rate(),
        }


def half_rows(python):
    """One dense circuit has no pool to share the donor and intact passes with, so it is timed with and without them."""
    task = with_one_donor(recgap.load_task("ioi"))
    half = [replace(task.reference, members=random_stream("benchmark").permutation(len(task.graph.edges)) % 2 == 0)]
    (reply,) = ask_peer(python, task, [trial_of(half, "resample")])
    shared = {"task": "ioi", "intervention": "resample", "circuits": 1, "peer_seconds": reply["seconds"][0]}
    shared |= checked_difference(python, task, half, "resample", reply)
    cached = seconds_of(prepared_run(task, half, "resample"))
    yield shared | {"workload": "half, donor pass cached", "recgap_seconds": cached}
    yield shared | {"workload": "half, nothing cached", "recgap_seconds": score_afresh(task, half, "resample")}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--only", nargs="+", default=[*REPLICA_PANEL, *MIXED, "half"], help="tasks, or 'half'")
    arguments, keys = parser.parse_args(), ["task", "workload", "intervention"]
    python = arguments.peer_python
    parts = (half_rows(python) if name == "half" else pool_rows(name, python) for name in arguments.only)
    table = record(chain.from_iterable(parts), arguments.out, keys)
    if "half" in arguments.only:
        ioi = recgap.load_task("ioi")
        work = {"A plain pass": [], "An IOI circuit": [ioi.reference]}
        counts = [(name, *(operations(ioi, each, device) for device in ("cpu", "meta"))) for name, each in work.items()]
        pd.DataFrame(counts, columns=["work", "cpu", "accelerator"]).to_csv(
            arguments.out.with_name("operations.csv"), index=False
        )
    if failed := list(map(", ".join, table.loc[~table["agrees"], keys].to_numpy())):
        sys.exit(f"log-probabilities are too far from float64: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
