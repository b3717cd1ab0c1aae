"""Time and peak memory from a prompts file to its scores, by prompts and by candidates. `make benchmark` calls this.

The model is tiny, so that its arithmetic, which is linear, cannot hide bookkeeping that is not.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import recgap_core as recgap
from recgap_core.models.pretrained import open_model
from recgap_core.tasks.sampling import WORDS
from tests.benchmarks.measuring import in_new_process, parser_for, record, seconds_of
from tests.tiny_models import save_tiny

TEMPLATES = ["{} and {} went to the {} with", "Then {} met {} at the {} and called"]
PROMPTS = 2_500, 5_000, 10_000  # with two answers of one token
CANDIDATES = 2, 5, 10  # of three tokens


def make_model(store, folder):
    save_tiny("gpt2", folder)
    open_model(folder).checkpoint.load()  # converts it, which would be the first job's peak


def score_file(store, model, n_prompts, n_candidates, answer_tokens):
    """The clock starts once the libraries and the model are loaded."""

    def score(path):
        task = recgap.task_from_prompts(model, path)
        recgap.score({"even": task.graph.edges[::2], "odd": task.graph.edges[1::2]}, task, store=path.with_suffix(""))

    rng, few, whole = np.random.default_rng(0), Path(store, "few.jsonl"), Path(store, "whole.jsonl")
    table = pd.DataFrame(row(rng, index, n_candidates, answer_tokens) for index in range(n_prompts))
    table[:12].to_json(few, orient="records", lines=True)
    table.to_json(whole, orient="records", lines=True)
    score(few)
    return {"seconds": seconds_of(score, whole)}


def row(rng, index, n_candidates, answer_tokens):
    names = iter(rng.choice(WORDS["names"], 2 + n_candidates * answer_tokens, replace=False))
    clean = TEMPLATES[index % len(TEMPLATES)].format(next(names), next(names), rng.choice(WORDS["places"]))
    right, *wrong = ("".join(f" {next(names)}" for _ in range(answer_tokens)) for _ in range(n_candidates))
    return {"clean": clean, "correct": right, "incorrect": wrong}


def rows(shrink):
    jobs = [("prompts", n_prompts // shrink, 2, 1) for n_prompts in PROMPTS]
    jobs += [("candidates", 300 // shrink, n_candidates, 3) for n_candidates in CANDIDATES]
    with tempfile.TemporaryDirectory() as model:
        in_new_process(make_model, Path(model))  # a child's peak counts its parent's, so this one stays small
        measured = [in_new_process(score_file, model, *job[1:]) for job in jobs]
    for job, cost in zip(jobs, measured, strict=True):
        yield dict(zip(("grows", "prompts", "candidates", "answer_tokens"), job, strict=True)) | cost


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divides the prompts, for a trial of this script")
    arguments = parser.parse_args()
    record(rows(arguments.shrink), arguments.out, ["grows", "prompts", "candidates"])
