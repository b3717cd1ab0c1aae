"""Nothing is lost and nothing changes, with real processes on loopback."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
lazy from distributed import Client, LocalCluster

import recgap_core as recgap
from recgap_core.discovery.run import Run
from recgap_core.models.devices import exact_float32, torch_threads
from recgap_core.runs import discovery, scoring
from recgap_core.runs.discovery import obtain
from recgap_core.runs.executor import Executor
from recgap_core.runs.runner import Runner
from recgap_core.runs.scoring import Scoring
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.scorer import Scorer

TASK = "interpbench-93-replica"
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["recgap_core.api"])  # so that a process starts in milliseconds


@torch_threads(1)
def work(folder, scheduler=None):
    """A pool to score, some discovery seeds and a restoration case."""
    task, options = recgap.load_task(TASK, n_prompts=8), {"store": folder, "scheduler": scheduler, "device": "cpu"}
    pool = recgap.controlled_edits(task.reference, seeds=range(2))
    runs = [Run.of(task, method, 20, seed) for method in ("eap", "acdc") for seed in range(2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "GROUP_CIRCUITS", 4)
        patch.setattr(discovery, "SAVE_EVERY_SECONDS", 0)
        found = obtain(runs, Runner.of(folder, "cpu", scheduler))
        return [
            *(each.scores for each in found),
            recgap.score(pool, task, per_prompt=True, **options),
            recgap.restore(*pool[-2:], task, levels=[40], attempts=2, **options),
        ]


def start(target, *arguments):
    process = PROCESSES.Process(target=target, args=arguments)
    process.start()
    return process


def results(folder):
    return {
        path: path.read_bytes() for kind in ("scores", "discoveries") for path in (folder / kind).rglob("*.parquet")
    }


def assert_same(tables, expected):
    for table, other in zip(tables, expected, strict=True):
        assert_frame_equal(table, other, check_exact=True)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    return work(folder), folder


def test_twenty_kills_lose_only_the_work_in_flight(undisturbed, tmp_path):
    """Each rerun is killed at a random moment after it has written anything, so the kills spread over the whole job."""
    rng, finished = np.random.default_rng(0), {}

    def written():
        with suppress(FileNotFoundError):  # the writer has just removed a scratch folder, which is a change too
            return {(entry.path, entry.inode()) for folder, _, _ in os.walk(tmp_path) for entry in os.scandir(folder)}

    for _ in range(20):
        before, process = written(), start(work, tmp_path)
        while written() == before and process.is_alive():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.08))
        process.kill()
        process.join()
        now = results(tmp_path)
        assert finished.items() <= now.items()
        finished = now
    assert finished
    assert_same(work(tmp_path), undisturbed[0])
    assert len(results(tmp_path)) == len(results(undisturbed[1]))  # so nothing that was finished ran twice


def test_two_writers_share_a_store(undisturbed, tmp_path):
    for process in [start(work, tmp_path) for _ in range(2)]:
        process.join()
        assert process.exitcode == 0
    before = results(tmp_path)
    assert_same(work(tmp_path), undisturbed[0])
    assert results(tmp_path) == before


def test_stores_merge_by_copying(tmp_path, monkeypatch):
    task = recgap.load_task(TASK, n_prompts=4)
    pool = recgap.controlled_edits(task.reference, seeds=[0])
    halves = [recgap.score(half, task, store=tmp_path / name) for name, half in {"a": pool[:3], "b": pool[3:]}.items()]
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    monkeypatch.delattr(Scorer, "__call__")
    assert_same([recgap.score(pool, task, store=tmp_path / "a")], [pd.concat(halves, ignore_index=True)])


def work_on_a_full_disk(folder):
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    with pytest.raises(recgap.RecgapError, match="cannot write to the store"):
        work(folder)


@pytest.mark.parametrize("kind", ["scores", "discoveries"])
@pytest.mark.filterwarnings("ignore:skipping the damaged file")
def test_a_truncated_file_and_then_a_full_disk_damage_nothing(undisturbed, tmp_path, kind):
    shutil.copytree(undisturbed[1], tmp_path, dirs_exist_ok=True)
    os.truncate(min((tmp_path / kind).rglob("*.parquet")), 300)
    before, process = results(tmp_path), start(work_on_a_full_disk, tmp_path)
    process.join()
    assert process.exitcode == 0 and results(tmp_path) == before and not list(tmp_path.rglob("*.partial"))
    assert_same(work(tmp_path), undisturbed[0])


@pytest.mark.filterwarnings("ignore")
def test_two_dask_workers_give_the_same_tables_although_one_is_killed(undisturbed, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "local_directory": tmp_path / "dask"}
    options |= dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        assert_same(work(tmp_path / "calm", cluster.scheduler_address), undisturbed[0])
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        pids = client.run(os.getpid)
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(work, tmp_path / "disturbed", cluster.scheduler_address)
            while not (busy := [worker for worker, tasks in client.processing().items() if len(tasks) > 1]):
                assert not running.done()
            os.kill(pids[busy[0]], signal.SIGKILL)
            assert_same(running.result(), undisturbed[0])


def test_an_absent_scheduler_is_a_clear_error(tmp_path):
    with pytest.raises(recgap.RecgapError, match="cannot reach the Dask scheduler"):
        recgap.score("reference", TASK, store=tmp_path, scheduler="nonsense://127.0.0.1")


def test_products_stay_float32_whatever_the_process_asked_for():
    torch.set_float32_matmul_precision("medium")
    try:
        with exact_float32():
            assert torch.backends.cuda.matmul.fp32_precision == torch.backends.mkldnn.matmul.fp32_precision == "ieee"
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dies", "cause"), [("scheduler", "stopped"), ("workers", "no worker for 1 s")])
def test_a_cluster_that_dies_gives_one_message(dies, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("RECGAP_WORKER_WAIT", "1")
    processes, file, local = (
        {},
        tmp_path / "scheduler.json",
        ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
    )
    commands = {"scheduler": ["scheduler", "--port", "0"], "workers": ["worker", "--no-nanny", "--nthreads", "1"]}
    try:
        for name, command in commands.items():
            processes[name] = subprocess.Popen(
                [sys.executable, "-m", "dask", *command, *local, "--scheduler-file", file]
            )
        with Client(scheduler_file=str(file)) as client:
            client.wait_for_workers(1, timeout=60)
            results = Executor(client.scheduler.address).map(lambda unit, _: time.sleep(0.3), None, range(50))
        next(results)
        processes[dies].kill()
        with pytest.raises(recgap.RecgapError, match=f"^.*{cause}.*the same command resumes$"):
            list(results)
    finally:
        for process in processes.values():
            process.kill()


def test_work_that_has_run_can_still_travel_between_workers():
    task = recgap.load_task(TASK, n_prompts=2)
    work, passes = Scoring(task, "cpu"), [(list_jobs(task, [("test", "zero")])[0], task.reference)]
    expected = work.compute(passes, int)
    np.testing.assert_array_equal(cloudpickle.loads(cloudpickle.dumps(work)).compute(passes, int), expected)
