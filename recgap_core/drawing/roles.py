"""What heads of GPT-2 small are known to do, and who found it."""

from pathlib import PurePath
from typing import NamedTuple

from recgap_core.tasks.task import Task

GENERAL = {"previous token": "2.2 4.11", "duplicate token": "0.1 0.10 3.0", "induction": "5.5 5.8 5.9 6.9"}
IOI = GENERAL | {
    "S-inhibition": "7.3 7.9 8.6 8.10",
    "name mover": "9.6 9.9 10.0",
    "backup mover": "9.0 9.7 10.1 10.2 10.6 10.10 11.2 11.9",
    "negative mover": "10.7 11.10",
}
ACRONYM = {"previous token": "1.0 2.2 4.11", "propagator": "5.8", "letter mover": "8.11 9.9 10.10 11.4"}


class Roles(NamedTuple):
    by_head: dict[str, str]
    credit: str = ""


NO_ROLES = Roles({})


def known_roles(task: Task) -> Roles:
    """A task other than IOI and Acronym gets only the roles that do not depend on the task."""
    if PurePath(task.checkpoint.name).name.lower() != "gpt2" or (task.graph.n_layers, task.graph.n_heads) != (12, 12):
        return NO_ROLES
    family = "" if task.path else task.name.partition("-")[0]
    groups = {"ioi": IOI, "acronym": ACRONYM}.get(family, GENERAL)
    by_head = {f"a{head.replace('.', '.h')}": role for role, heads in groups.items() for head in heads.split()}
    return Roles(by_head, "García-Carrasco et al. 2024" if groups is ACRONYM else "Wang et al. 2023")
