"""The study from start to end. Whatever is stored is read, so a broken run resumes."""

from collections.abc import Sequence
from itertools import pairwise

from recgap_book.study.ledger import Ledger
from recgap_book.study.pools import pools_of, seed_of
from recgap_book.study.subjects import Subject
from recgap_core.runs.runner import Runner


def first_look(subject: Subject, runner: Runner) -> Ledger:
    ledger = Ledger(subject, pools_of(subject, runner))
    ledger.score((each for pool in ledger.pools for each in pool.circuits), "resample", 0, subject.looks[0], runner)
    return ledger


def other_interventions(ledger: Ledger, runner: Runner) -> None:
    pools, plan = (pool for pool in ledger.pools if pool.source != "across"), ledger.subject.plan
    circuits = [each for pool in pools for each in pool.circuits if seed_of(each) < plan.few_seeds]
    for intervention in ("mean", "zero"):
        ledger.score(circuits, intervention, 0, plan.looks[0], runner)


def follow_up(ledger: Ledger, start: int, stop: int, runner: Runner) -> None:
    """Further prompts, for the followed pairs that KL under resampling leaves undecided."""
    if stop in ledger.subject.looks:
        undecided = ledger.judged(n_prompts=start).query("state == 'undecided'")
        ledger.score((each for pair in undecided["pair"] for each in pair), "resample", start, stop, runner)


def run_study(subjects: Sequence[Subject], runner: Runner) -> list[Ledger]:
    """Every task gets a first answer before any gets a second."""
    ledgers = [first_look(subject, runner) for subject in subjects]
    for ledger in ledgers:
        other_interventions(ledger, runner)
    for start, stop in pairwise(subjects[0].plan.looks):
        for ledger in ledgers:
            follow_up(ledger, start, stop, runner)
    return ledgers
