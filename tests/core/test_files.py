import hashlib
import os
import subprocess
import sys
import time

import numpy as np

from recgap_core.files import atomic, remembered_sha256
from recgap_core.models.saved import save_model
from recgap_core.runs.store import Store
from tests.oracles import random_model

KILLED = """
import os, pathlib, sys
from recgap_core.files import atomic
with atomic(pathlib.Path(sys.argv[1])) as scratch:
    scratch.with_name(".tmp1234").touch()
    os._exit(9)
"""


def test_the_next_writer_clears_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed"])
    assert list(tmp_path.rglob(".tmp1234"))
    with atomic(tmp_path / "slow") as slow:
        slow.touch()
        with atomic(tmp_path / "quick") as quick:
            quick.touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick", "slow"]


def test_files_follow_the_umask_so_that_a_group_can_share_them(tmp_path):
    before = os.umask(0o002)
    try:
        save_model(random_model(0), tmp_path / "model.safetensors")
        Store(tmp_path).write_record("kind", "key", {"a": np.zeros(1)}, {})
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.*")] == [0o664] * 2


def test_a_remembered_checksum_follows_a_change_that_keeps_the_size_and_the_time(tmp_path, monkeypatch):
    monkeypatch.setattr("recgap_core.files.SETTLED_SECONDS", 0)
    for content in (b"one", b"two"):
        (path := tmp_path / "weights").write_bytes(content)
        os.utime(path, (0, 0))
        time.sleep(0.02)
        assert remembered_sha256(path) == remembered_sha256(path) == hashlib.sha256(content).hexdigest()
