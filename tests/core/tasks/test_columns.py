"""However a table of prompts is saved, it gives one task, or a message."""

import csv

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import recgap_core as recgap
from recgap_core.models.checkpoint import fetch, read_tokenizer
from recgap_core.tasks.own import DEALT_SPLITS
from tests.core.tasks.test_own import contents
from tests.strategies import seeds
from tests.tiny_models import gpt2_tokenizer

NAMES = ["Ruth", "Carl", "Grace", "Frank", "Helen", "Simon", "Kate", "Louis"]
TEXTS = [f"Then, {a} and {b} went to the park. {b} gave a map to" for a, b in zip(NAMES, NAMES[1:], strict=False)]
TABLE = pd.DataFrame(
    {"clean": TEXTS, "corrupted": TEXTS[1:] + TEXTS[:1], "correct": NAMES[:-1], "incorrect": NAMES[1:]}
)
TABLE[["correct", "incorrect"]] = " " + TABLE[["correct", "incorrect"]]
USUAL = [
    ["clean", "prompt", "Clean Prompt", "TEXT"],
    ["corrupted", "corrupt", "counterfactual", "Corrupted-Prompt"],
    ["correct", "answers", "correct_token"],
    ["incorrect", "wrong_answers", "corrupted_answers", "wrong_token"],
]


def ids(text):
    return gpt2_tokenizer().encode(text).ids


@pytest.fixture(scope="module")
def clean(tiny_gpt2):
    return recgap.task_from_prompts(tiny_gpt2, TABLE)


@settings(max_examples=25)
@given(seeds, st.tuples(*map(st.sampled_from, USUAL)), st.sampled_from(",;\t|"), st.booleans(), st.booleans())
def test_names_separators_quoting_and_order_do_not_matter(
    tiny_gpt2, clean, tmp_path_factory, seed, names, separator, title, lists
):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "varied.csv"
    table = TABLE.assign(correct=[str([name]) for name in TABLE["correct"]]) if lists else TABLE
    table = table.set_axis(names, axis=1).iloc[rng.permutation(len(TABLE)), rng.permutation(4)]
    text = table.to_csv(
        sep=separator, index=bool(seed % 2), quoting=(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)[rng.integers(2)]
    )
    path.write_text("Prompt\n\n" * title + text)

    def rows(task):
        parts = [(split, part) for split in ("validation", "test") for part in task.splits[split]]
        return sorted(
            (split, part[at : at + 1].key, part.donors[at].tolist()) for split, part in parts for at in range(len(part))
        )

    assert rows(recgap.task_from_prompts(tiny_gpt2, path)) == rows(clean)


@pytest.mark.parametrize("spell", [str, lambda row: str(np.array(row)), lambda row: repr(torch.tensor(row)), np.array])
def test_token_ids_give_the_task_that_their_text_does(tiny_gpt2, clean, spell):
    table = {name: [spell(ids(text)) for text in TABLE[name]] for name in ("clean", "corrupted")}
    table |= {"clean_answer_idx": [ids(text)[0] for text in TABLE["correct"]]}
    table |= {"corrupted_answer_idx": [ids(text)[0] for text in TABLE["incorrect"]]}
    assert contents(recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(table))) == contents(clean)


def test_columns_says_which_is_which_and_a_line_says_what_was_read(tiny_gpt2, clean, capsys):
    table = TABLE.rename(columns={"clean": "Question", "corrupted": "patch"}).assign(template=1)
    task = recgap.task_from_prompts(tiny_gpt2, table, columns="clean=question,corrupted=patch")
    assert contents(task) == contents(clean)
    line = "prompts: 7 prompts; read question as clean, patch as corrupted, correct, incorrect; left template\n"
    assert capsys.readouterr().err.endswith(line)
    without = recgap.task_from_prompts(tiny_gpt2, table, columns={"clean": "question", "corrupted": None})
    assert contents(without) == contents(recgap.task_from_prompts(tiny_gpt2, TABLE.drop(columns="corrupted")))


def test_a_prompt_has_one_id_however_it_came(tiny_gpt2, clean, tmp_path):
    (tmp_path / "p.csv").write_text("Title\n" + TABLE.to_csv(index=False).replace("\n", "\n\n"))
    TABLE.to_json(tmp_path / "p.jsonl", orient="records", lines=True)
    for source in (tmp_path / "p.csv", tmp_path / "p.jsonl", TABLE.set_axis(range(70, 0, -10))):
        for part in recgap.task_from_prompts(tiny_gpt2, source).splits["test"]:
            assert [clean.decode(tokens[1:].tolist()) for tokens in part.tokens] == [TEXTS[at] for at in part.ids]


@settings(max_examples=15)
@given(st.lists(st.integers(2, 5), min_size=1, max_size=4))
def test_validation_and_test_never_lend_each_other_a_donor(tiny_gpt2, counts):
    texts = [f"{name}{' a' * length}" for length, count in enumerate([3, *counts]) for name in "bcdef"[:count]]
    splits = recgap.task_from_prompts(tiny_gpt2, pd.DataFrame({"clean": texts})).splits
    assert sum(len(part) for split in DEALT_SPLITS for part in splits[split]) == len(texts)
    for own, other in [("validation", "test"), ("test", "validation")]:
        donors = {row.tobytes() for part in splits[own] for row in np.concatenate(part.donors)}
        assert not donors & {row.tobytes() for part in splits[other] for row in part.tokens}


def test_the_whole_model_agrees_with_itself_whichever_rows_have_several_right_answers(tiny_gpt2):
    table = TABLE.assign(correct=[[name, " Paul"] if at % 2 else name for at, name in enumerate(TABLE["correct"])])
    task = recgap.task_from_prompts(tiny_gpt2, table.assign(split="test"))
    assert sorted(part.answers.pooled for part in task.splits["test"]) == [False, True]
    (whole,) = recgap.score({"all": task.graph.edges}, task, interventions="resample").itertuples()
    assert whole.accuracy < whole.q == 100


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        (None, "is 100% on 2 prompts"),
        ("correct=incorrect,incorrect=correct", "is 0% on 2 prompts; it fails"),
    ],
)
def test_the_models_own_accuracy_is_shown(columns, said, capsys):
    task = recgap.task_from_prompts("gpt2", TABLE, columns=columns)
    recgap.score({"cut": ["input->m0", "a8.h6->logits"]}, task, interventions="resample", splits="test")
    notes = capsys.readouterr().err
    assert said in notes and "cut: 2 edges; no path of its edges joins the input to the logits" in notes


def test_ids_of_another_tokenizer_are_refused_although_they_are_in_range():
    own = TABLE[["clean", "corrupted"]].assign(
        correct_idx=[ids(text)[0] for text in TABLE["correct"]], incorrect_idx=290
    )
    assert recgap.task_from_prompts("gpt2", own).splits["test"]
    assert recgap.task_from_prompts("gpt2", pd.DataFrame({"clean": list(map(ids, TEXTS))})).splits["test"]
    theirs = read_tokenizer(fetch("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    answers = {f"{side}_idx": [theirs.encode(text).ids[0] for text in TABLE[side]] for side in ("correct", "incorrect")}
    for table in (own.assign(**answers), pd.DataFrame({"clean": [theirs.encode(text).ids for text in TEXTS]})):
        with pytest.raises(recgap.RecgapError, match="another tokenizer's"):
            recgap.task_from_prompts("gpt2", table)
