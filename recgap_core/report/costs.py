"""What the experiments cost, from the processor time that the store keeps with each result."""

from collections.abc import Iterable, Sequence

import pandas as pd

from recgap_core.circuits import Circuit
from recgap_core.evaluation import list_jobs
from recgap_core.report.cohort import ALL_CONDITIONS, arms, cohort_of, repairs
from recgap_core.report.discovered import discoveries
from recgap_core.report.experiments import RANKING_CONDITIONS, edit_pool
from recgap_core.report.settings import Settings
from recgap_core.report.tables import label
from recgap_core.scoring import Conditions, gather
from recgap_core.tasks.task import Task

CONTROLS = "Our controls of Section 5"


def stage_costs(tasks: Sequence[Task], settings: Settings) -> pd.DataFrame:
    """Rows of `stage`, `task` and `cpu_seconds`. Work that two stages share counts for both."""
    rows = []
    later = [condition for condition in ALL_CONDITIONS if condition not in RANKING_CONDITIONS]
    for task in tasks:
        found = discoveries(task, settings)
        circuits = [each.circuit for each in found]
        costs = [
            ("Section 3: scoring the edits", _scoring(task, edit_pool(task, settings), RANKING_CONDITIONS, settings))
        ]
        costs += [(f"Section 4: {label(each.settings['method'])}", each.details["cpu_seconds"]) for each in found]
        costs += [("Section 4: scoring", _scoring(task, circuits, RANKING_CONDITIONS, settings))]
        costs += [("Section 5: finding the cases", _scoring(task, circuits, later, settings))]
        rows += [(stage, task.name, seconds) for stage, seconds in costs]
    for arm, cases in arms(*cohort_of(tasks, settings)).items():
        spent = repairs(tasks, cases, settings, arm)[["task", "cpu_seconds"]]
        stage = "Section 5: restoration" if arm == "intact" else CONTROLS
        rows += [(stage, name, seconds) for name, seconds in spent.to_numpy()]
    return pd.DataFrame(rows, columns=["stage", "task", "cpu_seconds"])


def _scoring(task: Task, circuits: Iterable[Circuit], conditions: Conditions, settings: Settings) -> float:
    distinct = {circuit.key: circuit for circuit in circuits}
    gather(task, list(distinct.values()), conditions, settings.store, settings.executor)
    return sum(settings.store.cpu_seconds(job.key, distinct) for job in list_jobs(task, conditions))
