"""What an excluded edge carries. To add an intervention, write its two functions and give it a row here."""

from collections.abc import Callable
from dataclasses import dataclass

from recgap_core.errors import RecgapError
from recgap_core.tasks.prompts import Prompts, Tokens
from recgap_core.tasks.task import Task
lazy from recgap_core.engine import context
lazy from recgap_core.models.model import Model

type Replace = Callable[[Model, list[Tokens]], context.Context]  # an alias, or the dataclass would import torch


@dataclass(frozen=True)
class Intervention:
    """`draws` lists the tokens that each replacement for some prompts is made from. They are part of a result's key."""

    draws: Callable[[Task, Prompts], list[list[Tokens]]]
    replace: Replace
    serves_all_prompts: bool = True


def _donors(task: Task, prompts: Prompts) -> list[list[Tokens]]:
    prompts.require_donors()
    return [[prompts.with_branches(donors)] for donors in prompts.donors.swapaxes(0, 1)]


def _bank(task: Task, prompts: Prompts) -> list[list[Tokens]]:
    if prompts.length > max((bank.length for bank in task.splits["bank"]), default=0):
        raise RecgapError(
            f"mean ablation needs a bank prompt as long as {task.quote(prompts)} ({prompts.length} tokens); "
            "add one, or ask for resample and zero only"
        )
    return [[bank.tokens for bank in task.splits["bank"]]]


INTERVENTIONS = {
    "resample": Intervention(
        _donors, lambda model, donors: context.record(model, model.place(donors[0])), serves_all_prompts=False
    ),
    "mean": Intervention(_bank, lambda model, bank: context.mean_context(model, map(model.place, bank))),
    "zero": Intervention(lambda task, prompts: [[]], lambda model, _: context.zero_context(model)),
}
