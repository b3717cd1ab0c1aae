"""How well each selection rule picks a pool's best circuit."""

import numpy as np
import pandas as pd

from recgap_core.ranking import preference
from recgap_core.report.discovered import all_pools, members
from recgap_core.report.experiments import ranking_scores
from recgap_core.report.settings import Settings
from recgap_core.selection import answer_scores
from recgap_core.tasks.task import Task
from recgap_core.uncertainty import CONFIDENCE, resampled_means

# The columns that a rule maximizes. A second one breaks the ties of the first.
COLUMNS = {
    "KL": ["less_kl"],
    "LD": ["ld"],
    "PD": ["pd"],
    "KL within answers": ["less_answer_kl"],
    "Agreement": ["q"],
    "Agreement, then KL": ["q", "less_kl"],
    "Smoothed agreement": ["smooth"],
    "Sharp agreement": ["sharp"],
    "Hinge": ["less_hinge"],
    "Margin over spread": ["standardized"],
}
RULES = list(COLUMNS)


def judged_pools(task: Task, settings: Settings) -> pd.DataFrame:
    """A row for each rule and each pool of candidates, which is a band of edits or a method's circuits."""
    pools = all_pools(task, settings)
    circuits = list(members(pools).values())
    scores = ranking_scores(circuits, task, settings).query("intervention == 'resample'").set_index("circuit")
    table = scores.query("split == 'validation'").join(answer_scores(task, circuits, settings.store, settings.executor))
    table = table.join(-table[["kl", "answer_kl", "hinge"]].add_prefix("less_"))
    table["standardized"] = table["margin"] / np.sqrt(table["margin_squared"] - table["margin"] ** 2)
    table["test_q"] = scores.query("split == 'test'")["q"]
    candidates = table.drop(index="reference")
    rows = [
        {"task": task.name, "pool": pool, "rule": rule, **judge(group[columns].to_numpy(), group["test_q"].to_numpy())}
        for pool, group in candidates.groupby(candidates.index.str.rpartition("_s").get_level_values(0), sort=False)
        for rule, columns in COLUMNS.items()
        if len(group) > 1
    ]
    return pd.DataFrame(rows)


def judge(values: np.ndarray, q: np.ndarray) -> dict[str, float]:
    """A rule's `values`, by circuit and column, against Q. They tie as LD does."""
    prefers = np.zeros((len(q), len(q)))  # the column's circuit over the row's
    for column in values.T:
        prefers = np.where(prefers == 0, preference("ld", column[:, None], column)[1], prefers)
    is_worse, rivals = preference("q", q[:, None], q)[1] < 0, (prefers > 0).sum(axis=1)
    return {
        "loss": q.max() - q[rivals == rivals.min()].mean(),
        "misranked": (is_worse & (prefers > 0)).sum(),
        "undecided": (is_worse & (prefers == 0)).sum(),
        "pairs": len(q) * (len(q) - 1) // 2,
    }


def loss_ratio(pools: pd.DataFrame, rule: str) -> tuple[float, float, float]:
    """A rule's mean loss over KL's, with a percentile interval that resamples pools."""
    losses = pools.pivot(index="rule", columns=["task", "pool"], values="loss").loc[[rule, "KL"]].to_numpy()
    if not losses[1].any():
        return np.nan, np.nan, np.nan
    own, kl = resampled_means(losses, "pools")
    low, high = np.quantile(own[kl > 0] / kl[kl > 0], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return losses[0].mean() / losses[1].mean(), low, high
