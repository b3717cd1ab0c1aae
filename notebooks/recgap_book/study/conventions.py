"""Zero ablation as other tools mean it. These never replace the protocol's, which is the one with no change."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Float
lazy import torch
lazy from safetensors import safe_open

from recgap_core.circuits.circuit import Circuit
from recgap_core.engine.context import Context, context_of
from recgap_core.models.checkpoint import fetch
from recgap_core.models.pretrained import ALIASES, open_model
from recgap_core.runs.runner import Progress, Runner, Work
from recgap_core.runs.scoring import mean_scores
from recgap_core.runs.store import Record
from recgap_core.scoring.jobs import Job, list_jobs
from recgap_core.scoring.metrics import SCORES
from recgap_core.scoring.scorer import Scorer
from recgap_core.stable import digest
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task

CHANGES = {
    "positions": "Position embeddings stay, as in EAP-IG, whose input is the token embedding",
    "unfolded": "Value biases are not folded, so they vanish with their head",
    "biases": "An MLP's output bias stays, as when its neurons are zeroed",
    "BOS": "Every prompt starts with a BOS, as TransformerLens adds by default",
}
CONVENTIONS = [each for n in range(len(CHANGES) + 1) for each in combinations(CHANGES, n)]
ZERO = [("validation", "zero")]
type Convention = tuple[str, ...]


@cache
def value_biases() -> Float[torch.Tensor, "layer d_model"]:
    """What folding takes out of GPT-2's values: their bias, and the shift of the norm before them."""
    with safe_open(fetch(ALIASES["gpt2"], "model.safetensors"), "pt") as file:
        layers = [
            [file.get_tensor(f"h.{layer}.{name}") for name in ("attn.c_attn.bias", "ln_1.bias", "attn.c_attn.weight")]
            for layer in range(12)
        ]
    return torch.stack([(bias + shift @ weight).chunk(3)[2] for bias, shift, weight in layers])


class ConventionalScorer(Scorer):
    convention: Convention = ()

    def context(self, job: Job) -> Context:
        model, length, outputs = self.model, job.prompts.length, []
        for folded, bias in zip(value_biases().to(model.device), model.b_out, strict=True):
            outputs.append(-folded.view(model.config.n_heads, 1, 1, -1) * ("unfolded" in self.convention))
            outputs.append(bias[None, None, None] * ("biases" in self.convention))
        embedded = model.W_pos[None, :length] * ("positions" in self.convention)
        return context_of(model, embedded, [each.expand(-1, -1, length, -1) for each in outputs])


def under(convention: Convention, task: Task) -> Task:
    if "BOS" not in convention:
        return task
    bos = open_model("gpt2").bos() or ()

    def opened(prompts: Prompts) -> Prompts:
        tokens, donors = (np.insert(ids, [0], bos, axis=-1) for ids in (prompts.tokens, prompts.donors))
        return replace(prompts, tokens=tokens, donors=donors)

    return replace(task, splits={split: list(map(opened, groups)) for split, groups in task.splits.items()})


@dataclass
class ConventionalScores(Work[Convention]):
    kind = "study-conventions"
    task: Task
    circuits: list[Circuit]
    device: str

    def key(self, item: Convention) -> str:
        return digest(*item, *(job.key for job in list_jobs(self.task, ZERO)), *(each.key for each in self.circuits))

    def compute(self, items: list[Convention], progress: Progress) -> list[Record]:
        scorer = ConventionalScorer(task := under(items[0], self.task), self.device)
        scorer.convention = items[0]
        values = np.concatenate([scorer(job, self.circuits) for job in list_jobs(task, ZERO)], axis=2)
        return [Record({"means": values[:, : len(SCORES)].mean(axis=2, dtype=float)}, {})]


def conventional_scores(task: Task, circuits: list[Circuit], runner: Runner) -> dict[Convention, pd.DataFrame]:
    """For a task on GPT-2, what `pairs` needs under each convention."""
    records = runner.map(ConventionalScores(task, circuits, runner.device), CONVENTIONS)
    tested = {bos: mean_scores(under(("BOS",) * bos, task), circuits, [("test", "resample")], runner) for bos in (0, 1)}
    tables = {}
    for convention, (arrays, _) in zip(CONVENTIONS, records, strict=True):
        q, scores = tested["BOS" in convention], dict(zip(SCORES, arrays["means"].T, strict=True))
        tables[convention] = pd.concat([q, q.assign(split="validation", intervention="zero", q=np.nan, **scores)])
    return tables
