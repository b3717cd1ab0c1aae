"""recgap against the EAP-IG library: EAP, EAP-IG and a whole MIB curve, on GPT-2. `make benchmark` calls this.

Both get the same prompts, and must give the same numbers. recgap is timed through its verbs with an empty store, and
the library at its best batch size. Loading the model is outside the clock for both.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch

import recgap_core as recgap
from recgap_core.models.pretrained import open_model
from tests.benchmarks.counting import flops
from tests.benchmarks.measuring import (
    TOLERANCE,
    afresh,
    call_peer,
    first_prompts,
    matrix_product_rate,
    parser_for,
    record,
    with_prompts,
)

WARMING_PROMPTS = 5  # enough for the kernels to race, which is no work of the job


def with_bos(task):
    """The library always prepends one."""
    (bos,) = open_model("gpt2").bos()
    prepend = partial(np.insert, obj=0, values=bos, axis=-1)
    return with_prompts(task, lambda each: replace(each, tokens=prepend(each.tokens), donors=prepend(each.donors)))


def ask_library(folder, task, n_prompts, ranking):
    def columns(prompts):
        texts = ([task.decode(row) for row in tokens.tolist()] for tokens in (prompts.tokens, prompts.donors[:, 0]))
        return [*texts, torch.tensor(prompts.answers.tokens[:, 0])]

    request = {split: columns(task.splits[split][0]) for split in ("discovery", "test")}
    request |= {"ranking": ranking, "batch_sizes": sorted({max(1, n_prompts // part) for part in (1, 2, 4, 8)})}
    return call_peer(sys.executable, "peer_eap_ig.py", request, PYTHONPATH=folder)


def attribution_difference(found, theirs):
    """As a share of the largest score."""
    ours = pd.Series(found.score_of)
    return ours.sub(pd.Series(theirs)).abs().max(skipna=False) / ours.abs().max()


def curve_difference(curves, theirs):
    """The largest in any size's LD or faithfulness, or in CPR or CMD."""
    ours = {name: curves.curve[name] for name in ("ld", "faithfulness")} | dict(curves.areas[["cpr", "cmd"]])
    return np.max([abs(values.to_numpy() - theirs[name].numpy()).max() for name, values in ours.items()])


def rows(folder, n_prompts, ranking):
    task = recgap.load_task("ioi-flipped", n_prompts=n_prompts)
    replies, task = ask_library(folder, task, n_prompts, ranking), with_bos(task)

    def discover(method, task):
        return afresh(recgap.discover, task, method, n_prompts=len(task.splits["discovery"][0]))

    def curve(task):
        scores = {"EAP-IG": replies["EAP-IG"]["values"]}
        return afresh(recgap.curve, scores, task, ranking=ranking, convention="mib", random=False)

    works = {name: (partial(discover, name.lower()), attribution_difference) for name in ("EAP", "EAP-IG")}
    for name, (job, difference) in (works | {"MIB curve": (curve, curve_difference)}).items():
        job(first_prompts(task, WARMING_PROMPTS))
        arithmetic = flops(job, task)
        (result, seconds), reply = job(task), replies[name]
        yield {
            "work": name,
            "prompts": n_prompts,
            "seconds": seconds,
            "peer_seconds": reply["seconds"],
            "peer_batch_size": reply["batch_size"],
            "difference": difference(result, reply["values"]),
            "share_of_rate": arithmetic / seconds / matrix_product_rate(),
        }


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--library", required=True, help="the folder that holds the package eap")
    parser.add_argument("--prompts", type=int, default=48)
    parser.add_argument("--ranking", choices=["signed", "absolute"], default="signed")
    arguments = parser.parse_args()
    table = record(rows(arguments.library, arguments.prompts, arguments.ranking), arguments.out, ["work"])
    if failed := table.loc[~(table["difference"] < TOLERANCE), "work"].tolist():
        sys.exit(f"the outputs differ from the library's: {', '.join(failed)}")
