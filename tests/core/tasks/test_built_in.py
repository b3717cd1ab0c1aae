import re

import numpy as np
import pytest

import recgap_core as recgap
from recgap_book.panel import REPLICA_PANEL
from recgap_core.tasks.language import DESIGNS
from recgap_core.tasks.sampling import WORDS


def examples(name):
    task = recgap.load_task(name, n_prompts=50)
    (prompts,) = task.splits["test"]
    for tokens, options, correct in zip(prompts.tokens, prompts.answers.tokens, prompts.answers.correct, strict=True):
        right, wrong = (
            [task.decode_answer([token]) for token in options[side].tolist()] for side in (correct, ~correct)
        )
        yield tokens, task.decode(tokens.tolist()), right, wrong


@pytest.mark.parametrize("name", REPLICA_PANEL)
def test_splits_and_donors_are_disjoint_and_grow_at_the_end(name):
    small, large = (recgap.load_task(name, n_prompts=n).splits for n in (5, 30))
    everything = np.concatenate([np.concatenate([part.tokens, *part.donors]) for (part,) in large.values()])
    assert len(np.unique(everything, axis=0)) == 4 * 30 * 4
    for split, (part,) in small.items():
        assert part.key == large[split][0][:5].key and (part.donors == large[split][0].donors[:5]).all()


def test_ioi():
    for tokens, text, right, wrong in examples("ioi"):
        a, b = re.fullmatch(r"Then,( \w+) and( \w+) went to the \w+\.\2 gave a \w+ to", text).groups()
        assert (len(tokens), right, wrong) == (15, [a], [b]) and a != b


def test_greater_than():
    for tokens, text, right, wrong in examples("greater-than"):
        year = int(re.fullmatch(r"The \w+ lasted from the year (1[1-7])(\d\d) to the year \1", text)[2])
        assert len(tokens) == 12 and 2 <= year <= 98
        assert (wrong + right, len(wrong)) == ([f"{ending:02}" for ending in range(100)], year + 1)


def test_acronym():
    for tokens, text, right, wrong in examples("acronym"):
        initials = re.fullmatch(r"<\|endoftext\|>The ([A-Z])\w+ ([A-Z])\w+ ([A-Z])\w+ \(\1\2", text).groups()
        assert (len(tokens), tuple(right), len(wrong)) == (11, initials, 3 * 25)


def test_docstring():
    for tokens, text, right, wrong in examples("docstring-replica"):
        arguments = re.search(r"\(self,(.*)\):", text)[1].split(",")
        assert len(tokens) == 41 and (tokens[[11, 13]] == tokens[[27, 34]]).all() and text.endswith(":param")
        assert right == [arguments[4]] and len(set(wrong)) == 13
        assert {name for name in wrong if re.search(rf"{name}\b", text)} == set(arguments) - set(right)


def test_more_prompts_than_exist_are_refused():
    with pytest.raises(recgap.RecgapError, match="too few distinct prompts"):
        recgap.load_task("interpbench-25-replica", n_prompts=5000)


def names_in(task, tokens):
    return [word for word in re.findall(r"\w+", task.decode(tokens.tolist())) if word in WORDS["names"]]


@pytest.mark.parametrize("model", [None, "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_mixed_and_flipped_ioi(model):
    mixed, flipped = (recgap.load_task(name, n_prompts=200, model=model) for name in ("ioi-mixed", "ioi-flipped"))
    assert (mixed.reference and mixed.reference.size) == (None if model else 963)
    for prompts, other in [
        (mixed.splits["test"][0], flipped.splits["test"][0]),
        (mixed.fresh(200), flipped.fresh(200)),
    ]:
        assert prompts.key == other.key
        forms, orders = set(), set()
        for row, tokens in enumerate(prompts.tokens):
            first, second, repeated = own = names_in(mixed, tokens)
            (answer,) = {first, second} - {repeated}
            assert mixed.decode(prompts.answers.tokens[row, 0].tolist()) == f" {answer} {repeated}"
            for donor in prompts.donors[row]:
                assert len(set(names_in(mixed, donor)) - set(own)) == 3 == (donor != tokens).sum()
            (donor,) = other.donors[row]
            assert names_in(mixed, donor) == [first, second, answer] and (donor != tokens).sum() == 1
            words = re.findall(r"\w+", mixed.decode(tokens.tolist()))
            forms.add(tuple(word for word in words if word not in WORDS["names"] + WORDS["places"] + WORDS["objects"]))
            orders.add(first == repeated)
        assert (len(forms), len(orders)) == (10, 2)


@pytest.mark.parametrize("name", DESIGNS)
def test_fresh_prompts_are_distinct_and_new_and_grow_at_the_end(name):
    task = recgap.load_task(name)
    few, many = task.fresh(500), task.fresh(20_000)
    everything = np.concatenate([many.tokens, *(part.tokens for (part,) in task.splits.values())])
    assert len(np.unique(everything, axis=0)) == 20_400
    assert few.key == many[:500].key and (few.donors == many.donors[:500]).all()


@pytest.mark.parametrize(
    ("name", "cause"), [("greater-than", "no tokens of two digits"), ("docstring-replica", "a model of its own")]
)
def test_a_task_that_a_model_cannot_take_is_refused(name, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        recgap.load_task(name, model="HuggingFaceTB/SmolLM2-135M-Instruct")
