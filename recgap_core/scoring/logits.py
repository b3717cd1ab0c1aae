"""A circuit's logits. They are too large to store."""

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from recgap_core.circuits.circuit import Circuit
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.own_metrics import Logits
from recgap_core.scoring.scorer import Scorer
from recgap_core.scoring.tables import prompt_texts
from recgap_core.tasks.task import Task


def circuit_logits(
    task: Task, circuit: Circuit, split: str, intervention: str, device: str
) -> tuple[Logits, pd.DataFrame]:
    """With a table that says what each row is: they go by prompt, and then by donor."""
    task.require_prompts(split)
    jobs, scorer = list_jobs(task, [(split, intervention)]), Scorer(task, device)
    parts = [pd.DataFrame({"prompt": job.prompts.ids, "donor": job.donor}) for job in jobs]
    rows = pd.concat(parts, ignore_index=True).sort_values(["prompt", "donor"])
    places = torch.from_numpy(np.argsort(rows.index)).split(list(map(len, parts)))
    logits = scorer.model.b_U.new_empty(len(rows), jobs[0].prompts.n_scored, len(scorer.model.b_U), device="cpu")
    for job, place in zip(tqdm(jobs, "logits", delay=2, leave=False), places, strict=True):
        (flat,) = scorer(job, [circuit], measure=lambda run: run.logits)
        logits[place] = torch.from_numpy(flat).unflatten(0, (len(place), -1))
    return logits, rows.join(prompt_texts(task, split), on="prompt").reset_index(drop=True)
