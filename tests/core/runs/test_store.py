from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import recgap_core as recgap
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.runs import scoring
from recgap_core.runs.store import Store
from recgap_core.scoring import jobs
from recgap_core.scoring.interventions import INTERVENTIONS
from recgap_core.scoring.jobs import list_jobs

TASK = recgap.load_task("interpbench-93-replica", n_prompts=6)
POOL = recgap.controlled_edits(TASK.reference, seeds=[0])


def files(folder):
    return sorted(folder.rglob("*.parquet"))


def test_repeated_run_does_not_load_the_model(tmp_path, monkeypatch):
    first = recgap.score(POOL, TASK, store=tmp_path / "shipped")
    monkeypatch.delattr(Checkpoint, "load")
    assert_frame_equal(recgap.score(POOL, TASK, store=tmp_path / "shipped"), first, check_exact=True)
    assert_frame_equal(recgap.score(POOL, TASK, store=Store(tmp_path / "own", (tmp_path / "shipped",))), first)
    assert not (tmp_path / "own").exists()


def test_interrupted_run_resumes_with_only_what_is_left(tmp_path, monkeypatch):
    expected = recgap.score(POOL, TASK, store=tmp_path / "undisturbed")
    monkeypatch.setattr(scoring, "GROUP_CIRCUITS", 4)
    write, written = pq.write_table, []

    def dies_in_the_fourth_write(table, path, **options):
        written.append(len(table))
        write(table, path, **options)
        if len(written) == 4:
            path.write_bytes(path.read_bytes()[:100])
            raise KeyboardInterrupt

    monkeypatch.setattr(pq, "write_table", dies_in_the_fourth_write)
    with pytest.raises(KeyboardInterrupt):
        recgap.score(POOL, TASK, store=tmp_path / "store")
    assert len(files(tmp_path / "store")) == 3
    assert_frame_equal(recgap.score(POOL, TASK, store=tmp_path / "store"), expected, atol=1e-4)
    assert sum(written) == 10 * (len(POOL) + 2) + written[3]  # with the whole model and the empty circuit


@pytest.mark.parametrize("damage", [lambda data: data[:200], lambda data: data[:300] + bytes(40) + data[340:]])
def test_damaged_file_is_recomputed(tmp_path, damage):
    expected = recgap.score(POOL, TASK, store=tmp_path)
    path = files(tmp_path)[0]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        assert_frame_equal(recgap.score(POOL, TASK, store=tmp_path), expected)


def test_newer_format_is_refused(tmp_path):
    recgap.score(POOL, TASK, store=tmp_path)
    path = files(tmp_path)[0]
    pq.write_table(pq.ParquetFile(path).read().replace_schema_metadata({"format": "2"}), path)
    with pytest.raises(recgap.RecgapError, match="store format '2'"):
        recgap.score(POOL, TASK, store=tmp_path)


def test_each_input_changes_the_keys_that_depend_on_it():
    def keys(task):
        return [job.key for job in list_jobs(task, [("test", name) for name in INTERVENTIONS])]

    def changed(split, **fields):
        task = replace(TASK, splits=TASK.splits | {split: [replace(TASK.splits[split][0], **fields)]})
        return [new != old for new, old in zip(keys(task), keys(TASK), strict=True)]

    (test,) = TASK.splits["test"]
    assert len(set(keys(TASK))) == 5
    assert changed("test", tokens=test.tokens[::-1]) == [True] * 5
    assert changed("test", answers=replace(test.answers, correct=~test.answers.correct)) == [True] * 5
    assert changed("test", donors=test.donors[::-1]) == [True, True, True, False, False]
    assert changed("bank", tokens=test.tokens) == [False, False, False, True, False]
    assert not set(keys(TASK)) & set(keys(replace(TASK, checkpoint=replace(TASK.checkpoint, identity="other"))))
    assert POOL[0].restoring(["m0"]).key != POOL[0].key == replace(POOL[0], name="renamed").key


def test_a_large_bank_is_hashed_once_and_is_still_in_the_keys(monkeypatch):
    def keys(bank):
        task = replace(TASK, splits=TASK.splits | {"bank": TASK.splits[bank]})
        return {job.key for job in list_jobs(task, [("test", "mean")])}

    hashed, digest = [], jobs.digest
    monkeypatch.setattr(jobs, "BLOCK_PROMPTS", 2)
    monkeypatch.setattr(jobs, "SPELLED_TOKENS", 10)
    monkeypatch.setattr(jobs, "digest", lambda *parts: hashed.extend(parts) or digest(*parts))
    assert len(keys("bank") | keys("validation")) == 6
    assert sum(isinstance(part, np.ndarray) for part in hashed) == 2


def test_circuits_that_ran_together_share_their_time(tmp_path):
    store = Store(tmp_path)
    store.write("job", ["a", "b"], np.zeros((2, 4, 3), np.float32), 8)
    store.write("job", ["c"], np.zeros((1, 4, 3), np.float32), 1)
    assert store.cpu_seconds("job", ["a", "c"]) == 5


def test_a_stored_nan_is_computed_again(tmp_path):
    expected = recgap.score(POOL, TASK, interventions="zero", splits="test", store=tmp_path / "right")
    (job,) = list_jobs(TASK, [("test", "zero")])
    Store(tmp_path).write(job.key, [POOL[0].key], np.full((1, 4, 6), np.nan, np.float32), 0)
    assert_frame_equal(recgap.score(POOL, TASK, interventions="zero", splits="test", store=tmp_path), expected)
