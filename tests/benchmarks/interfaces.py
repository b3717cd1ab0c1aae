"""Every feature through the API, the command line and papermill, on a small and a large input.

`make benchmark` calls this. Each job is a new process, with an empty store unless it says otherwise.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import recgap_core as recgap
from recgap_core.files import DATA
from recgap_core.tasks.sampling import WORDS
from tests.benchmarks.measuring import parser_for, record, seconds_of

MODEL, REPLICA = "distilbert/distilgpt2", "interpbench-45-replica"
TEMPLATES = ["{} met {}, and {} waved at", "After {} called {}, {} wrote back to", "{} and {} left early, so {} rang"]
N_PROMPTS = 30, 300  # not the 100 whose results are shipped
STORED = "The same, stored"
BIN = Path(sys.executable).parent
OWN = ["--model", MODEL, "--prompts", "prompts.csv", "--store", "store"]
OPEN_OWN = f"import recgap_core as r; task = r.task_from_prompts({MODEL!r}, 'prompts.csv'); "
SECTIONS = {  # the notebook, and its experiment as a call
    "Section 3": ("controlled_edits", "pools", "edit_scores(task, s)"),
    "Section 4": ("discovery", "discovery", "discovery_scores(task, m.discoveries(task, s), s)"),
    "Section 5": ("restoration", "cohort", "repairs([task], m.cohort_of([task], s)[0], s)"),
}


def write_inputs(folder, n_prompts):
    rng = np.random.default_rng(0)
    names = [rng.choice(WORDS["names"], 2, replace=False) for _ in range(n_prompts)]
    rows = [(TEMPLATES[index % 3].format(a, b, b), f" {a}", f" {b}") for index, (a, b) in enumerate(names)]
    pd.DataFrame(rows, columns=["clean", "correct", "incorrect"]).to_csv(folder / "prompts.csv", index=False)
    task = recgap.task_from_prompts(MODEL, folder / "prompts.csv")
    for name, method in (("a", "eap"), ("b", "eap-ig")):
        recgap.discover(task, method, size=100, n_prompts=6, store=folder / "inputs").save(folder / f"{name}.json")


def python(code):
    return [sys.executable, "-c", code]


def papermill(notebook, **parameters):
    pairs = [part for name, value in (parameters | {"store": "store"}).items() for part in ("-p", name, str(value))]
    return [BIN / "papermill", DATA / "notebooks" / f"{notebook}.ipynb", "out.ipynb", *pairs]


def both(call, *arguments):
    return {"API": python(OPEN_OWN + call), "Command line": [BIN / "recgap", *arguments, *OWN]}


def jobs(n_prompts):
    """The feature, its input, and the command for each interface that has it."""
    pair, own = ["a.json", "b.json"], f"{n_prompts} prompts"
    yield "Help", "none", {"Command line": [BIN / "recgap", "--help"]}
    scoring = both(f"r.score({pair}, task, store='store')", "score", *pair)
    yield "Score two circuits", own, scoring
    yield STORED, own, scoring
    call = "r.discover(task, 'eap-ig', size=100, store='store').save('c.json')"
    yield "Discover by EAP-IG", own, both(call, "discover", "--method", "eap-ig", "--size", "100", "--out", "c.json")
    call = "r.export_eap_ig('a.json', task, 'c.json')"
    yield "Convert", own, both(call, "convert", "a.json", "--format", "eap-ig", "--out", "c.json")
    notebook = {"papermill": papermill("audit", circuits=",".join(pair), model=MODEL, prompts="prompts.csv")}
    yield "Audit", own, both(f"r.audit({pair}, task, out='o', store='store')", "audit", *pair, "--out", "o") | notebook
    call = f"r.restore(*{pair}, task, intervention='mean', attempts=1, store='store')"
    yield "Restore, an attempt a level", own, {"API": python(OPEN_OWN + call)}
    given = {"tasks": REPLICA, "n_prompts": n_prompts}
    defaults = {"profile": "paper", "weights": "replica", "weights_dir": "", "device": "cpu", "store": "store"}
    for section, (name, module, call) in SECTIONS.items():
        code = f"from recgap_book import settings, {module} as m; s = settings.Settings.of({given | defaults}); "
        commands = {"API": python(f"{code}(task,) = s.tasks(); m.{call}"), "papermill": papermill(name, **given)}
        yield section, f"{n_prompts} prompts a split", commands


def rows(jobs, sizes, features):
    for n_prompts in sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), n_prompts)
            for feature, size, commands in jobs(n_prompts):
                for interface, command in commands.items() if not features or feature in features else ():
                    run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
                    if feature == STORED:
                        run()
                    seconds = seconds_of(run)
                    yield {"feature": feature, "input": size, "interface": interface, "seconds": seconds}
                    shutil.rmtree(Path(folder, "store"), ignore_errors=True)


def main(jobs, description):
    parser = parser_for(description)
    parser.add_argument("--prompts", nargs="+", type=int, default=N_PROMPTS)
    parser.add_argument("--only", nargs="+", metavar="FEATURE")
    arguments = parser.parse_args()
    record(rows(jobs, arguments.prompts, arguments.only), arguments.out, ["feature", "input", "interface"])


if __name__ == "__main__":
    main(jobs, __doc__)
