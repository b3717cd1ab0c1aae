"""Agreement with the model where it is right, and where it is wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recgap_book.study.blocks import Round, block_means
from recgap_book.study.ledger import Ledger
from recgap_book.study.pools import seed_of
from recgap_book.study.subjects import Subject, chosen
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import IntactAnswers, Scoring
from recgap_core.scoring.metrics import Q

BLOCK = 10


def is_right(subject: Subject, runner: Runner) -> pd.Series:
    """By id, for the scanned prompts that have answers."""
    groups = [each for groups in subject.rounds(0, subject.plan.scanned) for each in groups if each.answers]
    records = runner.map(IntactAnswers(Scoring(subject.task, runner.device)), groups)
    parts = (
        zip(each.ids, found["right"].reshape(len(each), -1).all(axis=1), strict=True)
        for each, (found, _) in zip(groups, records, strict=True)
    )
    return pd.Series(dict(pair for part in parts for pair in part), dtype=bool).sort_index()


def agreements(ledger: Ledger, runner: Runner) -> pd.DataFrame:
    """A row for each good circuit, intervention, and block of prompts on which the `model` is right or wrong."""
    subject, task, tables = ledger.subject, ledger.subject.task, []
    good = (pool for pool in ledger.pools if pool.level == "good" and pool.source != "across")
    circuits = [each for pool in good for each in pool.circuits if seed_of(each) < subject.plan.few_seeds]
    right = is_right(subject, runner) if circuits else pd.Series(dtype=bool)
    for model, ids in {"right": right.index[right], "wrong": right.index[~right]}.items():
        groups = chosen(subject.fresh, list(ids[: min(len(ids), subject.plan.mistakes) // BLOCK * BLOCK]))
        # Greater-Than's own Q asks for a right answer, and not for the model's.
        groups = [replace(each, answers=replace(each.answers, q_is_accuracy=False)) for each in groups if each.answers]
        for intervention in ("resample", "mean") if groups else ():
            q = block_means(task, circuits, [Round.of(task, groups, intervention, BLOCK)], runner)[:, Q]
            seeds, blocks = np.meshgrid(list(map(seed_of, circuits)), range(q.shape[1]), indexing="ij")
            labels = {
                "task": subject.name,
                "accuracy": 100 * right.mean(),
                "intervention": intervention,
                "model": model,
            }
            tables.append(pd.DataFrame(labels | {"seed": seeds.ravel(), "block": blocks.ravel(), "q": q.ravel()}))
    return (
        pd.concat(tables)
        if tables
        else pd.DataFrame(columns=["task", "accuracy", "intervention", "model", "seed", "block", "q"])
    )
