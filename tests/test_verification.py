import numpy as np
import pytest

import recgap_core as recgap
from recgap_core.discovery.runs import Run
from recgap_core.execution import Executor
from recgap_core.restoration import Case
from recgap_core.restoring import COLUMNS, case_keys
from recgap_core.scoring import gather
from recgap_core.store import Store
from recgap_core.verification import verify, verify_discovery, verify_restoration

CONDITIONS = [("test", "resample"), ("validation", "zero")]


@pytest.mark.parametrize(("metric", "shift"), [(None, 0), (0, 0.1), (1, 0.1), (2, np.nan), (3, 2 / 9)])
def test_one_wrong_prompt_fails_the_check(tmp_path, metric, shift):
    task = recgap.load_task("interpbench-45-replica", n_prompts=5)
    pool, copy = recgap.controlled_edits(task.reference, seeds=[0]), Store(tmp_path / "copy")
    for job, values in gather(task, pool, CONDITIONS, Store(tmp_path / "right"), Executor()):
        values[:, metric or 0, 3] += shift
        copy.write(job.key, [circuit.key for circuit in pool], values, 0)
    if metric is None:
        assert verify(task, pool, CONDITIONS, copy, Executor())["intervention"].tolist() == ["resample", "zero"]
    else:
        with pytest.raises(recgap.RecgapError, match="disagree with the model"):
            verify(task, pool, CONDITIONS, copy, Executor())


def test_one_wrong_edge_score_fails_the_check(tmp_path):
    run, store = Run.of(recgap.load_task("interpbench-45-replica", n_prompts=5), "eap"), Store(tmp_path)
    assert verify_discovery(run, store, Executor()) < 1e-6
    scores = store.read_record("discoveries", run.key)[0]["scores"].copy()
    scores[7] += 0.01 * abs(scores).max()
    store.write_record("discoveries", run.key, {"scores": scores}, {})
    with pytest.raises(recgap.RecgapError, match="disagree with the model"):
        verify_discovery(run, store, Executor())


def test_one_wrong_gap_fails_the_check(tmp_path):
    task, store = recgap.load_task("interpbench-45-replica", n_prompts=5), Store(tmp_path)
    case = Case(*recgap.controlled_edits(task.reference, seeds=[0])[2:4], "zero")
    assert verify_restoration(task, case, 20, store, Executor()) < 1e-4
    key, gap = case_keys(task, case, [20])[0], list(COLUMNS).index("validation_gap")
    arrays, details = store.read_record("restorations", key)
    wrong = arrays["outcome"].copy()
    wrong[gap] += 0.01 * (wrong[gap] + np.sign(wrong[gap]))
    store.write_record("restorations", key, {"outcome": wrong}, details)
    with pytest.raises(recgap.RecgapError, match="disagree with the model"):
        verify_restoration(task, case, 20, store, Executor())
