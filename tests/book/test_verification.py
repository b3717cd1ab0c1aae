import numpy as np
import pytest

import recgap_core as recgap
from recgap_book.restoration import COLUMNS, Restorations, outcomes
from recgap_book.verification import verify, verify_discovery, verify_restoration
from recgap_core.discovery.run import Run
from recgap_core.ranking.restoration import Case
from recgap_core.runs.discovery import obtain
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import gather
from recgap_core.runs.store import Store

CONDITIONS = [("test", "resample"), ("validation", "zero")]


@pytest.mark.parametrize(("metric", "shift"), [(None, 0), (0, 0.1), (1, 0.1), (2, np.nan), (3, 2 / 9)])
def test_one_wrong_prompt_fails_the_check(tmp_path, metric, shift):
    task = recgap.load_task("interpbench-45-replica", n_prompts=5)
    pool, copy = recgap.controlled_edits(task.reference, seeds=[0]), Store(tmp_path / "copy")
    for job, values in gather(task, pool, CONDITIONS, Runner.of(tmp_path / "right", "cpu")):
        values[:, metric or 0, 3] += shift
        copy.write(job.key, [circuit.key for circuit in pool], values, 0)
    if metric is None:
        assert verify(task, pool, CONDITIONS, Runner.of(copy, "cpu"))["intervention"].tolist() == ["resample", "zero"]
    else:
        with pytest.raises(recgap.RecgapError, match="disagree with the model"):
            verify(task, pool, CONDITIONS, Runner.of(copy, "cpu"))


def test_one_wrong_edge_score_fails_the_check(tmp_path):
    run, store = Run.of(recgap.load_task("interpbench-45-replica", n_prompts=5), "eap"), Store(tmp_path)
    obtain([run], Runner.of(store))
    assert verify_discovery(run, Runner.of(store, "cpu")) < 1e-6
    scores = store.read_record("discoveries", run.key)[0]["scores"].copy()
    scores[7] += 0.01 * abs(scores).max()
    store.write_record("discoveries", run.key, {"scores": scores}, {})
    with pytest.raises(recgap.RecgapError, match="disagree with the model"):
        verify_discovery(run, Runner.of(store, "cpu"))


def test_one_wrong_gap_fails_the_check(tmp_path):
    task, store = recgap.load_task("interpbench-45-replica", n_prompts=5), Store(tmp_path)
    case = Case(*recgap.controlled_edits(task.reference, seeds=[0])[2:4], "zero")
    outcomes(task, [case], Runner.of(store), [20])
    assert verify_restoration(task, case, 20, Runner.of(store, "cpu")) < 1e-4
    key, gap = Restorations(task, None).key((case, 20)), list(COLUMNS).index("validation_gap")
    arrays, details = store.read_record("restorations", key)
    wrong = arrays["outcome"].copy()
    wrong[gap] += 0.01 * (wrong[gap] + np.sign(wrong[gap]))
    store.write_record("restorations", key, {"outcome": wrong}, details)
    with pytest.raises(recgap.RecgapError, match="disagree with the model"):
        verify_restoration(task, case, 20, Runner.of(store, "cpu"))


def test_an_empty_store_fails_every_check(tmp_path):
    task, runner = recgap.load_task("interpbench-45-replica", n_prompts=5), Runner.of(tmp_path)
    pool = recgap.controlled_edits(task.reference, seeds=[0])
    for check in (
        lambda: verify(task, pool, CONDITIONS, runner),
        lambda: verify_discovery(Run.of(task, "eap"), runner),
        lambda: verify_restoration(task, Case(*pool[2:4], "zero"), 20, runner),
    ):
        with pytest.raises(recgap.RecgapError, match="not stored"):
            check()
    assert not list(tmp_path.iterdir())
