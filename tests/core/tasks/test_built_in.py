import re

import numpy as np
import pytest

import recgap_core as recgap
from recgap_book.panel import REPLICA_PANEL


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
