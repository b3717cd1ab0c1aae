"""Scores as users get them: with accuracy, and beside the whole model and the empty circuit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float

from recgap_core.circuits.baselines import empty, full, with_baselines
from recgap_core.circuits.circuit import Circuit
from recgap_core.errors import RecgapError
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import Scoring, obtain_scores, require_scorable
from recgap_core.scoring.jobs import Conditions, Job
from recgap_core.scoring.metrics import ACCURACY, LD, METRICS, Q, Values
from recgap_core.scoring.own_metrics import OwnMetric, own_metric
from recgap_core.scoring.tables import Results, prompt_table, prompt_texts, summary_table
from recgap_core.tasks.prompts import Prompts
from recgap_core.tasks.task import Task

MOST_SHOWN = 5  # in a summary, where each size costs a run of a random circuit
CONDITION = ["intervention", "split"]
OTHER_COLUMNS = ["circuit", "size", *CONDITION, "prompt", "donor", "accuracy", "faithfulness", "text"]


@dataclass(frozen=True)
class Evaluation:
    task: Task
    circuits: Sequence[Circuit]
    results: Results  # of the circuits, then of the whole model and the empty circuit
    names: list[str]  # of the results' metrics

    def summary(self) -> pd.DataFrame:
        """A row for each circuit, intervention and split."""
        return self._with_faithfulness(summary_table(self.circuits, self._part(np.s_[:-2]), self.names))

    def by_prompt(self) -> pd.DataFrame:
        """A row for each prompt and donor too, with the prompt's text. Its means are the summary's."""
        table = prompt_table(self.circuits, self._part(np.s_[:-2]), self.names)
        texts = pd.concat({split: prompt_texts(self.task, split) for split in table["split"].unique()}).astype(
            "category"
        )
        return self._with_faithfulness(table).join(texts, on=["split", "prompt"])

    @cached_property
    def baselines(self) -> pd.DataFrame:
        """The summary of the circuits `full` and `empty`, without faithfulness, which is 1 and 0."""
        return summary_table(_ends(self.task), self._part(np.s_[-2:]), self.names)

    @property
    def fails(self) -> bool:
        """Whether the model itself is wrong at least as often as it is right."""
        return bool(self._model_is_right.mean() <= 0.5)

    def remark(self) -> str:
        """How well the model itself does the task, if the prompts have answers."""
        if np.isnan(right := self._model_is_right).any():
            return ""
        text = f"{self.task.name}: the intact model's accuracy is {right.mean():.0%} on {len(right):,} prompts"
        return text + "; it fails this task, or the answers are swapped" * self.fails

    @cached_property
    def _model_is_right(self) -> Float[np.ndarray, " prompt"]:
        by_block = {job.prompts: values[-2, len(METRICS)] for job, values in self.results}
        return np.concatenate(list(by_block.values()))

    def _part(self, circuits: slice) -> Results:
        return [(job, values[circuits]) for job, values in self.results]

    def _with_faithfulness(self, table: pd.DataFrame) -> pd.DataFrame:
        """Where ablating everything leaves LD as it is, there is no scale, and so no faithfulness."""
        ld = self.baselines.pivot(index=CONDITION, columns="circuit", values="ld")
        ends = table[CONDITION].join(ld[(ld["full"] - ld["empty"]).abs() > METRICS["ld"].tie], on=CONDITION)
        shares = (table["ld"] - ends["empty"]) / (ends["full"] - ends["empty"])
        table.insert(list(table).index("accuracy") + 1, "faithfulness", shares + 0)
        return table


def evaluate(
    task: Task,
    circuits: Sequence[Circuit],
    conditions: Conditions,
    runner: Runner,
    own: Mapping[str, OwnMetric] | None = None,
) -> Evaluation:
    require_scorable(task, circuits, conditions)
    # Results that were stored without accuracy still serve, if it follows from them.
    follows = all(_tells_accuracy(prompts) for split, _ in conditions for prompts in task.splits[split])
    added = {name: own_metric(name, function) for name, function in (own or {}).items()}
    if taken := added.keys() & {*METRICS, *OTHER_COLUMNS}:
        raise RecgapError(f"the table has a column {min(taken)!r} already; give your metric another name")
    metrics = METRICS | ({} if follows else {"accuracy": ACCURACY}) | added
    work = Scoring(task, runner.device, metrics=metrics, is_stored=not added)
    results = obtain_scores(work, [*circuits, *_ends(task)], conditions, runner)
    results = [(job, _with_accuracy(job, values)) for job, values in results] if follows else results
    return Evaluation(task, circuits, results, [*METRICS, "accuracy", *added])


def summary_text(task: Task, circuits: Sequence[Circuit], conditions: Conditions, runner: Runner) -> str:
    """Under one condition, which is resampling on test prompts if that was scored."""
    scored = [(split, intervention) for split, intervention in conditions if task.splits[split]]
    split, intervention = max(scored, key=lambda condition: (condition[0] == "test", condition[1] == "resample"))
    table = evaluate(task, with_baselines(circuits[:MOST_SHOWN]), [(split, intervention)], runner).summary()
    table = table.drop(columns=["intervention", "split"]).dropna(axis=1, how="all").round({"q": 1, "accuracy": 1})
    title = f"On {split} prompts, under {intervention}"
    title += f" (the first {MOST_SHOWN} of {len(circuits):,} circuits)" * (len(circuits) > MOST_SHOWN)
    return f"{title}:\n{table.round(3).replace(-0.0, 0.0).to_string(index=False)}"


def _ends(task: Task) -> list[Circuit]:
    return [end(task.checkpoint.name, task.graph) for end in (full, empty)]


def _tells_accuracy(prompts: Prompts) -> bool:
    answers = prompts.answers
    return not answers or (answers.q_is_accuracy if answers.pooled else prompts.n_scored == 1)


def _with_accuracy(job: Job, values: Values) -> Values:
    is_q = job.prompts.answers and job.prompts.answers.pooled
    return np.insert(values, len(METRICS), values[:, Q] if is_q else np.heaviside(values[:, LD], 1), axis=1)
