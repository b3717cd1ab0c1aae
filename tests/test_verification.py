import numpy as np
import pytest

import recgap_core as recgap
from recgap_core.scoring import gather
from recgap_core.store import Store
from recgap_core.verification import verify

CONDITIONS = [("test", "resample"), ("validation", "zero")]


@pytest.mark.parametrize(("metric", "shift"), [(None, 0), (0, 0.1), (1, 0.1), (2, np.nan), (3, 2 / 9)])
def test_one_wrong_prompt_fails_the_check(tmp_path, metric, shift):
    task = recgap.load_task("interpbench-45-replica", n_prompts=5)
    pool, copy = recgap.controlled_edits(task.reference, seeds=[0]), Store(tmp_path / "copy")
    for job, values in gather(task, pool, CONDITIONS, Store(tmp_path / "right"), "cpu"):
        values[:, metric or 0, 3] += shift
        copy.write(job.key, [circuit.key for circuit in pool], values, 0)
    if metric is None:
        assert verify(task, pool, CONDITIONS, copy)["intervention"].tolist() == ["resample", "zero"]
    else:
        with pytest.raises(recgap.RecgapError, match="disagree with the model"):
            verify(task, pool, CONDITIONS, copy)
