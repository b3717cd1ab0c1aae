import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.evaluation import list_jobs


def contents(task):
    return {split: [(part.key, part.donors.tolist()) for part in parts] for split, parts in task.splits.items()}


@pytest.fixture
def load(tiny_gpt2, tmp_path):
    def load(text, **options):
        (tmp_path / "prompts.csv").write_bytes(text.encode())
        return recgap.task_from_prompts(tiny_gpt2, tmp_path / "prompts.csv", **options)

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
    seen = [{tuple(tokens) for part in parts for tokens in part.tokens} for parts in task.splits.values()]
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
        ("text\na\n", "no header row"),
        ("clean\n", "no prompts"),
        ("clean, corrupted\na, b\n", "space after each separator"),
        ("clean,clean\na,b\n", "two columns"),
        ("clean,split\nWell, then,test\n", "row 2: more cells"),
        ('clean\na\n"b\nc\n', "row 3: unexpected end"),
        ("clean,corrupted\na,b\nc,d e\n", "row 3: the clean prompt has 2 tokens and the corrupted one 3"),
        ("clean,corrupted\na,b\nc,\n", "row 3: the cell 'corrupted' is empty"),
        ("clean,correct\na, b\n", "both of the columns"),
        ("clean,correct,incorrect\ngave it to,Mary, John\n", "row 2: .*write ' Mary'"),
        ("clean,correct,incorrect\ngave it to ,Mary,John\n", "row 2: the prompt ends in a space"),
        ("clean,correct,incorrect\nto, Mary Ann, John\n", "row 2: .*is 2 tokens"),
        ("clean,split\na,train\n", "row 2: unknown split 'train'"),
        ("clean,split\na,validation\na,test\n", "row 3: this test prompt is in validation too"),
        ("clean,split\na,test\nb c,test\nd e,test\n", "row 2: no other prompt has 2 tokens"),
        ("clean\n" + " a" * 30, "row 2: .*at most 24"),
        ("clean\na\nb\n", "three distinct prompts"),
    ],
)
def test_bad_file_names_the_row_and_the_cause(load, text, cause):
    with pytest.raises(recgap.RecgapError, match=cause):
        load(text)


def test_mean_needs_a_long_enough_bank(load):
    task = load("clean,corrupted,split\na b,c d,test\ne,,bank\n")
    with pytest.raises(recgap.RecgapError, match="bank prompt as long as row 2"):
        list_jobs(task, [("test", "mean")])
