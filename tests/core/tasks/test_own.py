import json

import numpy as np
import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.scoring.jobs import list_jobs
from recgap_core.tasks.own import DEALT_SPLITS


def contents(task):
    return {split: [(part.key, part.donors.tolist()) for part in parts] for split, parts in task.splits.items()}


@pytest.fixture
def load(tiny_gpt2, tmp_path):
    def load(text, name="prompts.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return recgap.task_from_prompts(tiny_gpt2, tmp_path / name, **options)

    return load


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv(index=False, sep=";", lineterminator="\r\n"),
        lambda table: "\ufeff" + table.rename(columns=str.upper).to_csv(index=False, sep="\t"),
        lambda table: "My prompts,,\n\n" + table.to_csv(index=False).replace("\n", "\n,,\n"),
        lambda table: table.assign(corrupted="", note="x")[
            ["note", "incorrect", "corrupted", "correct", "clean"]
        ].to_csv(),
    ],
)
def test_files_as_people_save_them(load, prompt_rows, save):
    table = pd.DataFrame(prompt_rows)
    assert contents(load(save(table))) == contents(load(table.to_csv(index=False)))


def test_seeded_split_is_disjoint_and_donors_are_other_prompts(load, prompt_rows):
    task = load(pd.DataFrame(prompt_rows * 2).to_csv(index=False))
    seen = [{tuple(tokens) for part in parts for tokens in part.tokens} for parts in map(task.splits.get, DEALT_SPLITS)]
    assert [len(prompts) for prompts in seen] == [4, 4, 4] and len(set.union(*seen)) == 12
    for part in task.splits["validation"] + task.splits["test"]:
        assert part.donors.shape[1] == 3 and (part.donors != part.tokens[:, None]).any(axis=2).all()


@pytest.mark.parametrize(
    ("text", "bos", "expected"), [("a", True, [50256, 64]), ("<|endoftext|>a", True, [50256, 64]), ("a", False, [64])]
)
def test_exactly_one_bos(load, text, bos, expected):
    assert load(f"clean,corrupted,split\n{text},b,test\n", bos=bos).splits["test"][0].tokens.tolist() == [expected]


def test_answers_stay_text(load):
    task = load("clean,corrupted,correct,incorrect,split\nin 17,in 18,07,NA,test\n")
    assert [task.decode([token]) for token in task.splits["test"][0].answers.tokens[0, 0]] == ["07", "NA"]


def test_exact_text_accepts_a_word_piece(load):
    task = load("clean,corrupted,correct,incorrect,split\nso un,so re,able,do,test\n", exact_text=True)
    assert task.decode([task.splits["test"][0].answers.tokens[0, 0, 0]]) == "able"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("question\na\n", "no header row.*--columns clean=NAME"),
        ("clean\n", "no prompts"),
        ("clean, corrupted\na, b\n", "space after each separator"),
        ("clean,clean\na,b\n", "two columns"),
        ("clean,split\nWell, then,test\n", "row 2: more cells"),
        ('clean\na\n"b\nc\n', "row 3: unexpected end"),
        ("clean,corrupted\na,b\nc,d e\n", "row 3: the clean prompt has 2 tokens and the corrupted one 3"),
        ("clean,corrupted\na,b\nc,\n", "row 3: the cell 'corrupted' is empty"),
        ("clean,correct\na, b\n", "no wrong answers, and no other rows' to draw"),
        ("clean,corrupted,correct,foil\na,b, c, d\n", "no column for 'incorrect'.*'foil'"),
        ("clean,correct,incorrect\ngave it to,Mary, John\n", "row 2: .*write ' Mary'"),
        ("clean,correct,incorrect\ngave it to ,Mary,John\n", "row 2: the prompt ends in a space"),
        ("clean,correct,incorrect\nto, Mary , John\n", "row 2: the answer ' Mary ' ends in a space"),
        (f"clean,correct,incorrect\nto,{' a' * 24}, John\n", "row 2: .*would read 25 tokens, and the limit is 24"),
        ('clean,correct,incorrect\nin 17,"[33, 34]",[32]\n', "row 2: .*could be token ids or text"),
        ("clean,split\na,held out\n", "row 2: unknown split 'held out'.*split=none"),
        ("clean,split\na,validation\na,test\n", "row 3: this test prompt is in validation too"),
        ("clean,split\na,test\nb c,test\nd e,test\n", "row 2: no other prompt has 2 tokens"),
        ("clean\n" + " a" * 30, "row 2: .*at most 24"),
        ("clean\n" + "a" * 3000, "row 2: .*3000 characters"),
        ("clean,correct_idx,incorrect_idx\na,5,99999\n", "row 2: incorrect_idx is '99999'"),
        ("clean\na\nb\n", "three distinct prompts"),
        ("clean,corrupted\na,b\nc,c\n", "row 3: the corrupted prompt equals the clean one"),
        ("clean,patched\na,b\n", "no column for 'corrupted', 'correct', and recgap does not know 'patched'"),
        ("clean,corrupted,label\na,b,7\n", "'label' holds numbers.*correct_idx=label"),
        ("clean,corrupted,incorrect_idx\na,b,7\n", "'incorrect_idx' alone"),
        ("clean,corrupted,correct,incorrect,fold\na,b, c, d,test\n", "no column for 'split'.*'fold'"),
        ("clean,corrupt,donor\na,b,c\n", "'corrupt', 'donor' could each be 'corrupted'"),
        ("clean,split\na,validation\nb,test\nc,test\n", "row 2: no other prompt has 2 tokens in its split"),
    ],
)
def test_bad_file_names_the_row_and_the_cause(load, text, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        load(text)


def test_mean_needs_a_long_enough_bank(load):
    task = load("clean,corrupted,split\na b,c d,test\ne,,bank\n")
    with pytest.raises(recgap.RecgapError, match="bank prompt as long as the prompt .*a b"):
        list_jobs(task, [("test", "mean")])


def test_every_format_gives_the_same_task(load, prompt_rows):
    table = pd.DataFrame(prompt_rows)
    task = load(table.to_csv(index=False))
    ids = {
        task.decode([token]): token
        for parts in task.splits.values()
        for part in parts
        if part.answers
        for token in part.answers.tokens.ravel().tolist()
    }
    eap_ig = pd.DataFrame(
        {
            "clean": table["clean"],
            "correct_idx": table["correct"].map(ids),
            "incorrect_idx": table["incorrect"].map(ids).astype(float),
        }
    )
    theirs = [
        {"clean": row["clean"], "answers": [row["correct"]], "wrong_answers": [row["incorrect"]]} for row in prompt_rows
    ]
    for other in (
        load(table.to_csv(index=False, sep="\t"), "excel.txt", "utf-16"),
        load("\n" + table.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n"), "prompts.JSONL"),
        load(eap_ig.to_csv()),
        load(json.dumps({"seq_labels": [], "prompts": theirs}, indent=1), "prompts.json"),
    ):
        assert contents(other) == contents(task)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"clean": "a"}\n{"clean": \n', "row 2: it is not JSON"),
        ('["a"]', "row 1: expected an object"),
        ('{"clean": ["a", "b"]}', "holds a list"),
    ],
)
def test_bad_json_names_the_row(load, text, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        load(text, "prompts.jsonl")


def test_several_right_answers_are_pooled(load):
    row = {"clean": "in 17", "corrupt": "in 18", "answers": ["08", "09"], "wrong_answers": ["07"], "split": "test"}
    answers = load(json.dumps([row]), "prompts.json").splits["test"][0].answers
    assert answers.pooled and answers.correct.tolist() == [[[True, True, False]]]


def test_a_file_past_the_limit_is_refused_unread(tiny_gpt2, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(recgap.RecgapError, match="limit of 20 MB"):
        recgap.task_from_prompts(tiny_gpt2, tmp_path / "huge.csv")


def test_longer_company_changes_no_prompts_result_and_none_is_dropped(tiny_gpt2):
    """103 prompts leave a last block of three."""
    rows = [{"clean": f"a {n}", "corrupted": f"b {n + 1}", "split": "test"} for n in range(103)]
    long = {"clean": "a b c d e f", "corrupted": "g h i j k l", "split": "test"}

    def scores(rows):
        task = recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(rows))
        circuit = {"c": ["input->a0.h1<v>", "a0.h1->logits"]}
        return recgap.score(circuit, task, interventions="resample", splits="test", per_prompt=True).set_index("prompt")

    mixed = scores([*rows, long])
    assert sorted(mixed.index) == list(range(104))
    np.testing.assert_allclose(mixed.loc[102, "kl"], scores(rows[102:])["kl"], rtol=1e-4)


def test_the_mean_comes_from_the_bank_alone(load):
    def kl(other_test_prompt, bank_prompt):
        task = load(f"clean,corrupted,split\na b,c d,test\n{other_test_prompt},c d,test\n{bank_prompt},,bank\n")
        scores = recgap.score({"c": ["m0->logits"]}, task, interventions="mean", splits="test", per_prompt=True)
        return scores["kl"][0]

    assert kl("e f", "x y") == pytest.approx(kl("g h", "x y"), rel=1e-5) != pytest.approx(kl("e f", "v w"), rel=1e-3)


def test_discovery_sees_no_scored_prompt(load, prompt_rows):
    task = load(pd.DataFrame(prompt_rows).to_csv(index=False))
    scored = {tuple(tokens) for part in task.splits["validation"] + task.splits["test"] for tokens in part.tokens}
    seen = {tuple(row) for part in task.splits["discovery"] for row in [*part.tokens, *np.concatenate(part.donors)]}
    assert len(seen) == 4 and not seen & scored
