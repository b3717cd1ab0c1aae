"""What version 0.2.1 stored and drew. It wrote the files in `released`, which must never be made again."""

import json
from pathlib import Path

import pandas as pd
import pytest

import recgap_core as recgap
from recgap_core.discovery.run import Run
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.ranking.restoration import Case
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import mean_scores
from recgap_core.runs.store import Store
from recgap_core.stable import digest

RELEASED = Path(__file__).with_name("released")
DIGESTS = json.loads((RELEASED / "digests.json").read_text())
CIRCUITS = [*(RELEASED / f"{name}.json" for name in ("discovered", "restored", "heads")), "reference"]


def test_its_store_and_circuit_files_are_read_and_nothing_is_computed(monkeypatch):
    monkeypatch.delattr(Checkpoint, "load")
    task, store = recgap.load_task("interpbench-93-replica", n_prompts=4), RELEASED / "store"
    circuits = [recgap.load_circuit(circuit, task) for circuit in CIRCUITS]
    scores = mean_scores(task, circuits, [("test", name) for name in ("resample", "mean", "zero")], Runner.of(store))
    pd.testing.assert_frame_equal(scores, pd.read_csv(RELEASED / "scores.csv"), rtol=1e-12)
    for method, key in DIGESTS["discoveries"].items():
        assert recgap.discover(task, method, size=20, store=store).circuit.key == key


def test_score_keeps_its_rows_and_columns(tmp_path):
    task, store = recgap.load_task("interpbench-93-replica", n_prompts=4), Store(tmp_path, (RELEASED / "store",))
    scores, expected = recgap.score(CIRCUITS, task, splits="test", store=store), pd.read_csv(RELEASED / "scores.csv")
    pd.testing.assert_frame_equal(scores.drop(columns=["accuracy", "faithfulness"]), expected, atol=1e-4)


@pytest.mark.parametrize("name", DIGESTS["draws"])
def test_prompts_edits_and_seeds_draw_what_they_drew(name):
    task = recgap.load_task(name)
    edits, groups = recgap.controlled_edits(task.reference), sum(task.splits.values(), [])
    runs = [Run.of(task, "eap-ig", seed=seed, n_prompts=24) for seed in range(3)]
    assert DIGESTS["draws"][name] == {
        "prompts": digest(*(part for prompts in groups for part in (prompts.key, prompts.donors))),
        "edits": digest(*(edit.key for edit in edits)),
        "seeds": digest(*(run.key for run in runs), *Case(edits[0], edits[-1], "zero", seed=7).receivers(40, 1)),
    }
