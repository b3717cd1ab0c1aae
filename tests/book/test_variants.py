import re

import pytest

import recgap_core as recgap
from recgap_book.variants import ioi_variant

SENTENCE = re.compile(r"Then, (\w+) and (\w+) went to the (\w+)\. (\w+) gave a (\w+) to")


@pytest.fixture(scope="module")
def task():
    return recgap.load_task("ioi", n_prompts=20)


def rows(task, template, donor):
    """The answer, and the first, second and repeated names of the prompt and of its donor."""
    prompts = ioi_variant(task.splits["test"][0], template, donor)
    for tokens, (other,), ((right, _),) in zip(prompts.tokens, prompts.donors, prompts.answers.tokens, strict=True):
        names = (SENTENCE.fullmatch(task.decode(each.tolist())).group(1, 2, 4) for each in (tokens, other))
        yield task.decode([right]).strip(), *names


@pytest.mark.parametrize(("template", "places"), [("ABBA", {0}), ("BABA", {1}), ("mixed", {0, 1})])
def test_templates_move_the_answer_and_keep_it_right(task, template, places):
    found = list(rows(task, template, "independent"))
    assert all(sorted(own) == sorted([answer, own[2], own[2]]) for answer, own, _ in found)
    assert (
        {own.index(answer) for answer, own, _ in found} == {1 - donor.index(donor[2]) for *_, donor in found} == places
    )


def test_donors(task):
    assert all(len({*own, *donor}) == 5 for _, own, donor in rows(task, "ABBA", "three names"))
    assert all(donor == (*own[:2], answer) for answer, own, donor in rows(task, "ABBA", "other subject"))
