"""Prompts files in the shapes that others publish, and with the faults that real tables have."""

import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.cli import main
from recgap_core.tasks.prompts import PAD
from tests.core.tasks.test_columns import TABLE, ids
from tests.core.tasks.test_own import contents


def answers(task):
    """The right and the wrong ones of each test prompt."""
    found = {}
    for prompts in task.splits["test"]:
        for at, row in enumerate(prompts.ids):
            own = prompts.answers[at : at + 1]
            tails = [[]] * own.tokens.size if own.tails is None else own.tails[0].tolist()
            texts = [
                task.decode([t for t in [first, *tail] if t != PAD])
                for first, tail in zip(own.tokens.ravel().tolist(), tails, strict=True)
            ]
            found[row] = [
                {text for text, right in zip(texts, own.correct.ravel(), strict=True) if right == side}
                for side in (True, False)
            ]
    return found


def test_labels_that_are_words_are_right_and_the_other_labels_wrong(tiny_gpt2, capsys):
    table = TABLE[["clean", "corrupted"]].assign(label=["good", "bad", "Ljubljana"] * 2 + [" bad"], split="test")
    labels = [f" {label.strip()}" for label in table["label"]]
    assert answers(recgap.task_from_prompts(tiny_gpt2, table)) == {
        row: [{label}, set(labels) - {label}] for row, label in enumerate(labels)
    }
    assert "with drawn wrong answers; read clean, corrupted, split, label as correct" in capsys.readouterr().err


@pytest.mark.parametrize("spell", [str, lambda word: [word], lambda word: str([word])])
def test_answers_that_were_all_saved_without_their_space_get_one(tiny_gpt2, spell, capsys):
    table = TABLE.replace({"clean": {TABLE["clean"][0]: "It is in the UK"}}).assign(split="test")
    bare = table.assign(**{role: table[role].str.strip().map(spell) for role in ("correct", "incorrect")})
    expected = contents(recgap.task_from_prompts(tiny_gpt2, table, donors=False))
    assert "space" not in capsys.readouterr().err
    assert contents(recgap.task_from_prompts(tiny_gpt2, bare, donors=False)) == expected
    assert "put a space before the answers" in capsys.readouterr().err


@pytest.mark.parametrize(("last", "counts"), [("eval", [2, 2]), ("test", [3, 1]), ("dev", [1, 3])])
def test_peaps_splits(tiny_gpt2, last, counts):
    splits = recgap.task_from_prompts(
        tiny_gpt2, TABLE.assign(split=["circuit", "circuit", "ablation", "eval", "eval", "eval", last])
    ).splits
    rows = {split: [row for prompts in splits[split] for row in prompts.ids] for split in splits}
    assert (rows["discovery"], rows["bank"], [len(rows["validation"]), len(rows["test"])]) == ([0, 1], [2], counts)


def test_a_numbered_choice_is_text(tiny_gpt2):
    task = recgap.task_from_prompts(tiny_gpt2, TABLE.assign(correct=" (1)", incorrect=" (2)", split="test"))
    assert answers(task)[0] == [{" (1)"}, {" (2)"}]


def test_at_most_nine_wrong_answers_are_drawn(tiny_gpt2):
    rows = [{"clean": f"a {n} is", "answer": f" {n}", "split": "test"} for n in range(30)]
    found = answers(recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(rows)))
    assert all(len(wrong - right) == 9 for right, wrong in found.values()) and len(found) == 30


def test_labels_of_greater_than_are_the_years_to_exceed(tiny_gpt2):
    text = "The war lasted from the year 17{:02} to the year 17"
    rows = [
        {"clean": text.format(year), "corrupted": text.format(1), "label": year, "split": "test"} for year in (2, 97)
    ]
    found = answers(recgap.task_from_prompts(tiny_gpt2, pd.DataFrame(rows)))
    assert found[0][1] == {"00", "01", "02"} and found[1][0] == {"98", "99"} and len(found[1][1]) == 98


def test_lists_of_ids_give_the_task_that_their_text_does(tiny_gpt2):
    right, wrong = [[name, " Reykjavik"] for name in TABLE["correct"]], TABLE["incorrect"]
    as_ids = TABLE.assign(
        correct=[str(list(map(ids, row))) for row in right], incorrect=[str(ids(name)) for name in wrong]
    )
    assert contents(recgap.task_from_prompts(tiny_gpt2, as_ids)) == contents(
        recgap.task_from_prompts(tiny_gpt2, TABLE.assign(correct=right))
    )


def test_short_columns_other_names_of_splits_and_ids_on_one_side_need_no_option(tiny_gpt2):
    splits, names = ["bank"] * 3 + ["validation", "test"] * 2, {"bank": "train", "validation": "dev"}
    clean = TABLE.drop(columns="corrupted").assign(split=splits)
    published = clean.drop(columns="incorrect").replace({"split": names}).assign(subject="Carl", probability=0.25)
    published["wrong_id"] = [ids(name)[0] for name in clean["incorrect"]]
    assert contents(recgap.task_from_prompts(tiny_gpt2, published)) == contents(
        recgap.task_from_prompts(tiny_gpt2, clean)
    )


@pytest.fixture
def faulty(tiny_gpt2, tmp_path, monkeypatch):
    """Rows 3, 4, 5 and 8 have donors of another length; row 4 also lacks a space, and row 9 has a cell too many."""
    monkeypatch.chdir(tmp_path)
    table = pd.concat([TABLE, TABLE.replace("park", "zoo", regex=True)], ignore_index=True)
    table.loc[[1, 2, 3, 6], "corrupted"] += " the"
    table.to_csv("unequal.csv", index=False)
    table.drop([1, 2, 3, 6]).to_csv("good.csv", index=False)
    table.loc[2, "correct"] = "Grace"
    lines = table.to_csv(index=False).splitlines()
    (tmp_path / "faulty.csv").write_text("\n".join([*lines[:8], "Well, then,a, b, c", *lines[8:]]))
    return lambda file, *options: main(["score", "empty", "--model", str(tiny_gpt2), "--prompts", file, *options])


def test_one_message_has_every_bad_row_by_cause(faulty, capsys):
    assert faulty("faulty.csv") == 1
    title, donors, space, cells = capsys.readouterr().err.splitlines()
    assert "5 of 15 rows" in title and "--drop-bad-rows" in title
    assert "rows 3-5, 8, such as row 3: the clean prompt has 16 tokens and the corrupted one 17" in donors
    assert "corrupted=none" in donors and "mean,zero" in donors
    assert "row 4: the answer 'Grace'" in space and "row 9: more cells" in cells


def test_dropping_bad_rows_gives_the_scores_of_the_good_ones_and_lists_the_others(faulty):
    assert faulty("faulty.csv", "--drop-bad-rows", "--out", "a.csv") == faulty("good.csv", "--out", "b.csv") == 0
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))
    assert pd.read_csv("a.dropped-rows.csv")["row"].tolist() == [3, 4, 4, 5, 8, 9]


@pytest.mark.parametrize("way_on", [["--intervention", "mean,zero"], ["--columns", "corrupted=none"]])
def test_unequal_donors_lose_no_row_in_the_ways_that_the_message_offers(faulty, way_on, capsys):
    assert faulty("unequal.csv", *way_on) == 0
    assert "unequal.csv: 14 prompts" in capsys.readouterr().err


def test_without_donors_the_scores_are_the_same_and_resampling_is_refused(tiny_gpt2):
    task, without = (recgap.task_from_prompts(tiny_gpt2, TABLE, donors=donors) for donors in (True, False))
    pd.testing.assert_frame_equal(*(recgap.score("empty", each, interventions="mean") for each in (task, without)))
    for use in (lambda: recgap.score("empty", without), lambda: recgap.discover(without, size=3)):
        with pytest.raises(recgap.RecgapError, match="read without donors"):
            use()
